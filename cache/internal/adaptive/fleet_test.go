package adaptive_test

// These tests play the cases of package traffic against a fleet of Limits and Limiters, with no
// cache around them. test/overload plays some of them through the public API. This command
// prints the figures of docs/overload.md, one line for each run:
//
//	go test ./cache/internal/adaptive -v -run 'Capacity|Healthy' -seeds 10

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache/internal/adaptive"
	"github.com/corral/corral/cache/internal/limiter"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/overload"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/internal/testenv/traffic"
)

var seeds = flag.Uint64("seeds", 1, "how many seeds to play for each case; those after the first are only reported")

// These are the defaults of a cache.
const (
	maxLoads    = 128
	loadTimeout = 30 * time.Second
)

// A fleet has a member for each cache of each instance.
type fleet struct {
	members   []*member
	caches    int
	connected bool
	tasks     *syncx.Group
	log       LogBuffer
	signals   atomic.Int32
}

type member struct {
	*fleet
	instance, cache int
	limiter         *limiter.Limiter
	limit           *adaptive.Limit
}

func newFleet(t *testing.T, instances, caches int, connected bool) *fleet {
	f := &fleet{caches: caches, connected: connected, tasks: syncx.NewGroup()}
	t.Cleanup(func() {
		f.tasks.Stop(errors.New("the test has ended"))
		f.tasks.Wait()
	})
	for i := range instances * caches {
		m := &member{fleet: f, instance: i / caches, cache: i % caches, limiter: limiter.New(maxLoads)}
		m.limit = adaptive.New(adaptive.Config{Ceiling: maxLoads, Limiter: m.limiter, Fleet: m, Tasks: f.tasks, Logger: f.log.Logger()})
		f.members = append(f.members, m)
	}
	return f
}

func (m *member) Connected() bool { return m.connected }

// Send gives each receiver a delay of its own, so that the order of events depends on the seed
// alone.
func (m *member) Send(signal overload.Signal) {
	m.signals.Add(1)
	for i, to := range m.members {
		if !m.connected && to.instance != m.instance {
			continue
		}
		receive := to.limit.ReceiveOther
		if to.cache == m.cache {
			receive = to.limit.ReceiveOwn
		}
		time.AfterFunc(time.Millisecond+time.Duration(i)*time.Microsecond, func() { receive(signal) })
	}
}

// A work is a load with one caller.
type work struct {
	key    int
	caller context.Context
	cancel context.CancelFunc
}

func (w work) KeyID() uint64    { return uint64(w.key) }
func (w work) HasCallers() bool { return w.caller.Err() == nil }
func (w work) Cancel()          { w.cancel() }

// read does what a cache does with a miss. Unlike a cache's caller, it stays until the load ends.
func (f *fleet) read(caller context.Context, miss traffic.Miss) error {
	m := f.members[miss.Instance*f.caches+miss.Cache]
	request := &limiter.Request{Limiter: m.limiter, KeyID: uint64(miss.Key), Began: monotime.Now()}
	if deadline, ok := caller.Deadline(); ok {
		request.AddCaller(request.Began.Add(time.Until(deadline)))
	} else {
		request.AddCaller(monotime.Forever)
	}
	defer context.AfterFunc(caller, request.CallerLeft)()
	if !request.TryAcquire() {
		if _, err := request.Wait(f.tasks.Ctx, loadTimeout, func() bool { return caller.Err() == nil }); err != nil {
			return err
		}
	}
	defer request.Release()

	ctx, cancel := context.WithTimeout(f.tasks.Ctx, loadTimeout-request.Waited)
	defer cancel()
	load, began := new(adaptive.Load), time.Now()
	m.limit.Begin(load, work{miss.Key, caller, cancel}, request.Waited)
	defer context.AfterFunc(caller, func() { m.limit.Abandon(load) })()
	err := miss.Load(ctx)

	outcome := adaptive.Done
	if errors.Is(err, context.DeadlineExceeded) {
		outcome = adaptive.TimedOut
	}
	m.limit.End(load, outcome)
	if err == nil {
		m.limiter.Observe(time.Since(began))
	}
	return errors.Join(err, caller.Err())
}

// eachFleet runs test in virtual time, with each size of fleet, with signals and without.
func eachFleet(t *testing.T, c traffic.Case, test func(t *testing.T, f *fleet, result traffic.Result)) {
	for _, instances := range []int{1, 4, 16} {
		for _, connected := range []bool{true, false} {
			// The race detector makes a run many times slower, so a few runs stand for all there.
			isSample := c.Phases[0].Rate < 500 && (instances == 16 && connected || instances == 4 && !connected)
			if UnderRaceDetector() && !isSample {
				continue
			}
			for seed := range *seeds {
				t.Run(fmt.Sprintf("%s/%d instances/signals %t/seed %d", c.Name, instances, connected, seed), func(t *testing.T) {
					t.Parallel()
					synctest.Test(t, func(t *testing.T) {
						f := newFleet(t, instances, c.Caches(), connected)
						result := c.Run(instances, seed, f.read)
						t.Log(result)
						if seed == 0 {
							test(t, f, result)
						}
					})
				})
			}
		}
	}
}

// wantUseful checks a case's target. One of 16 instances without signals sees too few loads to meet
// it in every case, as docs/overload.md reports, so in those it is only kept from collapse.
func wantUseful(c traffic.Case) func(*testing.T, *fleet, traffic.Result) {
	shortfalls := []string{"1.2x in random order", "five times slower", "loaders time out late in random order"}
	return func(t *testing.T, f *fleet, result traffic.Result) {
		target := c.Target
		isShort := c.Pool == 2 || slices.Contains(shortfalls, c.Name)
		if isShort && !f.connected && len(f.members) == 16*f.caches {
			target = 0.6
		}
		if result.Useful < target {
			t.Errorf("the target is %.0f%%", 100*target)
		}
	}
}

func TestTheCapacityReachesCallers(t *testing.T) {
	for _, c := range traffic.Overloads() {
		eachFleet(t, c, wantUseful(c))
	}
}

// Over minutes, chance gives some instances more than their share and others less. The former then
// lift their limits, and the latter give up on theirs.
func TestALongOverloadDoesNotUndoTheLimit(t *testing.T) {
	c := traffic.Overload("pool of 2 at 3x in random order", 2, 3)
	c.Random = true
	c.Phases[0].Lasts = 2 * time.Minute
	c.Phases = slices.Repeat(c.Phases, 2)
	eachFleet(t, c, wantUseful(c))
}

func TestAHealthySourceIsLeftAlone(t *testing.T) {
	for _, c := range traffic.Healthy() {
		eachFleet(t, c, func(t *testing.T, f *fleet, result traffic.Result) {
			if result.Hindered > 0.01 || f.signals.Load() > 0 {
				t.Errorf("%d signals were sent, and the log has:\n%s", f.signals.Load(), f.log.String())
			}
		})
	}
}

func TestTheLimitLiftsAfterAnOverload(t *testing.T) {
	for _, c := range traffic.Recoveries() {
		eachFleet(t, c, func(t *testing.T, f *fleet, result traffic.Result) {
			engaged, lifted := f.log.Count("now limits them"), f.log.Count("is lifted")
			if result.Hindered > 0.01 || engaged == 0 || lifted != engaged {
				t.Errorf("the log has:\n%s", f.log.String())
			}
		})
	}
}
