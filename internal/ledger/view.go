package ledger

import (
	"maps"

	"github.com/corral/corral/internal/hint"
)

// maxSeen bounds the memory of applied records. Forgetting one only means that
// it may be applied twice.
const maxSeen = 1 << 16

// view is how far an instance has followed the log, under the Ledger's mutex.
// Records come by hint, by answer and as the reply to a write, in any order.
type view struct {
	epoch    int64             // 0 before the first answer
	cursor   point             // every record up to here is applied
	newest   point             // the highest applied: the witness of a rollback
	answered int64             // the cursor as of the last answer
	seen     map[int64]applied // applied records past that
	told     int64             // the highest record that is known to have been published
	heard    int64             // the highest record whose hint came
	expected int64             // the highest whose hint should have come by now
}

type applied struct{ prev, stamp string }

// Hint handles a Record, Records or Acked hint for this cache.
func (l *Ledger) Hint(kind, body string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if kind == hint.Acked {
		l.acked.Fire()
		return
	}
	var last record
	for r := range parseHint(body) {
		if r.epoch < l.epoch { // not ours to trust: late, or from another database on this server
			return
		}
		l.hearLocked(r)
		last = r
	}
	switch {
	case last.epoch == 0:
	case last.epoch != l.epoch || last.seq > l.cursor.seq:
		l.nudge()
	default:
		l.acknowledge()
	}
}

func (l *Ledger) hearLocked(r record) {
	switch {
	case r.epoch == l.epoch:
		if r.seq > l.answered {
			l.applyLocked(r)
		}
	case r.kind == Clear && r.prev == l.cursor.stamp:
		l.resetLocked(r.epoch, r.point)
	default:
		return
	}
	l.heard, l.told = max(l.heard, r.seq), max(l.told, r.seq)
}

// applyLocked applies a record of the current epoch, once.
func (l *Ledger) applyLocked(r record) {
	if l.seen[r.seq].stamp != r.stamp {
		l.invalidateLocked(r)
		l.noteLocked(r)
	}
	l.advanceLocked()
}

func (l *Ledger) invalidateLocked(r record) {
	switch r.kind {
	case Keys:
		l.Owner.Drop(r.ids)
	case Tags:
		if l.Marks != nil {
			l.Marks.Add(r.ids, r.position())
		}
	default:
		l.Owner.DropAll()
	}
}

func (l *Ledger) noteLocked(r record) {
	if len(l.seen) >= maxSeen {
		clear(l.seen)
	}
	l.seen[r.seq] = applied{r.prev, r.stamp}
	if r.seq > l.newest.seq {
		l.newest = r.point
	}
}

// advanceLocked moves the cursor over applied records whose stamps chain. It
// stops where two histories part, so the next question finds the rollback.
func (l *Ledger) advanceLocked() {
	for {
		next, ok := l.seen[l.cursor.seq+1]
		if !ok || next.prev != l.cursor.stamp {
			return
		}
		l.cursor = point{l.cursor.seq + 1, next.stamp}
	}
}

func (l *Ledger) forgetUpToLocked(seq int64) {
	l.answered = max(l.answered, seq)
	maps.DeleteFunc(l.seen, func(seen int64, _ applied) bool { return seen <= seq })
}

// resetLocked jumps to a point whose past is unknown, so nothing fetched before
// it may stay.
func (l *Ledger) resetLocked(epoch int64, at point) {
	l.view = view{epoch: epoch, cursor: at, newest: at, answered: at.seq, heard: at.seq, seen: make(map[int64]applied)}
	l.Owner.DropAll()
}
