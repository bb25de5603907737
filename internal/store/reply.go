package store

import (
	"errors"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
)

// A Status is what a Fetch or a Seize found.
type Status int64

// The first five are numbered as in fetch.lua.
const (
	Missing      Status = iota // and no lock was asked for
	Granted                    // Token is ours
	Held                       // Token is another's, for Left
	FailingLoads               // the failure limit is reached
	BackingOff                 // it is too soon for another background refresh
	Found                      // Entry is set
	Unanswered                 // Err is set
)

var errBadReply = errors.New("a script gave a reply that cannot be read")

// A Reply is the outcome of a Fetch or a Seize.
type Reply struct {
	Status   Status
	Err      error
	Entry    []byte // must not be written to
	Token    string
	Left     time.Duration
	Failures int64
	Now      Clock
}

// ParseReply reads the outcome of op.
func ParseReply(op *link.Op) (r Reply) {
	shared, _ := op.Shared.([]any)
	r.Now = Clock(item[int64](shared, 0))
	switch reply := op.Reply.(type) {
	case string:
		r.Status, r.Entry = Found, unsafe.Slice(unsafe.StringData(reply), len(reply))
	case int64:
		r.Status = Missing
	case []any:
		r.Status, r.Token = Status(item[int64](reply, 0)), item[string](reply, 1)
		r.Left, r.Failures = time.Duration(item[int64](reply, 2))*time.Millisecond, item[int64](reply, 3)
	default:
		if r.Status, r.Err = Unanswered, op.Err; r.Err == nil {
			r.Err = errBadReply
		}
	}
	return r
}

// LedgerAt returns the ledger's epoch and newest tag record as a Fetch saw them,
// if it looked.
func LedgerAt(op *link.Op) (at ledger.Position, ok bool) {
	shared, _ := op.Shared.([]any)
	return ledger.Position{Epoch: item[int64](shared, 1), Seq: item[int64](shared, 2)}, len(shared) > 1
}

func item[T any](reply []any, i int) (v T) {
	if i < len(reply) {
		v, _ = reply[i].(T)
	}
	return v
}
