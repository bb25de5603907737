package invalidation

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
)

const maxQuestions = 64 // in one attempt to reach the head

var errOutrun = errors.New("the ledger changes faster than this instance can follow")

// CatchUp makes this instance current as of t or later. Concurrent callers share
// their questions.
func (l *Log) CatchUp(t monotime.Time) (err error) {
	for err == nil && l.Watermark() < t {
		if l.closed.Load() {
			return redisx.ErrClosed
		}
		l.MarkActive() // or the question would not renew a Strict lease
		err = l.question(false)
	}
	return err
}

// keepUp is CatchUp for the follower, which is no reader, and need not have its proof at once.
func (l *Log) keepUp(t monotime.Time) (err error) {
	for err == nil && monotime.Time(l.askedAt.Load()) < t {
		err = l.question(l.canAwaitHints())
	}
	return err
}

// canAwaitHints reports whether hints have been keeping this instance current.
func (l *Log) canAwaitHints() bool {
	if l.Strict || !l.Owner.IsSubscribed() || monotime.Now().Sub(monotime.Time(l.provedAt.Load())) >= l.interval()*3/2 {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.heard <= l.cursor.seq && !l.resubscribed
}

func (l *Log) question(awaitHints bool) error {
	_, err, _ := l.asking.Do("", func() (any, error) {
		defer l.unchecked.Store(false)
		return nil, l.reachHead(awaitHints)
	})
	if err != nil {
		l.Follower.SuspectRollback()
	}
	return err
}

func (l *Log) reachHead(awaitHints bool) error {
	// First, so that a fetch which took one server for several is never judged by an older answer.
	if err := l.Executor.ProbeTopology(); err != nil {
		return err
	}
	if l.BeforePoll != nil {
		if err := l.BeforePoll(); err != nil {
			return err
		}
	}
	for range maxQuestions {
		if done, err := l.ask(awaitHints); done || err != nil {
			return err
		}
	}
	return errOutrun
}

// ask sends one question, and reports whether its answer reached the head.
func (l *Log) ask(awaitHints bool) (done bool, err error) {
	var reader string
	var lease time.Duration
	wanted := l.wanted()
	if l.Strict && wanted {
		reader, lease = l.id, l.leaseTime()
	} else if l.Strict && l.leased() {
		reader = l.id
	}
	l.mu.Lock()
	epoch := l.epoch
	cursor := l.cursor
	witness := l.witnessLocked()
	owed := l.untoldLocked(l.owed)
	l.mu.Unlock()

	leases := l.leases.summary()
	op := redisx.Op{Call: &l.calls.ask, Args: []any{
		epoch, cursor.seq, witness, reader, lease.Milliseconds(), owed, awaitHints,
		leases.text, l.spellingToList(), wanted, l.OnCluster,
	}}
	need := l.Follower.Rules()
	if need != nil {
		for _, rule := range need.Rules {
			op.Args = append(op.Args, rule)
		}
	}
	sent := monotime.Now()
	l.Executor.Do(&op)
	if op.Err != nil {
		return false, op.Err
	}
	a, ok := parseAnswer(op.Reply)
	if !ok || !l.leases.learn(leases, a.leases) {
		return false, errBadReply
	}
	if wanted {
		l.listedAt.Store(int64(sent))
	}
	if lease > 0 {
		l.showPresence()
	}
	if a.needsTagLog(l.Tombstones) {
		if ok, err := l.readMarks(a.epoch); !ok {
			return false, err
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.epoch != epoch { // a Clear overtook the answer
		return false, nil
	}
	switch {
	case !a.follows:
		l.resetLocked(a.epoch, a.head)
	case !a.byHints && !l.replayLocked(a), l.forked:
		return false, nil
	}
	p := proof{a.head, sent, need, sent.Add(-a.age)}
	l.noteToldLocked(a)
	l.askedAt.Store(int64(sent))
	if a.byHints {
		l.awaited = cmp.Or(l.awaited, p)
		l.redeemLocked()
		return true, nil
	}
	l.awaited = proof{}
	l.Follower.Advance(p.need, p.followed)
	l.provedAt.Store(int64(sent))
	if !l.Strict || lease > 0 {
		l.asOf.Store(int64(sent))
	}
	if !a.follows || len(a.records) > 0 {
		l.acknowledge()
	}
	return true, nil
}

// witnessLocked names the records whose loss this instance must notice, as witness.lua takes them.
func (l *Log) witnessLocked() string {
	newest := l.newest
	if l.forked {
		newest.stamp = "-" // of no history
	}
	const format = "%d %d %s %d %d %s %d %d %s"
	return fmt.Sprintf(format, l.epoch, l.cursor.seq, cmp.Or(l.cursor.stamp, "-"), l.epoch, newest.seq, cmp.Or(newest.stamp, "-"),
		l.wrote.Epoch, l.wrote.Seq, l.wroteStamp)
}

// noteToldLocked also forgets what was told of records that a rollback has taken before they came
// here.
func (l *Log) noteToldLocked(a answer) {
	known := max(a.head.seq, l.newest.seq)
	l.heard, l.expected = min(l.heard, known), min(l.expected, known)
	l.told = max(a.told, min(l.told, l.heard))
}

// A proof is an answer without its records. It holds once hints have brought the cursor through its
// head.
type proof struct {
	head     point
	sent     monotime.Time // 0 if there is none
	need     *FollowerRules
	followed monotime.Time
}

func (l *Log) redeemLocked() {
	p := l.awaited
	if p.sent == 0 || !l.passed(p.head) {
		return
	}
	l.awaited = proof{}
	l.forgetUpToLocked(p.head.seq)
	l.Follower.Advance(p.need, p.followed)
	l.provedAt.Store(int64(p.sent))
	l.asOf.Store(int64(p.sent))
}

// replayLocked applies an answer's records, and reports whether they reach the head.
func (l *Log) replayLocked(a answer) bool {
	reached := a.head.seq
	for _, r := range a.records {
		l.applyLocked(r)
		reached = r.seq
	}
	l.forgetUpToLocked(min(reached, l.cursor.seq))
	return reached == a.head.seq
}

// readMarks adds the whole tag log to the marks. It reports false if the epoch ended meanwhile.
func (l *Log) readMarks(epoch int64) (ok bool, err error) {
	for index := int64(0); ; {
		op := redisx.Op{Call: &l.calls.marks, Args: []any{index}}
		l.Executor.Do(&op)
		if op.Err != nil {
			return false, op.Err
		}
		f, _ := op.Reply.([]any)
		if len(f) != 4 || f[0] != epoch {
			return false, nil
		}
		floor, _ := f[1].(int64)
		l.Tombstones.raiseFloor(Position{epoch, floor})
		records, ok := parseRecords(f[3])
		if !ok { // what they named is unknown: only a new epoch is safe
			return false, l.Append(Clear, nil).Send()
		}
		for _, r := range records {
			l.Tombstones.Add(r.ids, r.position())
		}
		if index, _ = f[2].(int64); index == 0 {
			return true, nil
		}
	}
}
