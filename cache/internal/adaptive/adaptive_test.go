package adaptive_test

// These tests drive one Limit by hand, a load at a time.

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache/internal/adaptive"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/overload"
	. "github.com/corral/corral/internal/testenv/redistest"
)

const (
	ms     = time.Millisecond
	budget = time.Second
)

var signal = overload.Signal{Budget: budget}

// A rig is a Limit, with a Limiter and a Fleet that only record what the Limit tells them.
type rig struct {
	*adaptive.Limit
	log     LogBuffer
	permits atomic.Int32 // permits is -1 while the Limiter is not throttled.
	full    atomic.Bool
	sent    atomic.Int32
	alone   bool
	lastKey uint64
}

func (r *rig) Throttle(permits int, _ time.Duration) { r.permits.Store(int32(permits)) }
func (r *rig) Unthrottle()                           { r.permits.Store(-1) }
func (r *rig) Overloaded() bool                      { return false }
func (r *rig) Connected() bool                       { return !r.alone }
func (r *rig) Send(overload.Signal)                  { r.sent.Add(1) }
func (r *rig) HoldingUp() bool                       { return r.full.Load() }

func withRig(t *testing.T, ceiling int, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r, tasks := new(rig), syncx.NewGroup()
		r.Unthrottle()
		r.Limit = adaptive.New(adaptive.Config{Ceiling: ceiling, Limiter: r, Fleet: r, Tasks: tasks, Logger: r.log.Logger()})
		defer tasks.Wait()
		defer tasks.Stop(errors.New("the test has ended"))
		test(t, r)
	})
}

type manualLoad struct {
	adaptive.Load
	key             uint64
	left, cancelled atomic.Bool
}

func (m *manualLoad) KeyID() uint64    { return m.key }
func (m *manualLoad) HasCallers() bool { return !m.left.Load() }
func (m *manualLoad) Cancel()          { m.cancelled.Store(true) }

func (r *rig) begin() *manualLoad {
	r.lastKey++
	return r.beginKey(r.lastKey)
}

func (r *rig) beginKey(key uint64) *manualLoad {
	load := &manualLoad{key: key}
	r.Begin(&load.Load, load, 0)
	return load
}

// onTime runs one quick load.
func (r *rig) onTime() {
	load := r.begin()
	time.Sleep(10 * ms)
	r.End(&load.Load, adaptive.Done)
}

// outlast lets a load outlast its caller, and reports whether it was cancelled at that moment.
func (r *rig) outlast(load *manualLoad) (cancelled bool) {
	time.Sleep(budget)
	load.left.Store(true)
	r.Abandon(&load.Load)
	r.End(&load.Load, adaptive.TooLate)
	return load.cancelled.Load()
}

// engage makes the Limit follow a signal, and returns the load that was running then.
func (r *rig) engage() *manualLoad {
	load := r.begin()
	time.Sleep(budget / 2)
	r.ReceiveOwn(signal)
	r.End(&load.Load, adaptive.Done)
	return load
}

func (r *rig) engaged() bool {
	synctest.Wait()
	return r.Current() > 0
}

func TestASignalEngagesOnlyAnInstanceWithSlowLoads(t *testing.T) {
	withRig(t, maxLoads, func(t *testing.T, r *rig) {
		r.onTime()
		r.ReceiveOwn(signal)
		Equal(t, "engaged with quick loads", r.engaged(), false)

		running := r.engage()
		Equal(t, "engaged with a slow load", r.engaged(), true)
		Equal(t, "that load is cancelled", running.cancelled.Load(), true)
		Equal(t, "permits", r.permits.Load(), 1)
		Equal(t, "signals sent in reply", r.sent.Load(), 0)
	})
}

func TestAnotherCachesSignalDoesNotEngage(t *testing.T) {
	withRig(t, maxLoads, func(t *testing.T, r *rig) {
		r.begin()
		time.Sleep(budget)
		r.ReceiveOther(signal)
		r.ReceiveOther(overload.Signal{Budget: budget, Starved: true})
		Equal(t, "engaged", r.engaged(), false)
	})
}

func TestTheLimitLastsWhileAnyInstanceNeedsIt(t *testing.T) {
	withRig(t, maxLoads, func(t *testing.T, r *rig) {
		r.engage()
		r.full.Store(true)
		time.Sleep(time.Minute + time.Second)
		Equal(t, "engaged while reads wait", r.engaged(), true)
		Equal(t, "signals, one every 2 s", r.sent.Load(), 30)

		r.full.Store(false)
		for range 10 {
			r.ReceiveOwn(signal)
			time.Sleep(4 * time.Second)
		}
		Equal(t, "engaged while signals come", r.engaged(), true)
		Equal(t, "signals, with one for the last waits", r.sent.Load(), 31)

		time.Sleep(time.Second + 100*ms)
		Equal(t, "engaged 5 s after the last", r.engaged(), false)
		Equal(t, "permits", r.permits.Load(), -1)
		Equal(t, "lines on engaging", r.log.Count("now limits them"), 1)
		Equal(t, "lines on lifting", r.log.Count("the overload has ended"), 1)
	})
}

func TestTheLimitStaysWithinTheCeiling(t *testing.T) {
	withRig(t, 2, func(t *testing.T, r *rig) {
		r.engage()
		for range 100 {
			r.onTime()
		}
		Equal(t, "limit", r.Current(), 2)
	})
	withRig(t, -1, func(t *testing.T, r *rig) {
		r.engage()
		Equal(t, "engaged with no ceiling", r.engaged(), false)
	})
}

