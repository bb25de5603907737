package invalidation

import (
	"slices"
	"sync"
	"time"
)

// turnsPerRound is how many resting Ledgers ask a question in each maxInterval.
const turnsPerRound = 8

// A IdlePoller has the resting Ledgers of one Client take turns at a question. So an idle Client
// still notices an outage, a deaf subscription and a rollback, at a cost that does not grow with
// its caches. The zero value is ready to use. It stops by itself once its Ledgers have closed.
type IdlePoller struct {
	mu      sync.Mutex
	waiting []*Log // the longest first
	timer   *time.Timer
}

func (r *IdlePoller) add(l *Log) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.waiting, l) {
		r.waiting = append(r.waiting, l)
	}
	if r.timer == nil {
		r.timer = time.AfterFunc(maxInterval, r.round)
	}
}

func (r *IdlePoller) remove(l *Log) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = slices.DeleteFunc(r.waiting, func(other *Log) bool { return other == l })
}

func (r *IdlePoller) round() {
	r.mu.Lock()
	n := min(len(r.waiting), turnsPerRound)
	turns := r.waiting[:n:n]
	r.waiting = r.waiting[n:]
	if len(r.waiting) > 0 {
		r.timer.Reset(maxInterval)
	} else {
		r.timer = nil
	}
	r.mu.Unlock()
	for _, l := range turns {
		if !l.wanted() { // else its own beat does both
			l.checkHints()
			l.nudge()
		}
	}
}
