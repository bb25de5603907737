package overload

// These tests check what users see of the limit: Stats, the log, cancelled loads, and round trips.

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/internal/testenv/traffic"
)

// overloadBriefly overloads a fleet for long enough that each of its instances engages.
func (f *fleet) overloadBriefly() {
	c := twiceTheCapacity()
	c.Phases[0].Lasts = traffic.Settling
	c.Run(len(f.caches), 0, f.getOrLoad)
}

func TestStatsAndTheLogShowTheLimit(t *testing.T) {
	onFourInstances(t, 1, options{}, func(t *testing.T, f *fleet) {
		first := f.caches[0][0]
		Equal(t, "the limit at first", first.Stats().LoadLimit, 0)

		f.overloadBriefly()
		stats := first.Stats()
		if stats.LoadLimit <= 0 || stats.LoadLimit > 10 || stats.Shed == 0 || stats.LoadErrors > 0 {
			t.Errorf("in the overload: %+v", stats)
		}
		Equal(t, "lines on engaging", f.log.Count("now limits them"), 4)
		Equal(t, "lines on lifting", f.log.Count("is lifted"), 0)

		time.Sleep(traffic.Settling)
		Equal(t, "the limit afterwards", first.Stats().LoadLimit, 0)
		Equal(t, "lines on engaging", f.log.Count("now limits them"), 4)
		Equal(t, "lines on lifting", f.log.Count("the overload has ended"), 4)
	})
}

func TestANegativeMaxLoadsTurnsTheLimitOff(t *testing.T) {
	inBubble(t, string(noRedis), func(t *testing.T) {
		f := startFleet(t, noRedis, 1, 1, options{MaxLoads: -1})
		f.overloadBriefly()
		Equal(t, "shed", f.caches[0][0].Stats().Shed, 0)
		Equal(t, "log", f.log.String(), "")
	})
}

// An instance that gets no traffic of its own can only learn of an overload through Redis.
func TestASignalReachesOtherInstances(t *testing.T) {
	inBubble(t, string(redisUp), func(t *testing.T) {
		f := startFleet(t, redisUp, 2, 1, options{})
		quiet := f.caches[1][0]
		done := Go(func() error {
			_, err := quiet.GetOrLoad(t.Context(), -1, func(ctx context.Context, _ int) (int, error) {
				<-ctx.Done()
				return 0, ctx.Err()
			})
			return err
		})
		f.caches = f.caches[:1]
		f.overloadBriefly()
		Equal(t, "the slow load is shed", errors.Is(<-done, cache.ErrOverloaded), true)
		Equal(t, "the quiet instance is engaged", quiet.Stats().LoadLimit > 0, true)
	})
}

// A loader may miss its cancellation, and return half a result with no error.
func TestTheValueOfACancelledLoadIsNotUsed(t *testing.T) {
	const half, whole = 1, 2
	for _, state := range redisStates {
		inBubble(t, string(state), func(t *testing.T) {
			f := startFleet(t, state, 1, 1, options{})
			c := f.caches[0][0]
			gate := make(chan struct{})
			loadHalf := func(ctx context.Context, _ int) (int, error) {
				<-ctx.Done()
				<-gate
				return half, nil
			}
			loadWhole := func(context.Context, int) (int, error) { return whole, nil }
			read := func(ctx context.Context, key int, load func(context.Context, int) (int, error)) <-chan error {
				return Go(func() error {
					v, err := c.GetOrLoad(ctx, key, load)
					if err == nil && v != whole {
						t.Errorf("key %d has the value of a cancelled load", key)
					}
					return err
				})
			}

			brief, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			awaited, abandoned := read(t.Context(), -1, loadHalf), read(brief, -2, loadHalf)
			f.overloadBriefly()
			Equal(t, "the caller that left", <-abandoned, context.DeadlineExceeded)
			time.Sleep(traffic.Settling)

			// This caller joins a load that was cancelled for lack of callers, so it loads again.
			latecomer := read(t.Context(), -2, loadWhole)
			synctest.Wait()
			close(gate)
			Must(t, <-latecomer)
			Equal(t, "the caller that waited is shed", errors.Is(<-awaited, cache.ErrOverloaded), true)
			Must(t, <-read(t.Context(), -1, loadWhole))
		})
	}
}

func TestWatchingCostsNoRoundTrip(t *testing.T) {
	roundTrips := func(name string, opts options) int32 {
		var calls atomic.Int32
		inBubble(t, name, func(t *testing.T) {
			f := startFleet(t, redisUp, 1, 1, opts)
			time.Sleep(time.Second)
			f.clients[0].AddHooks(cache.Hooks{OnRedis: func(time.Duration, error) { calls.Add(1) }})
			slow := traffic.Phase{Lasts: traffic.Settling, Rate: 10, Query: traffic.LogNormal(300*time.Millisecond, 1)}
			traffic.Case{Phases: []traffic.Phase{slow}}.Run(1, 0, f.getOrLoad)
		})
		return calls.Load()
	}
	without := roundTrips("with no limit", options{MaxLoads: -1})
	Equal(t, "any round trips", without > 0, true)
	Equal(t, "round trips", roundTrips("by default", options{}), without)
}

func TestARefreshThatHangsIsCancelled(t *testing.T) {
	inBubble(t, string(noRedis), func(t *testing.T) {
		f := startFleet(t, noRedis, 1, 1, options{TTL: time.Second, StaleWhileRevalidate: time.Hour})
		c := f.caches[0][0]
		Must(t, c.Set(t.Context(), -1, 0))
		f.overloadBriefly()

		lasted := make(chan time.Duration, 1)
		_, err := c.GetOrLoad(t.Context(), -1, func(ctx context.Context, _ int) (int, error) {
			began := time.Now()
			<-ctx.Done()
			lasted <- time.Since(began)
			return 0, ctx.Err()
		})
		Must(t, err)
		Equal(t, "it lasted less than 2 s", <-lasted < 2*time.Second, true)
	})
}

func TestAClosedCacheHasNoLimit(t *testing.T) {
	inBubble(t, string(noRedis), func(t *testing.T) {
		f := startFleet(t, noRedis, 1, 1, options{})
		f.overloadBriefly()
		c := f.caches[0][0]
		Equal(t, "limited", c.Stats().LoadLimit > 0, true)
		Must(t, c.Close())
		Equal(t, "limit", c.Stats().LoadLimit, 0)
	})
}
