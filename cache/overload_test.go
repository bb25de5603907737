package cache_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// Promise 10, in virtual time. The simulation holds a fleet to it.

const ms = time.Millisecond

// A rush is reads of keys that no other read has, from a slow database.
type rush struct {
	cache   *cache.Cache[string, int]
	load    time.Duration             // on average
	spread  bool                      // loads and arrivals are uneven
	limit   time.Duration             // the callers' deadline, or 0
	batch   int                       // keys in each read, or 0 for GetOrLoad
	front   *cache.Cache[string, int] // if set, callers read this, and its loader reads the cache
	began   time.Time
	callers sync.WaitGroup

	mu            sync.Mutex
	rng           *rand.Rand
	keys          int
	running, peak int
	outcomes      []outcome
}

type outcome struct {
	start, end time.Duration // since the rush began
	err        error
}

func (r *rush) query(ctx context.Context) error {
	r.mu.Lock()
	r.running++
	r.peak = max(r.peak, r.running)
	takes := r.load
	if r.spread {
		takes = r.load/2 + time.Duration(r.rng.Int64N(int64(r.load)))
	}
	r.mu.Unlock()
	select {
	case <-time.After(takes):
	case <-ctx.Done():
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running--
	return ctx.Err()
}

func (r *rush) read() {
	ctx, start := ctx, time.Since(r.began)
	if r.limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.limit)
		defer cancel()
	}
	r.mu.Lock()
	keys := make([]string, max(r.batch, 1))
	for i := range keys {
		r.keys++
		keys[i] = strconv.Itoa(r.keys)
	}
	r.mu.Unlock()

	var err error
	switch get := r.cache.Wrap(func(ctx context.Context, _ string) (int, error) { return 0, r.query(ctx) }); {
	case r.front != nil:
		_, err = r.front.GetOrLoad(ctx, keys[0], get)
	case r.batch == 0:
		_, err = get(ctx, keys[0])
	default:
		_, err = r.cache.GetOrLoadMany(ctx, keys, func(ctx context.Context, _ []string) (map[string]int, error) { return nil, r.query(ctx) })
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outcomes = append(r.outcomes, outcome{start, time.Since(r.began), err})
}

// offer starts reads at a rate per second, for a time.
func (r *rush) offer(rate float64, lasts time.Duration) {
	gaps := rand.New(rand.NewPCG(uint64(rate), 0))
	for until := time.Now().Add(lasts); time.Now().Before(until); {
		r.callers.Go(r.read)
		gap := float64(time.Second) / rate
		if r.spread {
			gap *= gaps.ExpFloat64()
		}
		time.Sleep(time.Duration(gap))
	}
}

func (r *rush) count(match func(outcome) bool) (n int) {
	for _, o := range r.outcomes {
		if match(o) {
			n++
		}
	}
	return n
}

func failed(o outcome) bool { return o.err != nil }

func inRush(t *testing.T, opts options, r *rush, test func(*testing.T)) {
	opts.TTL = time.Hour
	inBubble(t, opts, func(t *testing.T, c *cache.Cache[string, int]) {
		r.cache = c
		r.began = time.Now()
		r.rng = rand.New(rand.NewPCG(1, 0))
		test(t)
	})
}

func TestOverloadIsShed(t *testing.T) {
	const places, lasts = 8, 10 * time.Second
	for _, c := range []struct {
		name               string
		loadTimeout, limit time.Duration
		batch, parts       int
		spread, nested     bool
	}{
		{name: "LoadTimeout", loadTimeout: 1500 * ms},
		{name: "deadlines", limit: 700 * ms},
		{name: "no limit"},
		{name: "uneven", limit: 700 * ms, spread: true},
		{name: "behind another cache", limit: 700 * ms, nested: true},
		{name: "batches", loadTimeout: 1500 * ms, batch: 5},
		{name: "batches with deadlines", limit: 700 * ms, batch: 5},
		{name: "batches of three parts", limit: 2 * time.Second, batch: 15, parts: 3},
	} {
		for _, times := range []float64{1.5, 2, 10} {
			t.Run(fmt.Sprint(c.name, " at ", times), func(t *testing.T) {
				r := &rush{load: 200 * ms, limit: c.limit, batch: c.batch, spread: c.spread}
				inRush(t, options{MaxLoads: places, MaxBatch: 5, LoadTimeout: c.loadTimeout}, r, func(t *testing.T) {
					if c.nested {
						client := cache.NewLocalClient()
						defer client.Close()
						r.front, _ = cache.New(client, "front", options{TTL: time.Hour})
					}
					capacity := places / r.load.Seconds() / float64(max(c.parts, 1))
					r.offer(times*capacity, lasts)
					r.mu.Lock()
					r.spread = false // or a chance crowd would count as the overload's
					r.mu.Unlock()
					r.offer(capacity/2, 6*time.Second)
					r.callers.Wait()

					useful := r.count(func(o outcome) bool { return o.err == nil && o.end > time.Second && o.end <= lasts })
					if share := float64(useful) / (lasts - time.Second).Seconds() / capacity; share < 0.9 {
						t.Errorf("%.2f of the capacity reached a caller", share)
					}
					shed := r.count(func(o outcome) bool { return errors.Is(o.err, cache.ErrOverloaded) })
					early := r.count(func(o outcome) bool { return o.err != nil && o.end-o.start <= time.Second })
					if late := r.count(failed) - shed; late > len(r.outcomes)/100 || times >= 2 && early < shed*9/10 {
						t.Errorf("of %d reads, %d were shed, %d within a second, and %d failed otherwise", len(r.outcomes), shed, early, late)
					}
					if c.parts == 0 {
						Equal(t, "Shed", r.cache.Stats().Shed, uint64(shed*max(c.batch, 1)))
					}
					Equal(t, "loads at once", r.peak, places)
					Equal(t, "reads that failed or waited, 3 s after the end", 0, r.count(func(o outcome) bool {
						return o.start > lasts+3*time.Second && (o.err != nil || o.end-o.start > r.load*time.Duration(max(c.parts, 1)))
					}))
				})
			})
		}
	}
}

