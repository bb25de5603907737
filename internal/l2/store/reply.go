package store

import (
	"cmp"
	"errors"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/redisx"
)

// A Status says what a Fetch, a PlainRead, a ForceAcquire or a ReadHandoff found.
type Status int64

// The first five statuses have the same numbers as in fetch.lua.
const (
	Missing      Status = iota // There is no entry, and the op did not try to acquire the lock.
	Acquired                   // The op acquired the lock, with Token.
	Held                       // Another holds the lock, with Token. Its lease lasts for Left.
	FailingLoads               // FetchOptions.FailureLimit is reached.
	BackingOff                 // A load has failed, and the backoff lasts for Left.
	Found                      // Entry is set.
	NeedsFetch                 // A PlainRead could not read the entry, so a Fetch must follow.
	OpFailed                   // The op failed with Err.
)

var errBadReply = errors.New("a script gave a reply that cannot be read")

// A Reply is the result of a Fetch, a PlainRead, a ForceAcquire or a ReadHandoff.
type Reply struct {
	Status   Status
	Err      error
	Entry    []byte // Entry must not be modified.
	Token    string
	Left     time.Duration
	Failures int64 // Failures counts the key's loads that have failed in a row.
	Now      RedisTime
	// WrittenAt is the time in the key's write marker, or 0 if it has none. Only a Fetch that has
	// acquired the lock reads it.
	WrittenAt RedisTime

	// LogPosition is the invalidation log's epoch and newest tag record, if HasLogPosition.
	LogPosition    invalidation.Position
	HasLogPosition bool
}

// ParseReply parses the result of op.
func ParseReply(op *redisx.Op) (r Reply) {
	if op.Call.PlainRead != nil {
		return parsePlainRead(op)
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
		r.WrittenAt = RedisTime(item[int64](reply, 4))
	default:
		r.Status = OpFailed
		r.Err = cmp.Or(op.Err, errBadReply)
	}
	return r
}

// parseShared parses the reply that all the ops in one run of a script share. That is "<seconds>
// <microseconds>", perhaps followed by " <epoch> <newest tag record>". It does not allocate.
func (r *Reply) parseShared(shared any) {
	text, _ := shared.(string)
	var numbers [4]int64
	field := 0
	for i := 0; i < len(text) && field < len(numbers); i++ {
		if text[i] == ' ' {
			field++
		} else {
			numbers[field] = 10*numbers[field] + int64(text[i]-'0')
		}
	}
	r.Now = RedisTime(numbers[0]*1e6 + numbers[1])
	r.LogPosition = invalidation.Position{Epoch: numbers[2], Seq: numbers[3]}
	r.HasLogPosition = field > 1
}

func parsePlainRead(op *redisx.Op) (r Reply) {
	if op.Err != nil {
		if errors.Is(op.Err, redisx.ErrDeclined) || errors.Is(op.Err, redisx.ErrReplyTooLarge) {
			return Reply{Status: NeedsFetch}
		}
		return Reply{Status: OpFailed, Err: op.Err}
	}

	r.Entry = op.Value
	if r.Entry != nil {
		r.Status = Found
	}
	numbers := op.Shared.(*[2]int64)
	r.HasLogPosition = len(op.Call.Keys) > 0
	if r.HasLogPosition {
		r.LogPosition = invalidation.Position{Epoch: numbers[0], Seq: numbers[1]}
	} else {
		r.Now = RedisTime(numbers[0]*1e6 + numbers[1])
	}
	return r
}

// item returns reply[i], or the zero value if that is missing or not a T.
func item[T any](reply []any, i int) (v T) {
	if i < len(reply) {
		v, _ = reply[i].(T)
	}
	return v
}
