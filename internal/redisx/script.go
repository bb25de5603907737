package redisx

import (
	_ "embed" // The Lua files are embedded.
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	unsentMarker = "corral:unsent"  // announce.lua starts a reply with it if PUBLISH was refused.
	publishPause = 10 * time.Second // The Executor does not try PUBLISH for so long after a refusal.
)

var (
	// PrimaryLua defines the Lua function writeRefusal, for scripts that may write nothing.
	//
	//go:embed primary.lua
	PrimaryLua string
	//go:embed announce.lua
	announceLua string

	publishCall = &Call{Command: "publish"}
	scriptNames sync.Map // It maps each script's digest, and its source, to its name.
)

// A Script is a Lua script. It must be harmless when it runs twice, or late.
type Script struct {
	name      string
	source    string
	sha       any // The digest is a string, boxed once to save an allocation in each run.
	publishes bool
}

// NewScript joins sources into a script with the given name.
func NewScript(name string, sources ...string) *Script {
	source := strings.Join(sources, "\n")
	s := &Script{name: name, source: source, sha: redis.NewScript(source).Hash()}
	scriptNames.Store(s.sha, name)
	scriptNames.Store(source, name)
	return s
}

// NewPublishingScript is NewScript for sources that call announce (see announce.lua) and never
// return nil. If the server does not let the script publish a message, the Executor publishes it.
func NewPublishingScript(name string, sources ...string) *Script {
	s := NewScript(name, strings.Replace(announceLua, "--[[ the script ]]", strings.Join(sources, "\n"), 1))
	s.publishes = true
	return s
}

// ScriptName returns the name of the script that an EVALSHA or EVAL carries, or "" if unknown.
func ScriptName(shaOrSource string) string {
	found, _ := scriptNames.Load(shaOrSource)
	name, _ := found.(string)
	return name
}

// publishUnsent removes from c's reply the messages that its script could not publish, and
// publishes them.
func (e *Executor) publishUnsent(c *command) {
	wrapped, _ := c.result.Val().([]any)
	if len(wrapped) < 2 || wrapped[0] != unsentMarker {
		return
	}
	reply, unsent := wrapped[1], wrapped[2:]
	c.result.SetVal(reply)
	c.err, _ = reply.(error)
	if monotime.Now() < e.publishPausedUntil.Load() {
		return
	}

	var ops []*Op
	for ; len(unsent) >= 2; unsent = unsent[2:] {
		channel, _ := unsent[0].(string)
		ops = append(ops, &Op{Call: publishCall, Keys: []string{channel}, Args: unsent[1:2]})
	}
	// Send before the script's caller returns, because it may then close the Executor.
	done := e.Send(ops...)
	e.tasks.Go(func() {
		<-done
		if ops[0].Err == nil || IsTransient(ops[0].Err) {
			return
		}
		e.publishPausedUntil.Store(monotime.Now().Add(publishPause))
		if e.opts.OnPublishRefused != nil {
			e.opts.OnPublishRefused()
		}
	})
}
