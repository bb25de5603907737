package invalidation

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
)

// maxPollsToHead bounds the polls in one attempt to reach the log's head.
const maxPollsToHead = 64

var errCannotKeepUp = errors.New("the invalidation log changes faster than this instance can read it")

// CatchUp polls until the watermark is at t or later. Concurrent callers share their polls.
func (l *Log) CatchUp(t monotime.Time) (err error) {
	for err == nil && l.Watermark() < t {
		if l.closed.Load() {
			return redisx.ErrClosed
		}
		l.MarkActive() // An idle instance's poll would not renew a Strict lease.
		err = l.poll(false)
	}
	return err
}

// pollSince polls until a poll that was sent at t or later has had a response. It is CatchUp for
// the background poller: it does not count as a read, and may leave the records to notifications.
func (l *Log) pollSince(t monotime.Time) (err error) {
	for err == nil && l.polledAt.Load() < t {
		err = l.poll(l.canAwaitNotifications())
	}
	return err
}

// canAwaitNotifications reports whether notifications have been keeping this instance current, so
// that a poll response need not repeat their records.
func (l *Log) canAwaitNotifications() bool {
	overdue := monotime.Now().Sub(l.confirmedAt.Load()) >= l.pollInterval()*3/2
	if l.Strict || overdue || !l.Owner.IsSubscribed() {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.notified <= l.offset.seq && !l.resubscribed
}

// poll runs pollToHead, or joins the run that is in progress.
func (l *Log) poll(awaitNotifications bool) error {
	_, err, _ := l.polls.Do("", func() (any, error) {
		defer l.idleSincePoll.Store(false)
		return nil, l.pollToHead(awaitNotifications)
	})
	if err != nil {
		l.Follower.SuspectRollback()
	}
	return err
}

// pollToHead polls until a response reaches the log's head.
func (l *Log) pollToHead(awaitNotifications bool) error {
	// Until the topology is known, a fetch assumes shards and does not read the log's position.
	// Probe first, so that such a fetch is never checked against a poll from before it.
	if err := l.Executor.ProbeTopology(); err != nil {
		return err
	}
	if l.BeforePoll != nil {
		if err := l.BeforePoll(); err != nil {
			return err
		}
	}
	for range maxPollsToHead {
		if reachedHead, err := l.pollOnce(awaitNotifications); reachedHead || err != nil {
			return err
		}
	}
	return errCannotKeepUp
}

// A pollRequest is what an instance remembers of a poll that it has sent.
type pollRequest struct {
	sentAt      monotime.Time
	epoch       int64
	renewsLease bool
	leases      leaseSummary
	rules       *FollowerRules
}

// pollOnce runs poll.lua once, and applies the response.
func (l *Log) pollOnce(awaitNotifications bool) (reachedHead bool, err error) {
	req, op := l.newPoll(awaitNotifications)
	l.Executor.Do(op)
	if op.Err != nil {
		return false, op.Err
	}
	resp, ok := parsePollResponse(op.Reply)
	if !ok || !l.leases.update(req.leases, resp.leases) {
		return false, errBadReply
	}

	l.listedReplicaLag.Store(resp.replicaLag)
	if req.renewsLease && l.Subscribe != nil {
		l.showPresence()
	}
	if resp.needsTagLog(l.Tombstones) {
		if ok, err := l.loadTombstones(resp.epoch); !ok {
			return false, err
		}
	}
	return l.applyResponse(req, resp), nil
}

// newPoll builds the arguments of poll.lua.
func (l *Log) newPoll(awaitNotifications bool) (pollRequest, *redisx.Op) {
	active := l.isActive()
	req := pollRequest{renewsLease: l.Strict && active}

	// An idle Strict instance does not renew its lease, but acknowledges records while it lasts.
	var reader string
	var lease time.Duration
	if req.renewsLease {
		reader, lease = l.readerName, l.leaseTime()
	} else if l.mayHoldLease() {
		reader = l.readerName
	}

	l.mu.Lock()
	req.epoch = l.epoch
	offset := l.offset.seq
	seenRecords := l.seenRecordsLocked()
	flushSeq := l.unpublishedLocked(l.mustFlush)
	l.mu.Unlock()

	req.leases = l.leases.summary()
	keyFormat := l.keyFormatArg(time.Duration(l.longestLife.Load()))
	op := &redisx.Op{Call: &l.calls.poll, Args: []any{
		req.epoch, offset, seenRecords, reader, lease.Milliseconds(), flushSeq, awaitNotifications,
		req.leases.String(), keyFormat, active, l.OnCluster, l.ReplicaLag.Milliseconds(),
	}}
	req.rules = l.Follower.Rules()
	if req.rules != nil {
		for _, rule := range req.rules.Rules {
			op.Args = append(op.Args, rule)
		}
	}
	req.sentAt = monotime.Now()
	return req, op
}

// seenRecordsLocked returns the argument of the rollback check in rollback.lua. It names three
// records whose loss this instance must notice: its offset, its newest, and its own last write.
func (l *Log) seenRecordsLocked() string {
	const noID = "-" // No record has this ID.
	newestID := cmp.Or(l.newest.id, noID)
	if l.forked { // A record is known to be lost, so make the check fail.
		newestID = noID
	}
	return fmt.Sprintf("%d %d %s %d %d %s %d %d %s",
		l.epoch, l.offset.seq, cmp.Or(l.offset.id, noID),
		l.epoch, l.newest.seq, newestID,
		l.lastWrite.Epoch, l.lastWrite.Seq, l.lastWriteID)
}

// A pollResponse is the reply of poll.lua.
type pollResponse struct {
	epoch         int64
	head          recordRef
	published     int64         // The records up to this sequence number are published.
	checkpointAge time.Duration // checkpointAge is the age of the rules' oldest checkpoint.
	leases        string        // leases is the log's lease summary.
	clock         logClock
	isFirstEpoch  bool  // The epoch began with the cache's first start, and not with a Clear.
	replicaLag    int64 // replicaLag is the fleet's longest ReplicaLag, in milliseconds.

	// continues means that the log continues from the instance's offset. The response then either
	// has the next page of records, or leaves them to notifications.
	continues           bool
	records             []record
	leftToNotifications bool

	tagLog string // If the log does not continue, tagLog may be "no tags" or "no forms".
}

func parsePollResponse(reply any) (resp pollResponse, ok bool) {
	fields, _ := reply.([]any)
	if len(fields) < 9 {
		return resp, false
	}
	resp.epoch, _ = fields[0].(int64)
	resp.head.seq, _ = fields[1].(int64)
	resp.head.id, _ = fields[2].(string)
	resp.published, _ = fields[3].(int64)
	ageMicros, _ := fields[4].(int64)
	resp.checkpointAge = time.Duration(ageMicros) * time.Microsecond
	resp.leases, _ = fields[5].(string)
	resp.clock = parseLogClock(fields[6])
	resp.isFirstEpoch = fields[7] == int64(1)
	resp.replicaLag, _ = fields[8].(int64)

	if len(fields) > 9 {
		switch records := fields[9].(type) {
		case string:
			resp.tagLog = records
		case int64:
			resp.continues = true
			resp.leftToNotifications = true
		default: // A damaged record counts as a gap.
			resp.records, resp.continues = parseRecords(records)
			resp.clock.setTimes(resp.records)
		}
	}
	return resp, resp.epoch > 0
}

// needsTagLog reports whether the response skips tag deletes that belong in tombstones, which may
// be nil.
func (resp *pollResponse) needsTagLog(tombstones *Tombstones) bool {
	if resp.continues || resp.tagLog == "no tags" || tombstones == nil {
		return false
	}
	return resp.tagLog != "no forms" || !tombstones.OnlyForms
}

// applyResponse applies a poll's records. If they reach the head, it moves the watermark, at once
// or when the notifications arrive. If not, the caller must poll again.
func (l *Log) applyResponse(req pollRequest, resp pollResponse) (reachedHead bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.epoch != req.epoch { // A Clear arrived while the poll was in flight.
		return false
	}
	if resp.continues {
		complete := resp.leftToNotifications || l.replayLocked(resp)
		if !complete || l.forked {
			return false
		}
	} else {
		l.noteSkippedLocked(&resp)
		l.resetLocked(resp.epoch, resp.head)
	}

	// Stop expecting the notifications of records that a rollback took before they arrived here.
	highest := max(resp.head.seq, l.newest.seq)
	l.notified = min(l.notified, highest)
	l.expected = min(l.expected, highest)
	l.published = max(resp.published, min(l.published, l.notified))

	l.polledAt.Store(req.sentAt)
	next := pendingWatermark{resp.head, req.sentAt, req.rules, req.sentAt.Add(-resp.checkpointAge)}
	if resp.leftToNotifications {
		l.pending = cmp.Or(l.pending, next) // An older one stays, since it is reached sooner.
		l.confirmPendingLocked()
		return true
	}
	l.confirmLocked(next, !l.Strict || req.renewsLease)
	if !resp.continues || len(resp.records) > 0 {
		l.acknowledge()
	}
	return true
}

// replayLocked applies a response's records, and reports whether they reach the head.
func (l *Log) replayLocked(resp pollResponse) bool {
	reached := resp.head.seq
	for _, r := range resp.records {
		l.applyLocked(r)
		reached = r.seq
	}
	l.markPolledLocked(min(reached, l.offset.seq))
	return reached == resp.head.seq
}

// A pendingWatermark is what a poll establishes. Once the offset has passed the head that the poll
// returned, the instance has applied every write from before the poll was sent. In a large fleet
// that can take a while, as notifications bring the records. The zero value means none.
type pendingWatermark struct {
	head         recordRef
	sentAt       monotime.Time
	rules        *FollowerRules
	checkpointAt monotime.Time // checkpointAt is when the oldest checkpoint of rules was taken.
}

// confirmPendingLocked moves the watermark if notifications have reached the pending head.
func (l *Log) confirmPendingLocked() {
	if l.pending.sentAt != 0 && l.offsetPassed(l.pending.head) {
		l.markPolledLocked(l.pending.head.seq)
		l.confirmLocked(l.pending, true)
	}
}

// confirmLocked records that all records up to p.head are applied.
func (l *Log) confirmLocked(p pendingWatermark, moveWatermark bool) {
	l.pending = pendingWatermark{}
	l.Follower.Advance(p.rules, p.checkpointAt)
	l.confirmedAt.Store(p.sentAt)
	if moveWatermark {
		l.watermark.Store(p.sentAt)
	}
}

// loadTombstones adds the whole tag log to the Tombstones. It reports false after an error, or if
// the epoch has ended meanwhile.
func (l *Log) loadTombstones(epoch int64) (ok bool, err error) {
	var index int64
	for {
		op := redisx.Op{Call: &l.calls.tombstones, Args: []any{index}}
		l.Executor.Do(&op)
		if op.Err != nil {
			return false, op.Err
		}
		reply, _ := op.Reply.([]any)
		if len(reply) != 5 || reply[0] != epoch {
			return false, nil
		}

		floor, _ := reply[1].(int64)
		l.Tombstones.raiseFloor(Position{epoch, floor})
		records, ok := parseRecords(reply[3])
		if !ok { // The tags in a damaged record are unknown, so only a new epoch is safe.
			return false, l.Append(Clear, nil).Send()
		}
		parseLogClock(reply[4]).setTimes(records)
		for _, r := range records {
			l.Tombstones.add(r.targets, r.position(), r.time)
		}
		if index, _ = reply[2].(int64); index == 0 {
			return true, nil
		}
	}
}
