package redisx

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	looksPerTimeout  = 16
	checksPerTimeout = 8 // of a node that is silent beside a large transfer
)

// A watch looks at a lane's calls while there are any, under the lane's mutex. It gives up on
// those whose patience is spent, and by its own lateness tells that this process was paused.
type watch struct {
	watched  []*patience
	timer    *time.Timer
	lookAt   monotime.Time // 0 while the timer is off
	checking bool          // a probe is out on behalf of a large transfer
}

func (ln *lane) lookInterval() time.Duration {
	return max(ln.link.opts.Timeout/looksPerTimeout, time.Millisecond)
}

// startWatching begins p, for a call that carries bytes of values, there and back.
func (ln *lane) startWatching(p *patience, bytes int) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	p.begin(ln, bytes)
	ln.watched = append(ln.watched, p)
	if ln.lookAt == 0 || ln.lookAt > p.deadline {
		ln.lookAfterLocked(p.began, min(ln.lookInterval(), p.deadline.Sub(p.began)))
	}
}

// stopWatchingLocked ends p, unless it is spent already.
func (ln *lane) stopWatchingLocked(p *patience) {
	if i := slices.Index(ln.watched, p); i >= 0 {
		ln.watched = slices.Delete(ln.watched, i, i+1)
		close(p.spent)
	}
}

func (ln *lane) lookAfterLocked(now monotime.Time, d time.Duration) {
	ln.lookAt = now.Add(d)
	if ln.timer == nil {
		ln.timer = time.AfterFunc(d, ln.look)
	} else {
		ln.timer.Reset(d)
	}
}

func (ln *lane) look() {
	var abandoned []*exchange
	ln.mu.Lock()
	now := monotime.Now()
	ln.noticePauseLocked(now)
	next := now.Add(ln.lookInterval())
	for _, p := range slices.Clone(ln.watched) {
		if end := p.end(); end > now {
			next = min(next, end)
			ln.checkNodeLocked(p, now)
			continue
		}
		ln.stopWatchingLocked(p)
		if p.owner != nil && !p.owner.here {
			abandoned = append(abandoned, p.owner)
		}
	}
	ln.lookAt = 0
	if len(ln.watched) > 0 {
		ln.lookAfterLocked(now, next.Sub(now))
	}
	ln.mu.Unlock()
	for _, x := range abandoned {
		ln.settle(x, true) // go-redis may take longer to let go
	}
}

// noticePause is for a goroutine that may have run before the timer, after a pause.
func (ln *lane) noticePause() {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.noticePauseLocked(monotime.Now())
}

func (ln *lane) noticePauseLocked(now monotime.Time) {
	if ln.lookAt == 0 || now.Sub(ln.lookAt) < ln.lookInterval() {
		return
	}
	for _, p := range ln.watched {
		p.lose(now.Sub(ln.lookAt), now)
	}
	ln.lookAt = now
}

// checkNodeLocked gets a sign of life for p, if it may be a large transfer and no other call has
// brought one.
func (ln *lane) checkNodeLocked(p *patience, now monotime.Time) {
	heardAt := monotime.Time(ln.heardAt.Load())
	silent := now.Sub(max(p.began, heardAt)) >= ln.link.opts.Timeout/checksPerTimeout
	if needed := p.suspectsLarge(now, ln.answeredAt) || p.transfer > 0 && silent; !needed || ln.checking {
		return
	}
	ln.checking = ln.link.tasks.Go(func() {
		up := ln.probe(p.owner.key)
		ln.mu.Lock()
		defer ln.mu.Unlock()
		ln.checking = false
		if up {
			ln.answeredLocked(monotime.Now())
		}
	})
}
