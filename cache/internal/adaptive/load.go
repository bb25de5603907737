package adaptive

// This file is how a cache reports its loads: Begin, perhaps Abandon, and then End.

import (
	"container/list"
	"iter"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// Work is the cache's side of one call of a loader. Its methods must not block.
type Work interface {
	// KeyID is equal for loads of the same key.
	KeyID() uint64
	// HasCallers reports whether any caller waits for the load.
	HasCallers() bool
	// Cancel cancels the loader's context.
	Cancel()
}

// A Load is one call of a loader, as a Limit sees it. The Limit's mutex guards its fields.
type Load struct {
	work    Work
	began   monotime.Time
	waited  time.Duration // waited is how long the load was queued for its permit.
	element *list.Element // element is nil unless the load is running.

	// At most one of these is set, to whichever was in charge when the load began. Other states of
	// the Limit ignore the load, since its time says nothing about them.
	detector   *detector
	engagement *engagement

	abandoned bool // abandoned means that the detector has counted the load as late.
	nearLimit bool // nearLimit means that about half of the limit or more was in use when it began.
}

// Begin records that a loader is being called, after a wait for its permit. load must be new.
func (l *Limit) Begin(load *Load, work Work, waited time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := monotime.Now()
	*load = Load{work: work, began: now, waited: waited, engagement: l.engagement}
	load.element = l.running.PushBack(load)

	if e := l.engagement; e != nil {
		load.nearLimit = float64(l.running.Len()+e.resting+1) >= e.limit/2
		return
	}
	load.detector = l.detector
	l.detector.began(now, l.running.Len())
}

// Abandon records that a caller has given up on a running load, which is late if no other remains.
func (l *Limit) Abandon(load *Load) {
	if load.work.HasCallers() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if load.element == nil || load.abandoned || !l.isWatchingLocked(load) {
		return
	}
	now := monotime.Now()
	l.detector.abandon(now, load)
	if l.detector.severalLate() && l.cooldown.cancels(now, load.work.KeyID()) {
		load.work.Cancel()
	}
	l.checkLocked(now)
}

// An Outcome says how a load has ended.
type Outcome int

// These are the outcomes of a load. One that has failed for another reason than time counts as
// Done.
const (
	Done       Outcome = iota
	Background         // Background is Done for a load that never had a caller, such as a refresh.
	TooLate            // The load has ended after its callers' deadlines.
	TimedOut           // The load has failed at LoadTimeout, or at a timeout of the loader's own.
)

// End records that the loader has returned. It must be called before the load's permit is released,
// because the next load may not be due yet.
func (l *Limit) End(load *Load, outcome Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := monotime.Now()
	l.running.Remove(load.element)
	load.element = nil
	late := outcome == TooLate || outcome == TimedOut

	switch e := l.engagement; {
	case e != nil && load.engagement == e:
		if rest := e.observe(now, load, late); rest > 0 {
			l.restLocked(rest)
		}
		l.throttleLocked(now)
	case l.isWatchingLocked(load):
		if late && !load.abandoned {
			l.detector.abandon(now, load)
		}
		if !load.abandoned {
			l.cooldown.lastOnTime = now
		}
		l.detector.ended(now, load, outcome, l.oldestLocked(now))
		l.checkLocked(now)
	}
}

func (l *Limit) isWatchingLocked(load *Load) bool {
	return l.engagement == nil && load.detector == l.detector
}

// loadsLocked yields the running loads, oldest first.
func (l *Limit) loadsLocked() iter.Seq[*Load] {
	return func(yield func(*Load) bool) {
		for e := l.running.Front(); e != nil && yield(e.Value.(*Load)); e = e.Next() {
		}
	}
}

// oldestLocked returns how long the oldest load has been running, or 0 if none is.
func (l *Limit) oldestLocked(now monotime.Time) time.Duration {
	for load := range l.loadsLocked() {
		return now.Sub(load.began)
	}
	return 0
}
