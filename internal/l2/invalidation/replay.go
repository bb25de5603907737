package invalidation

// This file checks a position in the log against the History, for an L2 entry that was built from
// this cache. The History begins when it is first needed, so the records before that are read back
// from the log, as far as an entry requires.

import (
	"errors"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/redisx"
)

var errLogChanged = errors.New("the invalidation log is damaged, or has been replaced while it was read")

// A historyStart is where the History begins: it has every applied record after this one.
type historyStart struct {
	recordRef
	isTail bool // The log has no earlier records.
}

// StartHistory starts the History, unless it has started already.
func (l *Log) StartHistory() {
	if l.History.started.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.History.started.Load() {
		l.historyStart = historyStart{recordRef: l.newest}
		l.History.Start()
	}
}

// Offset returns the position up to which this instance has applied every record.
func (l *Log) Offset() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Position{l.epoch, l.offset.seq}
}

// FillGap polls if this instance has applied some record but lacks an earlier one, as after a write
// of its own while other instances' notifications are held back.
func (l *Log) FillGap() error {
	if l.Offset() == l.Position() {
		return nil
	}
	return l.CatchUp(monotime.Now())
}

// NeedsReplay reports whether the History lacks records after p that the log may still have.
func (l *Log) NeedsReplay(p Position) bool {
	_, needed := l.replayUpTo(p)
	return needed
}

func (l *Log) replayUpTo(p Position) (last recordRef, needed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	start := l.historyStart
	return start.recordRef, p.Epoch == l.epoch && p.Seq < start.seq && !start.isTail
}

// Replay adds the records after p to the History, as far as the log still has them.
func (l *Log) Replay(p Position) error {
	l.replaying <- struct{}{}
	defer func() { <-l.replaying }()
	last, needed := l.replayUpTo(p)
	if !needed {
		return nil
	}

	var start historyStart
	for next := p.Seq + 1; next <= last.seq; {
		records, err := l.readRecords(next, last.seq)
		if err != nil {
			return err
		}
		if len(records) == 0 {
			start = historyStart{last, true}
			break
		}
		first, end := records[0], records[len(records)-1]
		if end.seq == last.seq && end.id != last.id {
			return errLogChanged
		}
		// The oldest records may leave the log between two pages, too.
		if trimmed := first.seq > next; trimmed || next == p.Seq+1 {
			start = historyStart{recordRef{first.seq - 1, first.prevID}, trimmed}
		}
		for _, r := range records {
			l.History.addEarlier(r)
		}
		next = end.seq + 1
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.epoch == p.Epoch && l.historyStart.recordRef == last {
		l.historyStart = start
	}
	return nil
}

// readRecords returns one page of the records from first to last, without those that have left the
// log.
func (l *Log) readRecords(first, last int64) ([]record, error) {
	op := redisx.Op{Call: &l.calls.records, Args: []any{first, last}}
	l.Executor.Do(&op)
	if op.Err != nil {
		return nil, op.Err
	}
	records, ok := parseRecords(op.Reply)
	if !ok || len(records) > 0 && records[len(records)-1].seq < first {
		return nil, errLogChanged
	}
	return records, nil
}

// CheckHistory returns nil if none of keys and tags is known to have been written after p, and the
// History reaches back that far. With no keys, it checks the whole cache.
func (l *Log) CheckHistory(p Position, keys, tags []keyid.ID) error {
	l.mu.Lock()
	cleared := p.Epoch != l.epoch || p.Epoch < l.lastWrite.Epoch
	reachesBack := p.Seq >= l.historyStart.seq
	l.mu.Unlock()
	if cleared {
		return ErrCleared
	}
	err := l.History.check(keys, tags, func(t tombstone) bool { return p.before(t.at) })
	if err == nil && !reachesBack {
		return ErrForgotten
	}
	return err
}