func TestALimitBelowOneRestsItsPermit(t *testing.T) {
	withRig(t, maxLoads, func(t *testing.T, r *rig) {
		r.engage()
		r.full.Store(true)
		r.outlast(r.begin())
		Equal(t, "permits after a load", r.permits.Load(), 0)
		time.Sleep(3 * time.Second)
		synctest.Wait()
		Equal(t, "permits after the longest rest", r.permits.Load(), 1)
	})
}

func TestAnEngagedLimitCancelsOnlyOverdueLoadsWithNoCaller(t *testing.T) {
	withRig(t, maxLoads, func(t *testing.T, r *rig) {
		r.engage()
		awaited, abandoned := r.begin(), r.begin()
		abandoned.left.Store(true)
		time.Sleep(budget - ms)
		Equal(t, "cancelled within the budget", abandoned.cancelled.Load(), false)
		time.Sleep(budget)
		Equal(t, "cancelled after it", abandoned.cancelled.Load(), true)
		Equal(t, "cancelled with a caller", awaited.cancelled.Load(), false)
	})
}

func TestALimitThatDoesNotHelpIsLifted(t *testing.T) {
	withRig(t, maxLoads, func(t *testing.T, r *rig) {
		r.engage()
		r.full.Store(true)
		for range 26 {
			r.outlast(r.begin())
			r.ReceiveOwn(signal)
		}
		time.Sleep(200 * ms)
		Equal(t, "engaged", r.engaged(), false)
		Equal(t, "lines on giving up", r.log.Count("too slow for their callers"), 1)

		r.engage()
		Equal(t, "engaged by the next signal", r.engaged(), false)
		time.Sleep(time.Minute)
		r.engage()
		Equal(t, "engaged by a signal a minute later", r.engaged(), true)
	})
}

func TestTheCooldown(t *testing.T) {
	// Every other load is late, which is too few for the Limit to engage again.
	oftenLate := func(r *rig) {
		for range 3 {
			r.onTime()
			r.outlast(r.begin())
		}
		r.onTime()
	}
	afterAnOverload := func(name string, test func(*testing.T, *rig)) {
		t.Run(name, func(t *testing.T) {
			withRig(t, maxLoads, func(t *testing.T, r *rig) {
				r.engage()
				time.Sleep(6 * time.Second)
				test(t, r)
			})
		})
	}

	afterAnOverload("spares a rare late load", func(t *testing.T, r *rig) {
		Equal(t, "cancelled", r.outlast(r.begin()), false)
	})
	afterAnOverload("cancels a key's first load only", func(t *testing.T, r *rig) {
		oftenLate(r)
		Equal(t, "the first is cancelled", r.outlast(r.beginKey(1000)), true)
		r.onTime()
		Equal(t, "the second is cancelled", r.outlast(r.beginKey(1000)), false)
		Equal(t, "engaged", r.engaged(), false)
	})
	afterAnOverload("spares loads while none is on time", func(t *testing.T, r *rig) {
		oftenLate(r)
		time.Sleep(5 * time.Second)
		Equal(t, "cancelled", r.outlast(r.begin()), false)
	})
	afterAnOverload("ends after a calm minute", func(t *testing.T, r *rig) {
		time.Sleep(time.Minute)
		oftenLate(r)
		Equal(t, "cancelled", r.outlast(r.begin()), false)
	})
	afterAnOverload("engages again if most loads are late", func(t *testing.T, r *rig) {
		for range 5 {
			r.outlast(r.begin())
		}
		Equal(t, "engaged", r.engaged(), true)
		Equal(t, "signals", r.sent.Load(), 1)
	})
}

func TestAnotherCacheThatCopesOnlyDelaysGivingUp(t *testing.T) {
	withRig(t, maxLoads, func(t *testing.T, r *rig) {
		r.engage()
		r.full.Store(true)
		failFor := func(loads int) {
			for range loads {
				r.ReceiveOther(signal)
				r.outlast(r.begin())
			}
		}
		failFor(60)
		Equal(t, "engaged after a minute", r.engaged(), true)
		failFor(45)
		Equal(t, "lines on giving up", r.log.Count("too slow for their callers"), 1)
	})
}

func TestTheLimitLiftsIfCallersOutwaitTheBudget(t *testing.T) {
	withRig(t, maxLoads, func(t *testing.T, r *rig) {
		r.engage()
		r.full.Store(true)
		for range 5 {
			load := r.begin()
			time.Sleep(2 * budget)
			r.End(&load.Load, adaptive.Done)
		}
		Equal(t, "engaged", r.engaged(), false)
	})
}

func TestShortBurstsDoNotKeepTheLimitEngaged(t *testing.T) {
	withRig(t, maxLoads, func(t *testing.T, r *rig) {
		r.engage()
		for range 3 {
			time.Sleep(2*time.Second - 250*ms)
			r.full.Store(true)
			time.Sleep(250 * ms)
			r.full.Store(false)
		}
		Equal(t, "engaged", r.engaged(), false)
	})
}

func TestALoadThatHangsDoesNotUseUpTheLimit(t *testing.T) {
	withRig(t, maxLoads, func(t *testing.T, r *rig) {
		r.engage()
		r.begin()
		time.Sleep(3*budget + 100*ms)
		synctest.Wait()
		Equal(t, "permits", r.permits.Load(), 2)
	})
}

func TestALoneInstanceActsOnlyOnARecentSign(t *testing.T) {
	for pause, want := range map[time.Duration]bool{2 * time.Second: true, time.Hour: false} {
		withRig(t, maxLoads, func(t *testing.T, r *rig) {
			r.alone = true
			for range 22 {
				load := r.begin()
				time.Sleep(100 * ms)
				r.End(&load.Load, adaptive.TimedOut)
			}
			Equal(t, "engaged at once", r.engaged(), false)
			time.Sleep(pause)
			r.onTime()
			Equal(t, "engaged after "+pause.String(), r.engaged(), want)
		})
	}
}
