package limiter

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	risesToOverload = 5
	riseInterval    = 100 * time.Millisecond // A burst is thus one rise, however large it is.
	longWait        = 500 * time.Millisecond
	recoverAfter    = time.Second
	dropsForgiven   = 0.1 // Each granted permit cancels this many drops: some callers always leave.
	maxDroppedKeys  = 4096
)

// An overloadDetector tells an overload from a burst by watching the backlog. A burst makes a
// backlog that drains, and a fixed pool of workers makes one that stays level. Only an overload
// makes one that rises again and again. The Limiter resets the detector when a permit falls idle.
type overloadDetector struct {
	// drops counts the loads that were shed or abandoned, which are backlog that the queue does not
	// show. A key counts once, however often its callers retry.
	drops       float64
	droppedKeys map[uint64]bool
	lastDrop    monotime.Time

	rises    int
	peak     float64       // peak is the backlog at the last rise.
	lastRise monotime.Time // lastRise is when the read that caused the last rise began.

	overloadedSince monotime.Time // overloadedSince is 0 unless there is an overload.
}

func (d *overloadDetector) reset() { *d = overloadDetector{} }

// isReset reports whether no request has been queued since the last reset.
func (d *overloadDetector) isReset() bool { return d.rises == 0 }

// arrived records a newly queued request. The backlog has risen if it has grown by the number of
// running loads. A rise is dated by when the read began, because a slow Redis, or other instances'
// load locks, can let one burst into the queue a little at a time.
func (d *overloadDetector) arrived(now, readBegan monotime.Time, queued, running int, longestWait time.Duration) {
	backlog := float64(queued) + d.drops
	risen := backlog >= d.peak+float64(running) && readBegan.Sub(d.lastRise) >= riseInterval
	if d.isReset() || risen {
		d.peak = backlog
		d.lastRise = readBegan
		d.rises++
	}

	keepsRising := d.rises >= risesToOverload && backlog >= d.peak
	hurtsCallers := longestWait >= longWait || d.drops > float64(running)
	if d.overloadedSince == 0 && keepsRising && hurtsCallers {
		d.overloadedSince = now
	}
}

func (d *overloadDetector) granted() { d.drops = max(d.drops-dropsForgiven, 0) }

func (d *overloadDetector) dropped(keyID uint64, now monotime.Time) {
	d.lastDrop = now
	if d.droppedKeys[keyID] {
		return
	}
	if d.droppedKeys == nil || len(d.droppedKeys) == maxDroppedKeys {
		d.droppedKeys = make(map[uint64]bool)
	}
	d.drops++
	d.droppedKeys[keyID] = true
}

// check reports whether there is an overload. It first ends an overload in which nothing has been
// dropped for recoverAfter plus the time of one load.
func (d *overloadDetector) check(now monotime.Time, latency *latencyEstimate) bool {
	if d.overloadedSince == 0 {
		return false
	}
	if now.Sub(max(d.overloadedSince, d.lastDrop)) > recoverAfter+latency.typical() {
		d.reset()
		return false
	}
	return true
}
