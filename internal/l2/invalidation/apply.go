package invalidation

import (
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/internal/l2/notification"
)

// maxRemembered bounds how many applied records an instance remembers. Forgetting a record only
// means that it may be applied twice.
const maxRemembered = 1 << 16

// applyState is what an instance knows of the current epoch. Records reach it in any order, and
// often twice: in notifications, in poll responses, and in the replies to its own writes. Log.mu
// guards it.
type applyState struct {
	epoch     int64                // epoch is 0 before the first poll response.
	offset    recordRef            // Every record up to offset is applied.
	newest    recordRef            // newest is the applied record with the highest sequence number.
	polledSeq int64                // Polls have confirmed the records up to polledSeq.
	recentIDs []uint64             // recentIDs are hashes of the record IDs from polledSeq to offset.
	ahead     map[int64]recordLink // ahead has the applied records after offset, by sequence number.
	forked    bool                 // forked means that two records had one number, so one is lost.
	pending   pendingWatermark

	historyStart historyStart

	// checkNotifications compares these sequence numbers to detect lost notifications.
	published int64 // published is the highest record that is known to be published.
	notified  int64 // notified is the highest record whose notification has arrived.
	expected  int64 // expected is the highest record whose notification should have arrived.
}

// A recordLink is what chains a record to the one before it.
type recordLink struct{ prevID, id string }

// HandleNotification handles a LogRecord, LogRecords or StrictAck notification for this cache.
func (l *Log) HandleNotification(kind, body string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if kind == notification.StrictAck {
		l.acked.Fire()
		if l.leases.summary().longest == 0 {
			l.requestPoll() // Learn of the sender's lease before Redis can lose it.
		}
		return
	}

	var last record
	for _, r := range parseNotification(body) {
		if r.epoch < l.epoch { // The notification is late, or from another database on this server.
			return
		}
		l.receiveLocked(r)
		last = r
	}
	l.confirmPendingLocked()

	switch {
	case last.epoch == 0: // The notification could not be parsed.
	case last.epoch != l.epoch || last.seq > l.offset.seq: // Earlier records are missing.
		l.requestPoll()
	default:
		l.acknowledge()
	}
}

// receiveLocked applies one record of a notification. It accepts a later epoch only from a Clear
// that directly follows the offset. Any other record of a later epoch is left to a poll.
func (l *Log) receiveLocked(r record) {
	switch {
	case r.epoch == l.epoch:
		if r.seq > l.polledSeq {
			l.applyLocked(r)
		}
	case r.kind == Clear && r.prevID == l.offset.id:
		l.applyClearLocked(r)
	default:
		return
	}
	l.notified = max(l.notified, r.seq)
	l.published = max(l.published, r.seq)
}

// applyLocked applies a record of the current epoch, unless it is known to be applied already.
func (l *Log) applyLocked(r record) {
	applied := l.offsetPassed(r.recordRef) || l.ahead[r.seq].id == r.id
	if !applied {
		l.invalidateLocked(r)
	}
	l.advanceLocked(r)
}

// offsetPassed reports whether the offset is known to be at ref, or to have moved through it.
func (s *applyState) offsetPassed(ref recordRef) bool {
	if ref == s.offset {
		return true
	}
	back := s.offset.seq - ref.seq
	index := int64(len(s.recentIDs)) - 1 - back
	return back > 0 && index >= 0 && s.recentIDs[index] == xxhash.Sum64String(ref.id)
}

// invalidateLocked carries out a record on this instance.
func (l *Log) invalidateLocked(r record) {
	l.WriteTimes.Note(r.kind)
	switch r.kind {
	case Keys:
		l.Owner.Drop(r.targets, r.seq)
	case Tags:
		if l.Tombstones != nil {
			l.Tombstones.add(r.targets, r.position(), r.time)
		}
	default:
		l.Owner.DropAll()
	}
	l.History.Add(r.kind, r.targets, r.position())
}

// advanceLocked notes that r is applied, and moves the offset over the applied records whose IDs
// chain to it. The offset stops where two histories part, so the next poll finds the rollback.
func (l *Log) advanceLocked(r record) {
	if r.seq > l.newest.seq {
		l.newest = r.recordRef
	}
	if r.seq <= l.offset.seq {
		return
	}
	if other, ok := l.ahead[r.seq]; ok && other.id != r.id {
		l.forked = true
		l.requestPoll()
	}
	if len(l.recentIDs)+len(l.ahead) >= maxRemembered {
		l.recentIDs = nil
		clear(l.ahead)
	}

	if r.seq > l.offset.seq+1 || r.prevID != l.offset.id {
		// The IDs are substrings. Unless cloned, they would keep a whole notification in memory.
		l.ahead[r.seq] = recordLink{strings.Clone(r.prevID), strings.Clone(r.id)}
		return
	}
	next, ok := recordLink{r.prevID, r.id}, true
	for ok && next.prevID == l.offset.id {
		l.offset = recordRef{l.offset.seq + 1, next.id}
		l.recentIDs = append(l.recentIDs, xxhash.Sum64String(next.id))
		delete(l.ahead, l.offset.seq)
		next, ok = l.ahead[l.offset.seq+1]
	}
}

// markPolledLocked notes that a poll has confirmed the records up to seq, and forgets the IDs of
// those before seq.
func (l *Log) markPolledLocked(seq int64) {
	l.polledSeq = max(l.polledSeq, seq)
	keep := int(l.offset.seq-seq) + 1
	l.recentIDs = slices.Delete(l.recentIDs, 0, max(len(l.recentIDs)-keep, 0))
}

// applyClearLocked applies the record that starts a new epoch.
func (l *Log) applyClearLocked(r record) {
	l.WriteTimes.Note(Clear)
	l.resetLocked(r.epoch, r.recordRef)
}

// resetLocked jumps to a record without applying those before it, so it drops the whole L1.
func (l *Log) resetLocked(epoch int64, to recordRef) {
	l.applyState = applyState{
		epoch:     epoch,
		offset:    to,
		newest:    to,
		polledSeq: to.seq,
		recentIDs: []uint64{xxhash.Sum64String(to.id)},
		ahead:     make(map[int64]recordLink),
		notified:  to.seq,

		historyStart: historyStart{recordRef: to},
	}
	l.Owner.DropAll()
	l.History.Add(Clear, nil, Position{}) // L2 entries are checked against historyStart instead.
}

// Subscribed is called when the subscription to notifications begins, or begins again. It polls
// for the records that were published before.
func (l *Log) Subscribed() {
	l.mu.Lock()
	l.resubscribed = true
	l.mu.Unlock()
	l.requestPoll()
}

// checkNotifications reports to the Owner if a record that was published before the previous check
// has still had no notification. That reveals a subscription which is connected but receives
// nothing, such as one that a failover has left on the old primary.
func (l *Log) checkNotifications() {
	l.mu.Lock()
	if l.resubscribed { // The new subscription cannot have received earlier records.
		l.notified = max(l.notified, l.published)
		l.resubscribed = false
	}
	lost := l.notified < l.expected
	l.notified = max(l.notified, l.expected)
	l.expected = l.published
	l.mu.Unlock()

	if lost {
		l.Owner.NotificationsLost()
	}
}
