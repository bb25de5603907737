package store

import (
	"errors"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/redisx"
)

// A Status is what a Fetch, a Glance or a Seize found.
type Status int64

// The first five are numbered as in fetch.lua.
const (
	Missing      Status = iota // and no lock was asked for
	Acquired                   // Token is ours
	Held                       // Token is another's, for Left
	FailingLoads               // the failure limit is reached
	BackingOff                 // a load has failed, and those that can wait should, for Left
	Found                      // Entry is set
	Unread                     // by a Glance, which a Fetch must follow
	Unanswered                 // Err is set
)

var errBadReply = errors.New("a script gave a reply that cannot be read")

// A Reply is the outcome of a Fetch, a Glance or a Seize.
type Reply struct {
	Status   Status
	Err      error
	Entry    []byte // must not be written to
	Token    string
	Left     time.Duration
	Failures int64
	Now      RedisTime

	LogPosition    invalidation.Position // its epoch and newest tag record, if SawLedger
	HasLogPosition bool
}

// ParseReply reads the outcome of op.
func ParseReply(op *redisx.Op) (r Reply) {
	if op.Call.PlainRead != nil {
		return parseGlance(op)
	}
	r.parseShared(op.Shared)
	switch reply := op.Reply.(type) {
	case string:
		r.Status = Found
		r.Entry = unsafe.Slice(unsafe.StringData(reply), len(reply))
	case int64:
		r.Status = Missing
	case []any:
		r.Status = Status(item[int64](reply, 0))
		r.Token = item[string](reply, 1)
		r.Left = time.Duration(item[int64](reply, 2)) * time.Millisecond
		r.Failures = item[int64](reply, 3)
	default:
		r.Status = Unanswered
		r.Err = op.Err
		if r.Err == nil {
			r.Err = errBadReply
		}
	}
	return r
}

// parseShared reads the numbers that a script's ops share.
func (r *Reply) parseShared(shared any) {
	text, _ := shared.(string)
	var n [4]int64
	field := 0
	for i := 0; i < len(text) && field < len(n); i++ {
		if text[i] == ' ' {
			field++
		} else {
			n[field] = 10*n[field] + int64(text[i]-'0')
		}
	}
	r.Now = RedisTime(n[0]*1e6 + n[1])
	r.LogPosition = invalidation.Position{Epoch: n[2], Seq: n[3]}
	r.HasLogPosition = field > 1
}

func parseGlance(op *redisx.Op) (r Reply) {
	switch {
	case op.Err == nil:
	case errors.Is(op.Err, redisx.ErrDeclined) || errors.Is(op.Err, redisx.ErrReplyTooLarge):
		return Reply{Status: Unread}
	default:
		return Reply{Status: Unanswered, Err: op.Err}
	}
	r.Entry = op.Value
	if r.Entry != nil {
		r.Status = Found
	}
	n := op.Shared.(*[2]int64)
	r.HasLogPosition = len(op.Call.Keys) > 0
	if r.HasLogPosition {
		r.LogPosition = invalidation.Position{Epoch: n[0], Seq: n[1]}
	} else {
		r.Now = RedisTime(n[0]*1e6 + n[1])
	}
	return r
}

func item[T any](reply []any, i int) (v T) {
	if i < len(reply) {
		v, _ = reply[i].(T)
	}
	return v
}
