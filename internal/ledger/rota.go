package ledger

import (
	"slices"
	"sync"
	"time"
)

// turnsPerRound is how many resting Ledgers ask a question in each maxInterval.
const turnsPerRound = 8

// A Rota has the resting Ledgers of one Client take turns at a question. So an idle Client still
// notices an outage, a deaf subscription and a rollback, at a cost that does not grow with its
// caches. The zero value is ready to use. It stops by itself once its Ledgers have closed.
type Rota struct {
	mu      sync.Mutex
	waiting []*Ledger // the longest first
	timer   *time.Timer
}

func (r *Rota) add(l *Ledger) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.waiting, l) {
		r.waiting = append(r.waiting, l)
	}
	if r.timer == nil {
		r.timer = time.AfterFunc(maxInterval, r.round)
	}
}

func (r *Rota) remove(l *Ledger) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = slices.DeleteFunc(r.waiting, func(other *Ledger) bool { return other == l })
}

func (r *Rota) round() {
	r.mu.Lock()
	n := min(len(r.waiting), turnsPerRound)
	turns := r.waiting[:n:n]
	if r.waiting = r.waiting[n:]; len(r.waiting) > 0 {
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