func TestABurstIsNotAnOverload(t *testing.T) {
	for _, keys := range []int{160, 2000} {
		r := &rush{load: 100 * ms}
		inRush(t, options{MaxLoads: 8}, r, func(t *testing.T) {
			for range keys {
				r.callers.Go(r.read)
			}
			r.offer(20, 5*time.Second) // the usual traffic goes on
			r.callers.Wait()
			Equal(t, "failed reads", r.count(failed), 0)
			Equal(t, "loads at once", r.peak, 8)
		})
	}
}

func TestImpatientReadersOfAFewKeysAreNotAnOverload(t *testing.T) {
	r := &rush{load: 100 * ms}
	inRush(t, options{MaxLoads: 8}, r, func(t *testing.T) {
		for range 160 {
			r.callers.Go(r.read)
		}
		for i := range 300 {
			time.Sleep(5 * ms)
			r.callers.Go(func() {
				brief, cancel := context.WithTimeout(ctx, 20*ms)
				defer cancel()
				_, _ = r.cache.GetOrLoad(brief, fmt.Sprint("hot ", i%5), func(ctx context.Context, _ string) (int, error) { return 0, r.query(ctx) })
			})
		}
		r.callers.Wait()
		Equal(t, "failed reads of the burst", r.count(failed), 0)
	})
}

func TestACrowdOfWorkersIsNotAnOverload(t *testing.T) {
	r := &rush{load: 100 * ms, spread: true}
	inRush(t, options{MaxLoads: 8}, r, func(t *testing.T) {
		for range 200 {
			r.callers.Go(func() {
				for range 10 {
					r.read()
				}
			})
		}
		r.callers.Wait()
		Equal(t, "failed reads", r.count(failed), 0)
	})
}

func TestDesertedLoadsNeverStart(t *testing.T) {
	for _, batch := range []int{0, 3} {
		r := &rush{load: 400 * ms, batch: batch}
		inRush(t, options{MaxLoads: 8}, r, func(t *testing.T) {
			for range 8 {
				r.callers.Go(r.read)
			}
			synctest.Wait()
			gone, leave := context.WithCancel(ctx)
			for _, key := range numbered(40) {
				go func() {
					_, _ = r.cache.GetOrLoadMany(gone, []string{"a" + key, "b" + key}, func(context.Context, []string) (map[string]int, error) {
						t.Error("a deserted load ran")
						return nil, nil
					})
				}()
			}
			synctest.Wait()
			leave()
			r.read()
			Equal(t, "the live caller's wait", time.Since(r.began), 2*r.load)
			Equal(t, "failed reads", r.count(failed), 0)
		})
	}
}

func TestALoadOutlivesItsLeaderInTheQueue(t *testing.T) {
	r := &rush{load: time.Second}
	inRush(t, options{MaxLoads: 1}, r, func(t *testing.T) {
		r.callers.Go(r.read)
		synctest.Wait()
		get := r.cache.Wrap(func(context.Context, string) (int, error) { return 7, nil })
		brief, cancel := context.WithTimeout(ctx, 200*ms)
		defer cancel()
		leader := Go(func() error { _, err := get(brief, "k"); return err })
		synctest.Wait()
		Equal(t, "the patient caller", fmt.Sprint(get(ctx, "k")), "7 <nil>")
		is(t, <-leader, context.DeadlineExceeded)
	})
}

func TestAShedReadGetsItsStaleValue(t *testing.T) {
	r := &rush{load: 2 * time.Second}
	inRush(t, firstVersionExpires(options{MaxLoads: 1, LoadTimeout: 3 * time.Second, StaleIfError: time.Hour}), r, func(t *testing.T) {
		Must(t, r.cache.Set(ctx, "old", 0))
		r.read() // so that the cache knows how long a load takes
		r.callers.Go(r.read)
		synctest.Wait()
		tracked, wasStale := cache.TrackStale(ctx)
		values, err := r.cache.GetOrLoadMany(tracked, []string{"old", "new"}, func(context.Context, []string) (map[string]int, error) {
			t.Error("a load ran that could not end in time")
			return nil, nil
		})
		is(t, err, cache.ErrOverloaded)
		Equal(t, "answer", fmt.Sprint(values, wasStale(), r.cache.Stats().Shed), "map[old:0] true 2")
		r.callers.Wait()
	})
}
