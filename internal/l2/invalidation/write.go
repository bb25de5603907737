package invalidation

import (
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/redisx"
)

// MaxIDs is the most keys or tags in one record.
const MaxIDs = 1024

// A Write adds one record. The caller sends Op, perhaps behind others, and then
// calls Finish.
type Write struct {
	Op redisx.Op

	// Set by a Finish that succeeds.
	At      Position
	Cleared bool // the record is a Clear, which it also is in place of keys that others spell differently
	readers []reader
	leases  string // their summary at the record

	ledger *Log
	known  leaseSummary // as it was sent
}

// A reader held a lease when a record was added.
type reader struct {
	name  string
	until monotime.Time // its lease of that moment has surely ended by then
}

// Append prepares a record of up to MaxIDs keys or tags.
func (l *Log) Append(kind Kind, ids []keyid.ID) *Write {
	return l.prepare(kind, ids, 0, false)
}

// AppendKeys is Append for a write of keys that has stored entries for up to life. If the write has
// already cleared the cache, no other Spelling has anything older, and the record stays precise.
func (l *Log) AppendKeys(ids []keyid.ID, life time.Duration, alreadyCleared bool) *Write {
	return l.prepare(Keys, ids, life, alreadyCleared)
}

// ClearOnce adds a Clear, unless the last call on any instance had the same token. It is for a
// WriteOnly Ledger, as it neither applies the record here nor waits for Strict readers.
func (l *Log) ClearOnce(token string) error {
	op := &l.Append(Clear, nil).Op
	op.Args = append(op.Args, token)
	l.Executor.Do(op)
	return op.Err
}

func (l *Log) prepare(kind Kind, ids []keyid.ID, life time.Duration, alreadyCleared bool) *Write {
	spelling := l.spelling
	if life > l.KeyFormat.Life {
		spelling = l.spellingArg(life)
	}
	kindArg := string(kind)
	if kind == Tags && slices.ContainsFunc(ids, IsFormID) {
		kindArg = "f"
	}
	known := l.leases.summary()
	args := []any{
		kindArg, keyid.Format(ids...), l.Position().Epoch,
		known.text, spelling, alreadyCleared, l.outlivesListing(life), l.OnCluster,
	}
	return &Write{Op: redisx.Op{Call: &l.calls.append, Args: args}, ledger: l, known: known}
}

// Send sends the record by itself, and finishes.
func (w *Write) Send() error {
	w.ledger.Executor.Do(&w.Op)
	return w.Finish()
}

// Finish applies the record to this instance. After an error that is left to the caller.
func (w *Write) Finish() error {
	if w.Op.Err != nil {
		return w.Op.Err
	}
	f, _ := w.Op.Reply.([]any)
	if len(f) != 5 {
		return errBadReply
	}
	l := w.ledger
	w.leases, _ = f[4].(string)
	r, ok := parseRecord(f[0])
	if !ok || !l.leases.learn(w.known, w.leases) {
		return errBadReply
	}
	w.At = r.position()
	w.Cleared = r.kind == Clear
	w.readers = l.parseReaders(f[1], f[2])
	l.applyOwn(r)
	if micros, _ := f[3].(int64); micros > 0 {
		l.flushAfter(time.Duration(micros)*time.Microsecond, w.At)
	}
	return nil
}

// flushAfter sees to it that a record whose hint was held is published, in case no later write
// does that. A question carries the request.
func (l *Log) flushAfter(wait time.Duration, p Position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = l.held.max(p)
	time.AfterFunc(wait, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.untoldLocked(p) != 0 {
			l.owed = l.owed.max(p)
			l.nudge()
		}
	})
}

// untoldLocked returns the number of the record at p if that may not have been published, or else
// 0.
func (l *Log) untoldLocked(p Position) int64 {
	if (Position{l.epoch, l.told}).before(p) {
		return p.Seq
	}
	return 0
}

func (l *Log) parseReaders(nowReply, leasesReply any) (readers []reader) {
	now, _ := nowReply.(int64)
	leases, _ := leasesReply.([]any)
	for ; len(leases) >= 2; leases = leases[2:] {
		name, _ := leases[0].(string)
		expiry, _ := leases[1].(int64)
		if name != l.id {
			readers = append(readers, reader{name, monotime.Now().Add(time.Duration(expiry-now) * time.Millisecond)})
		}
	}
	return readers
}

func (l *Log) applyOwn(r record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wrote.before(r.position()) {
		l.wrote = r.position()
		l.wroteStamp = r.stamp
	}
	switch {
	case r.kind != Clear:
		// Even if its number has been seen: after a rollback that was another record.
		l.invalidateLocked(r)
		if r.epoch == l.epoch && r.seq > l.answered {
			l.noteLocked(r)
		}
	case r.epoch > l.epoch: // else its hint, or a later Clear, was faster
		l.resetLocked(r.epoch, r.point)
	}
	if r.epoch != l.epoch {
		l.nudge()
	} else {
		l.acknowledge()
	}
}

// AwaitReaders waits until every Strict reader that held a lease at the write
// has acknowledged it, or that lease has ended. It fails only if ctx ends.
func (w *Write) AwaitReaders(ctx context.Context) error {
	const firstPause, longestPause = 4 * time.Millisecond, 128 * time.Millisecond
	l, readers := w.ledger, w.readers
	for pause := firstPause; len(readers) > 0; pause = min(2*pause, longestPause) {
		l.mu.Lock()
		acked := l.acked.Next() // before asking, so that no hint falls in between
		l.mu.Unlock()

		var err error
		if readers, err = w.stillBehind(ctx, readers); err != nil || len(readers) == 0 {
			return err
		}
		select {
		case <-acked:
		case <-time.After(min(pause, readers[0].until.Sub(monotime.Now()))):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// HasReaders reports whether AwaitReaders has anybody to wait for.
func (w *Write) HasReaders() bool { return len(w.readers) > 0 }

// stillBehind returns the readers that a write must go on waiting for. If Redis
// cannot say, time alone releases them.
func (w *Write) stillBehind(ctx context.Context, readers []reader) ([]reader, error) {
	l := w.ledger
	op := &redisx.Op{Call: &l.calls.acks, Args: []any{w.At.Seq, w.leases}}
	for _, r := range readers {
		op.Args = append(op.Args, r.name)
	}
	select {
	case <-l.Executor.Send(op):
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	behind, _ := op.Reply.([]any)
	now, i := monotime.Now(), -1
	return slices.DeleteFunc(slices.Clone(readers), func(r reader) bool {
		i++
		return r.until <= now || i < len(behind) && behind[i] == int64(0)
	}), nil
}
