package invalidation

import (
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/internal/l2/notification"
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
	chain    []uint64          // digests of the stamps from there to the cursor
	ahead    map[int64]applied // applied records past the cursor
	awaited  proof
	forked   bool  // it has applied two records of one number, so one of them is lost
	told     int64 // the highest record that is known to have been published
	heard    int64 // the highest record whose hint came
	expected int64 // the highest whose hint should have come by now
}

type applied struct{ prev, stamp string }

// HandleNotification handles a Record, Records or Acked hint for this cache.
func (l *Log) HandleNotification(kind, body string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if kind == notification.StrictAck {
		l.acked.Fire()
		if l.leases.summary().longest == 0 { // it must know of the sender's lease before Redis can lose it
			l.nudge()
		}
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
	l.redeemLocked()
	switch {
	case last.epoch == 0:
	case last.epoch != l.epoch || last.seq > l.cursor.seq:
		l.nudge()
	default:
		l.acknowledge()
	}
}

func (l *Log) hearLocked(r record) {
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
func (l *Log) applyLocked(r record) {
	if !l.passed(r.point) && l.ahead[r.seq].stamp != r.stamp {
		l.invalidateLocked(r)
	}
	l.noteLocked(r)
}

// passed reports whether the cursor is known to have come through p.
func (v *view) passed(p point) bool {
	back := v.cursor.seq - p.seq
	return p == v.cursor || back > 0 && back < int64(len(v.chain)) && v.chain[int64(len(v.chain))-1-back] == xxhash.Sum64String(p.stamp)
}

func (l *Log) invalidateLocked(r record) {
	switch r.kind {
	case Keys:
		l.Owner.Drop(r.ids, r.seq)
	case Tags:
		if l.Tombstones != nil {
			l.Tombstones.Add(r.ids, r.position())
		}
	default:
		l.Owner.DropAll()
	}
}

// noteLocked moves the cursor over applied records whose stamps chain. It stops
// where two histories part, so the next question finds the rollback.
func (l *Log) noteLocked(r record) {
	if r.seq > l.newest.seq {
		l.newest = r.point
	}
	if r.seq <= l.cursor.seq {
		return
	}
	if other, ok := l.ahead[r.seq]; ok && other.stamp != r.stamp {
		l.forked = true
		l.nudge()
	}
	if len(l.chain)+len(l.ahead) >= maxSeen {
		l.chain = nil
		clear(l.ahead)
	}
	if r.seq > l.cursor.seq+1 || r.prev != l.cursor.stamp {
		l.ahead[r.seq] = applied{strings.Clone(r.prev), strings.Clone(r.stamp)} // or each would keep a whole hint alive
		return
	}
	for next, ok := (applied{r.prev, r.stamp}), true; ok && next.prev == l.cursor.stamp; next, ok = l.ahead[l.cursor.seq+1] {
		l.cursor, l.chain = point{l.cursor.seq + 1, next.stamp}, append(l.chain, xxhash.Sum64String(next.stamp))
		delete(l.ahead, l.cursor.seq)
	}
}

func (l *Log) forgetUpToLocked(seq int64) {
	l.answered = max(l.answered, seq)
	l.chain = slices.Delete(l.chain, 0, max(len(l.chain)-int(l.cursor.seq-seq)-1, 0))
}

// resetLocked jumps to a point whose past is unknown, so nothing fetched before
// it may stay.
func (l *Log) resetLocked(epoch int64, at point) {
	l.view = view{epoch: epoch, cursor: at, newest: at, answered: at.seq, heard: at.seq, ahead: make(map[int64]applied)}
	l.chain = []uint64{xxhash.Sum64String(at.stamp)}
	l.Owner.DropAll()
}
