package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/chans"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
)

const (
	questionsPerMaxLag = 4
	maxInterval        = 2 * time.Second // so that an outage is noticed whatever MaxLag is
	retryInterval      = 250 * time.Millisecond
	maxQuestions       = 64 // in one attempt to reach the head
)

var errOutrun = errors.New("the ledger changes faster than this instance can follow")

// nudge has the next question asked now.
func (l *Ledger) nudge() { chans.TrySend(l.nudged) }

func (l *Ledger) keepAsking(ctx context.Context) {
	defer close(l.stopped)
	interval := min(l.MaxLag/questionsPerMaxLag, maxInterval)
	beat := time.NewTimer(interval)
	defer beat.Stop()
	for ctx.Err() == nil {
		if err := l.CatchUp(mono.Now()); err != nil {
			l.Owner.Failed(err)
			if link.IsPassing(err) { // a refusal is not worth asking again sooner
				beat.Reset(min(interval, retryInterval))
			}
		}
		select {
		case <-ctx.Done():
		case <-l.nudged:
		case <-beat.C:
			beat.Reset(interval)
			l.checkHints()
		}
	}
}

// Subscribed makes up for the hints that were missed before a subscription began.
func (l *Ledger) Subscribed() {
	l.mu.Lock()
	l.resubscribed = true
	l.mu.Unlock()
	l.nudge()
}

// checkHints notices a subscription that is connected yet deaf, as one is that
// a failover left on the old primary.
func (l *Ledger) checkHints() {
	l.mu.Lock()
	if l.resubscribed {
		l.heard, l.resubscribed = l.newest.seq, false
	}
	missing := l.heard < l.expected
	l.heard, l.expected = max(l.heard, l.expected), l.newest.seq
	l.mu.Unlock()
	if missing {
		l.Owner.HintsMissing()
	}
}

// CatchUp makes this instance current as of t or later. Concurrent callers share
// their questions.
func (l *Ledger) CatchUp(t mono.Time) error {
	for l.AsOf() < t {
		_, err, _ := l.asking.Do("", func() (any, error) { return nil, l.reachHead() })
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Ledger) reachHead() error {
	// First, so that a fetch which took one server for several is never judged by an older answer.
	if err := l.Link.Survey(); err != nil {
		return err
	}
	for range maxQuestions {
		if done, err := l.ask(); done || err != nil {
			return err
		}
	}
	return errOutrun
}

// An answer is the reply of ask.lua.
type answer struct {
	epoch   int64
	head    point
	follows bool // records continue from the cursor
	records []record
}

func parseAnswer(reply any) (a answer, ok bool) {
	f, _ := reply.([]any)
	if len(f) < 3 {
		return a, false
	}
	a.epoch, _ = f[0].(int64)
	a.head.seq, _ = f[1].(int64)
	a.head.stamp, _ = f[2].(string)
	if len(f) > 3 {
		a.records, a.follows = parseRecords(f[3]) // a damaged log is a gap
	}
	return a, a.epoch > 0
}

func parseRecords(reply any) ([]record, bool) {
	texts, _ := reply.([]any)
	records := make([]record, len(texts))
	for i, text := range texts {
		var ok bool
		if records[i], ok = parseRecord(text); !ok {
			return nil, false
		}
	}
	return records, true
}

// ask sends one question, and reports whether its answer reached the head.
func (l *Ledger) ask() (done bool, err error) {
	var reader string
	if l.Strict {
		reader = l.id
	}
	l.mu.Lock()
	epoch, cursor, newest := l.epoch, l.cursor, l.newest
	l.mu.Unlock()

	// The lease outlasts this instance's use of it even if the clocks' rates differ a little.
	lease := l.MaxLag + l.MaxLag/100 + 2*time.Millisecond
	op := link.Op{Call: &l.calls.ask, Args: []any{
		epoch, cursor.seq, newest.seq, newest.stamp, cursor.stamp, reader, lease.Milliseconds(),
	}}
	sent := mono.Now()
	if l.Link.Do(&op); op.Err != nil {
		return false, op.Err
	}
	a, ok := parseAnswer(op.Reply)
	if !ok {
		return false, errBadReply
	}
	if !a.follows && l.Marks != nil {
		if ok, err := l.readMarks(a.epoch); !ok {
			return false, err
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.epoch != epoch { // a Clear overtook the answer
		return false, nil
	}
	if !a.follows {
		l.resetLocked(a.epoch, a.head)
	} else if !l.replayLocked(a) {
		return false, nil
	}
	l.asOf.Store(int64(sent))
	if l.Strict && (!a.follows || len(a.records) > 0) {
		l.nudge() // the next question acknowledges them
	}
	return true, nil
}

// replayLocked applies an answer's records, and reports whether they reach the head.
func (l *Ledger) replayLocked(a answer) bool {
	reached := a.head.seq
	for _, r := range a.records {
		l.applyLocked(r)
		reached = r.seq
	}
	l.forgetUpToLocked(min(reached, l.cursor.seq))
	return reached == a.head.seq
}

// readMarks adds the whole tag log to the marks. It reports false if the epoch ended meanwhile.
func (l *Ledger) readMarks(epoch int64) (ok bool, err error) {
	for index := int64(0); ; {
		op := link.Op{Call: &l.calls.marks, Args: []any{index}}
		if l.Link.Do(&op); op.Err != nil {
			return false, op.Err
		}
		f, _ := op.Reply.([]any)
		if len(f) != 4 || f[0] != epoch {
			return false, nil
		}
		floor, _ := f[1].(int64)
		l.Marks.raiseFloor(Position{epoch, floor})
		records, ok := parseRecords(f[3])
		if !ok { // what they named is unknown: only a new epoch is safe
			return false, l.Append(Clear, nil).Send()
		}
		for _, r := range records {
			l.Marks.Add(r.ids, r.position())
		}
		if index, _ = f[2].(int64); index == 0 {
			return true, nil
		}
	}
}
