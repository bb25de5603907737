package overload

// These tests overload caches that are used in other ways than by plain calls of GetOrLoad.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/internal/testenv/traffic"
)

// twiceTheCapacity offers 40 misses a second to a database that can serve 20.
func twiceTheCapacity() traffic.Case { return traffic.Overload("", 2, 2) }

// onFourInstances runs test with Redis, with Redis down, and with no Redis.
func onFourInstances(t *testing.T, names int, opts options, test func(*testing.T, *fleet)) {
	for _, state := range redisStates {
		if state == redisUp && names > 1 && UnderRaceDetector() {
			continue // The race detector makes the embedded Redis many times slower.
		}
		inBubble(t, string(state), func(t *testing.T) { test(t, startFleet(t, state, 4, names, opts)) })
	}
}

func TestBatches(t *testing.T) {
	onFourInstances(t, 1, options{}, func(t *testing.T, f *fleet) {
		c := twiceTheCapacity()
		wantUseful(t, c, c.Run(4, 0, func(ctx context.Context, m traffic.Miss) error {
			keys := []int{3 * m.Key, 3*m.Key + 1, 3*m.Key + 2}
			_, err := f.caches[m.Instance][0].GetOrLoadMany(ctx, keys, func(ctx context.Context, keys []int) (map[int]int, error) {
				return map[int]int{keys[0]: 1, keys[1]: 1, keys[2]: 1}, m.Load(ctx)
			})
			return err
		}))
	})
}

// Every read has a stale value to fall back on, so no caller sees an error or leaves empty-handed.
func TestStaleIfError(t *testing.T) {
	onFourInstances(t, 1, options{TTL: time.Second, StaleIfError: time.Hour, MaxLag: time.Hour}, func(t *testing.T, f *fleet) {
		const keys = 1400
		for _, caches := range f.caches {
			all := make([]int, keys)
			for key := range all {
				all[key] = key
			}
			_, err := caches[0].GetOrLoadMany(t.Context(), all, func(_ context.Context, keys []int) (map[int]int, error) {
				values := make(map[int]int)
				for _, key := range keys {
					values[key] = key
				}
				return values, nil
			})
			Must(t, err)
		}
		time.Sleep(2 * time.Second)

		c := twiceTheCapacity()
		wantUseful(t, c, c.Run(4, 0, func(ctx context.Context, m traffic.Miss) error {
			ctx, wasStale := cache.TrackStale(ctx)
			if err := f.getOrLoad(ctx, m); err != nil {
				t.Errorf("key %d: %v", m.Key, err)
			}
			if wasStale() {
				return errors.New("the value was stale")
			}
			return nil
		}))
	})
}

func TestLoadersOfOtherKinds(t *testing.T) {
	for name, wrap := range map[string]func(context.Context, *fleet, traffic.Miss) error{
		"ignores its context": func(ctx context.Context, _ *fleet, m traffic.Miss) error {
			return m.Load(context.WithoutCancel(ctx))
		},
		"has a timeout of its own": func(ctx context.Context, _ *fleet, m traffic.Miss) error {
			ctx, cancel := context.WithTimeout(ctx, 800*time.Millisecond)
			defer cancel()
			return m.Load(ctx)
		},
		"reads its own cache": func(ctx context.Context, f *fleet, m traffic.Miss) error {
			m.Key = -m.Key
			return f.getOrLoad(ctx, m)
		},
		"reads another cache": func(ctx context.Context, f *fleet, m traffic.Miss) error {
			m.Cache = 1
			return f.getOrLoad(ctx, m)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFourInstances(t, 2, options{}, func(t *testing.T, f *fleet) {
				// Some of these queries cannot be cancelled, so the pool's queue has longer to
				// drain.
				c := twiceTheCapacity()
				c.Phases = slices.Repeat(c.Phases, 2)
				c.Phases[0].Lasts = traffic.Settling
				if name == "reads another cache" && !f.signals {
					// Both caches limit the same queries, and without signals they disturb each
					// other.
					c.Target = 0.6
				}
				wantUseful(t, c, c.Run(4, 0, func(ctx context.Context, m traffic.Miss) error {
					outer := m
					outer.Load = func(ctx context.Context) error { return wrap(ctx, f, m) }
					return f.getOrLoad(ctx, outer)
				}))
			})
		})
	}
}

func TestACacheOfAnotherDatabaseIsLeftAlone(t *testing.T) {
	onFourInstances(t, 2, options{}, func(t *testing.T, f *fleet) {
		overloaded := twiceTheCapacity()
		// The first phase is not measured, because its reads wait to find out that Redis is down.
		varied := traffic.LogNormal(200*time.Millisecond, 1.5)
		healthy := traffic.Case{Phases: []traffic.Phase{
			{Lasts: time.Second, Rate: 10, Query: varied},
			{Lasts: 3 * traffic.Settling, Rate: 10, Query: varied},
		}}
		var both sync.WaitGroup
		both.Go(func() { wantUseful(t, overloaded, overloaded.Run(4, 0, f.getOrLoad)) })
		both.Go(func() {
			result := healthy.Run(4, 1, func(ctx context.Context, m traffic.Miss) error {
				m.Cache = 1
				return f.getOrLoad(ctx, m)
			})
			if result.Hindered > 0 {
				t.Errorf("%v, and the log has:\n%s", result, f.log.String())
			}
		})
		both.Wait()
	})
}

func TestTheOptionsRemainCeilings(t *testing.T) {
	// The queries take longer than the aim at first, and then become quick, which raises the limit.
	c := traffic.Case{Pool: 2, Phases: []traffic.Phase{
		{Lasts: traffic.Settling, Rate: 30, Query: traffic.About(400 * time.Millisecond)},
		{Lasts: traffic.Settling, Rate: 60, Query: traffic.About(40 * time.Millisecond)},
	}}
	for _, opts := range []options{{MaxLoads: 8}, {MaxFleetLoads: 8}} {
		inBubble(t, fmt.Sprintf("MaxLoads %d MaxFleetLoads %d", opts.MaxLoads, opts.MaxFleetLoads), func(t *testing.T) {
			f := startFleet(t, redisUp, 1, 1, opts)
			var running atomic.Int32
			c.Run(1, 0, func(ctx context.Context, m traffic.Miss) error {
				load := m.Load
				m.Load = func(ctx context.Context) error {
					defer running.Add(-1)
					if n := running.Add(1); n > 8 {
						t.Errorf("%d loads are running", n)
					}
					return load(ctx)
				}
				return f.getOrLoad(ctx, m)
			})
			Equal(t, "the limit has engaged", f.log.Count("now limits them") > 0, true)
		})
	}
}
