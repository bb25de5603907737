package invalidation

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/redisx"
)

// MaxIDs is the largest number of keys or tags in one record.
const MaxIDs = 1024

// A Write appends one record. The caller either calls Send, or sends Op behind other ops and then
// calls Finish. After that, AwaitReaders waits for Strict instances.
type Write struct {
	Op         redisx.Op
	log        *Log
	sentLeases leaseSummary

	// A successful Finish sets the fields below.

	At Position
	// Cleared means that the record is a Clear. A write of keys becomes a Clear while another
	// KeyFormat may have entries.
	Cleared bool
	readers []leaseHolder
	leases  string // leases is the log's lease summary as of the record.
}

// Append prepares a record of up to MaxIDs keys or tags.
func (l *Log) Append(kind Kind, ids []keyid.ID) *Write {
	return l.newWrite(kind, ids, 0, false)
}

// AppendKeys is Append for a write of keys that has stored entries for up to life. alreadyCleared
// means that the write began with a Clear. No other KeyFormat then has older entries, so the record
// need not become a second Clear.
func (l *Log) AppendKeys(ids []keyid.ID, life time.Duration, alreadyCleared bool) *Write {
	return l.newWrite(Keys, ids, life, alreadyCleared)
}

// ClearOnce appends a Clear, unless the last ClearOnce on any instance had the same token. It is
// meant for a WriteOnly Log: it neither applies the record here nor waits for Strict instances.
func (l *Log) ClearOnce(token string) error {
	op := &l.Append(Clear, nil).Op
	op.Args = append(op.Args, token)
	l.Executor.Do(op)
	return op.Err
}

// newWrite builds the arguments of append.lua.
func (l *Log) newWrite(kind Kind, ids []keyid.ID, life time.Duration, alreadyCleared bool) *Write {
	kindArg := string(kind)
	if kind == Tags && slices.ContainsFunc(ids, IsFormID) {
		kindArg = "f"
	}
	leases := l.leases.summary()
	keyFormat := l.keyFormatArg(life)
	args := []any{kindArg, keyid.Format(ids...), l.Position().Epoch, leases.String(), keyFormat, alreadyCleared, l.OnCluster}
	return &Write{Op: redisx.Op{Call: &l.calls.append, Args: args}, log: l, sentLeases: leases}
}

// Send sends Op by itself, and calls Finish.
func (w *Write) Send() error {
	w.log.Executor.Do(&w.Op)
	return w.Finish()
}

// Finish reads the reply to Op, and applies the record to this instance. If Finish fails, the
// caller must invalidate its own L1.
func (w *Write) Finish() error {
	if w.Op.Err != nil {
		return w.Op.Err
	}
	reply, _ := w.Op.Reply.([]any)
	if len(reply) != 5 {
		return errBadReply
	}
	r, ok := parseRecord(reply[0])
	flushInMicros, _ := reply[2].(int64)
	w.leases, _ = reply[3].(string)

	l := w.log
	if !ok || !l.leases.update(w.sentLeases, w.leases) {
		return errBadReply
	}
	replicaLag, _ := reply[4].(int64)
	l.listedReplicaLag.Store(replicaLag)
	w.At = r.position()
	w.Cleared = r.kind == Clear
	w.readers = l.parseLeaseHolders(reply[1])
	l.applyOwn(r)
	if flushInMicros > 0 {
		l.flushAfter(time.Duration(flushInMicros)*time.Microsecond, w.At)
	}
	return nil
}

// applyOwn applies a record that this instance has appended.
func (l *Log) applyOwn(r record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lastWrite.before(r.position()) {
		l.lastWrite = r.position()
		l.lastWriteID = r.id
	}

	switch {
	case r.kind != Clear:
		// Invalidate even if the sequence number is known, since a rollback reuses numbers.
		l.invalidateLocked(r)
		if r.epoch == l.epoch && r.seq > l.polledSeq {
			l.advanceLocked(r)
		}
	case r.epoch > l.epoch: // Otherwise this Clear's notification, or a later Clear, came first.
		l.applyClearLocked(r)
	}

	if r.epoch != l.epoch {
		l.requestPoll()
	} else {
		l.acknowledge()
	}
}

// flushAfter makes sure that the held record at p gets published. If nobody has published it after
// wait, this instance sends a poll that does.
func (l *Log) flushAfter(wait time.Duration, p Position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastHeld = l.lastHeld.max(p)
	time.AfterFunc(wait, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.unpublishedLocked(p) != 0 {
			l.mustFlush = l.mustFlush.max(p)
			l.requestPoll()
		}
	})
}

// unpublishedLocked returns p.Seq if the record at p may still be unpublished, and otherwise 0.
func (l *Log) unpublishedLocked(p Position) int64 {
	if (Position{l.epoch, l.published}).before(p) {
		return p.Seq
	}
	return 0
}
