package redisx

import (
	_ "embed" // for the script
	"fmt"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// A Script is a Lua script. It must be harmless when it runs twice, or late.
type Script struct {
	name   string
	source string
	sha    any // a string, boxed once

	announces bool
}

// PrimaryLua defines writeRefusal, for a script that may otherwise write nothing.
//
//go:embed primary.lua
var PrimaryLua string

var scriptNames sync.Map // by digest and by source

// NewScript joins sources into the script called name.
func NewScript(name string, sources ...string) *Script {
	source := strings.Join(sources, "\n")
	s := &Script{name: name, source: source, sha: redis.NewScript(source).Hash()}
	scriptNames.Store(s.sha, name)
	scriptNames.Store(source, name)
	return s
}

// ScriptName names the script that an EVALSHA or EVAL carries, or returns "".
func ScriptName(shaOrSource string) string {
	found, _ := scriptNames.Load(shaOrSource)
	name, _ := found.(string)
	return name
}

// A Call is a script with the keys and arguments that all its ops share. It
// must not change once it is in use.
type Call struct {
	Script *Script
	// Command, if there is no Script, is a plain command whose keys come before its arguments.
	Command string
	// PlainRead, in place of either, makes each op a plain read of its first key, for a Link that
	// Glances. The ops of one pipeline share a check that the node is a primary, on the Call's key
	// or else an op's last, and after their reads a run of these words. That returns one or two
	// Numbers, as text, which are Shared as a *[2]int64.
	PlainRead []any
	Numbers   int
	Keys      []string
	Args      []any

	// Merge lets concurrent ops of this Call share one run of the script, unless
	// the Link is Sharded. KEYS and ARGV are the Call's, then each op's. The script
	// returns an array: a reply per op, and optionally one more for them all.
	Merge bool
	// Nonce adds an argument after Args: letters and digits that no other run in
	// the fleet has. A run that is sent again keeps its own.
	Nonce bool
	// ReplyBudget adds a last argument: how many bytes of values the run may return. For an op
	// whose value does not fit, the script changes nothing and replies with minus its size: see
	// DoPostponed. The argument is negative if that is so unlikely that the script need not look
	// before it reads.
	ReplyBudget bool
	// Replicated waits for a replica to acknowledge the op, if there are any.
	Replicated bool
	// Last runs the op after the others of its Do or Send. That holds if the
	// Link is not Sharded, for up to MaxPipeline ops with no []byte arguments.
	Last bool
}

// An Op is one use of a Call. Between them they have at least one key.
type Op struct {
	Call *Call
	Keys []string
	Args []any
	// Expect is the likely size of a Glance's value. Much more than that fails with ErrNoRoom.
	Expect int

	// The outcome. Only the Link touches it until the op has ended.
	Reply        any    // nil, an int64, a string or a []any of those
	Value        []byte // in its place, for a Glance; nil if there is none
	Shared       any    // the extra reply of a merged run
	Err          error  // after an error the op may or may not have run
	Unreplicated bool   // it ran, the primary has replicas, and none acknowledged

	replyBytes int // once it has been postponed
	party      *party
	prompt     bool  // it is a glance that its caller has sent alone
	wokenBy    *lane // which then waits for its Collect
}

func (op *Op) routingKey() string {
	if len(op.Keys) > 0 {
		return op.Keys[0]
	}
	return op.Call.Keys[0]
}

// A hidden is a value as go-redis gets it: sent as its bytes, and shown to tracing hooks as its
// size.
type hidden []byte

func (h hidden) MarshalBinary() ([]byte, error) { return h, nil }
func (h hidden) String() string                 { return fmt.Sprintf("(%d bytes)", len(h)) }

func (op *Op) valueBytes() int {
	n := op.replyBytes + max(op.Expect-roomPerOp, 0)
	for _, arg := range op.Args {
		if value, ok := arg.([]byte); ok {
			n += len(value)
		}
	}
	return n
}
