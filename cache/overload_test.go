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

// These tests cover promise 10, overload, on one instance in virtual time. The simulation in
// test/sim covers it for a fleet.

// A workload reads distinct keys from a slow database, and records the outcomes.
type workload struct {
	cache   *cache.Cache[string, int]
	load    time.Duration             // A load takes this long on average.
	spread  bool                      // If spread is set, load times and arrivals vary.
	limit   time.Duration             // Callers wait this long, or for ever if it is 0.
	batch   int                       // Each read has this many keys; 0 uses GetOrLoad.
	front   *cache.Cache[string, int] // If set, callers read front, whose loader reads cache.
	began   time.Time
	callers sync.WaitGroup

	mu            sync.Mutex
	rng           *rand.Rand
	keys          int
	running, peak int
	outcomes      []outcome
}

type outcome struct {
	start, end time.Duration // Both count from the start of the workload.
	err        error
}

func (w *workload) query(ctx context.Context) error {
	w.mu.Lock()
	w.running++
	w.peak = max(w.peak, w.running)
	takes := w.load
	if w.spread {
		takes = w.load/2 + time.Duration(w.rng.Int64N(int64(w.load)))
	}
	w.mu.Unlock()
	select {
	case <-time.After(takes):
	case <-ctx.Done():
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running--
	return ctx.Err()
}

func (w *workload) loadOne(ctx context.Context, _ string) (int, error) { return 0, w.query(ctx) }

func (w *workload) loadMany(ctx context.Context, _ []string) (map[string]int, error) {
	return nil, w.query(ctx)
}

func (w *workload) read() {
	ctx, start := ctx, time.Since(w.began)
	if w.limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.limit)
		defer cancel()
	}
	w.mu.Lock()
	keys := make([]string, max(w.batch, 1))
	for i := range keys {
		w.keys++
		keys[i] = strconv.Itoa(w.keys)
	}
	w.mu.Unlock()

	var err error
	get := w.cache.Wrap(w.loadOne)
	switch {
	case w.front != nil:
		_, err = w.front.GetOrLoad(ctx, keys[0], get)
	case w.batch == 0:
		_, err = get(ctx, keys[0])
	default:
		_, err = w.cache.GetOrLoadMany(ctx, keys, w.loadMany)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.outcomes = append(w.outcomes, outcome{start, time.Since(w.began), err})
}

// offer starts rate reads per second until lasts has passed.
func (w *workload) offer(rate float64, lasts time.Duration) {
	gaps := rand.New(rand.NewPCG(uint64(rate), 0))
	for until := time.Now().Add(lasts); time.Now().Before(until); {
		w.callers.Go(w.read)
		gap := float64(time.Second) / rate
		if w.spread {
			gap *= gaps.ExpFloat64()
		}
		// If reads arrived at the very instants when loads end, the scheduler would pick their
		// order.
		time.Sleep(time.Duration(gap) - time.Microsecond)
	}
}

func (w *workload) count(match func(outcome) bool) (n int) {
	for _, o := range w.outcomes {
		if match(o) {
			n++
		}
	}
	return n
}

func failed(o outcome) bool { return o.err != nil }

func withWorkload(t *testing.T, opts options, w *workload, test func(*testing.T)) {
	opts.TTL = time.Hour
	withLocalCache(t, opts, func(t *testing.T, c *cache.Cache[string, int]) {
		w.cache = c
		w.began = time.Now()
		w.rng = rand.New(rand.NewPCG(1, 0))
		test(t)
	})
}

func TestOverloadIsShed(t *testing.T) {
	const permits, lasts = 8, 10 * time.Second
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
				w := &workload{load: 200 * ms, limit: c.limit, batch: c.batch, spread: c.spread}
				withWorkload(t, options{MaxLoads: permits, MaxBatch: 5, LoadTimeout: c.loadTimeout}, w, func(t *testing.T) {
					if c.nested {
						client := cache.NewLocalClient()
						defer client.Close()
						w.front, _ = cache.New(client, "front", options{TTL: time.Hour})
					}
					capacity := permits / w.load.Seconds() / float64(max(c.parts, 1))
					w.offer(times*capacity, lasts)
					w.mu.Lock()
					// Arrivals become even, so that a chance burst is not blamed on the overload.
					w.spread = false
					w.mu.Unlock()
					w.offer(capacity/2, 6*time.Second)
					w.callers.Wait()

					useful := w.count(func(o outcome) bool { return o.err == nil && o.end > time.Second && o.end <= lasts })
					if share := float64(useful) / (lasts - time.Second).Seconds() / capacity; share < 0.9 {
						t.Errorf("%.2f of the capacity reached a caller", share)
					}
					shed := w.count(func(o outcome) bool { return errors.Is(o.err, cache.ErrOverloaded) })
					early := w.count(func(o outcome) bool { return o.err != nil && o.end-o.start <= time.Second })
					late := w.count(failed) - shed
					shedTooSlowly := times >= 2 && early < shed*9/10
					if late > len(w.outcomes)/100 || shedTooSlowly {
						t.Errorf("of %d reads, %d were shed, %d within a second, and %d failed otherwise",
							len(w.outcomes), shed, early, late)
					}
					if c.parts == 0 {
						Equal(t, "Shed", w.cache.Stats().Shed, uint64(shed*max(c.batch, 1)))
					}
					Equal(t, "loads at once", w.peak, permits)
					Equal(t, "reads that failed or waited, 3 s after the end", 0, w.count(func(o outcome) bool {
						return o.start > lasts+3*time.Second && (o.err != nil || o.end-o.start > w.load*time.Duration(max(c.parts, 1)))
					}))
				})
			})
		}
	}
}

func TestABurstIsNotAnOverload(t *testing.T) {
	for _, keys := range []int{160, 2000} {
		w := &workload{load: 100 * ms}
		withWorkload(t, options{MaxLoads: 8}, w, func(t *testing.T) {
			for range keys {
				w.callers.Go(w.read)
			}
			// The usual traffic goes on during the burst.
			w.offer(20, 5*time.Second)
			w.callers.Wait()
			Equal(t, "failed reads", w.count(failed), 0)
			Equal(t, "loads at once", w.peak, 8)
		})
	}
}

func TestShortDeadlinesOnAFewKeysAreNotAnOverload(t *testing.T) {
	w := &workload{load: 100 * ms}
	withWorkload(t, options{MaxLoads: 8}, w, func(t *testing.T) {
		for range 160 {
			w.callers.Go(w.read)
		}
		for i := range 300 {
			time.Sleep(5 * ms)
			w.callers.Go(func() {
				brief, cancel := context.WithTimeout(ctx, 20*ms)
				defer cancel()
				_, _ = w.cache.GetOrLoad(brief, fmt.Sprint("hot ", i%5), w.loadOne)
			})
		}
		w.callers.Wait()
		Equal(t, "failed reads of the burst", w.count(failed), 0)
	})
}

func TestALargeWorkerPoolIsNotAnOverload(t *testing.T) {
	w := &workload{load: 100 * ms, spread: true}
	withWorkload(t, options{MaxLoads: 8}, w, func(t *testing.T) {
		for range 200 {
			w.callers.Go(func() {
				for range 10 {
					w.read()
				}
			})
		}
		w.callers.Wait()
		Equal(t, "failed reads", w.count(failed), 0)
	})
}

func TestAbandonedLoadsNeverStart(t *testing.T) {
	for _, batch := range []int{0, 3} {
		w := &workload{load: 400 * ms, batch: batch}
		withWorkload(t, options{MaxLoads: 8}, w, func(t *testing.T) {
			for range 8 {
				w.callers.Go(w.read)
			}
			synctest.Wait()
			gone, leave := context.WithCancel(ctx)
			for _, key := range numbered(40) {
				go func() {
					keys := []string{"a" + key, "b" + key}
					_, _ = w.cache.GetOrLoadMany(gone, keys, func(context.Context, []string) (map[string]int, error) {
						t.Error("a load ran after all its callers had left")
						return nil, nil
					})
				}()
			}
			synctest.Wait()
			leave()
			w.read()
			Equal(t, "the live caller's wait", time.Since(w.began), 2*w.load)
			Equal(t, "failed reads", w.count(failed), 0)
		})
	}
}

func TestALoadOutlivesItsLeaderInTheQueue(t *testing.T) {
	w := &workload{load: time.Second}
	withWorkload(t, options{MaxLoads: 1}, w, func(t *testing.T) {
		w.callers.Go(w.read)
		synctest.Wait()
		get := w.cache.Wrap(func(context.Context, string) (int, error) { return 7, nil })
		brief, cancel := context.WithTimeout(ctx, 200*ms)
		defer cancel()
		leader := Go(func() error {
			_, err := get(brief, "k")
			return err
		})
		synctest.Wait()
		Equal(t, "the caller with no deadline", fmt.Sprint(get(ctx, "k")), "7 <nil>")
		wantError(t, <-leader, context.DeadlineExceeded)
	})
}

func TestAShedReadGetsItsStaleValue(t *testing.T) {
	w := &workload{load: 2 * time.Second}
	opts := firstVersionExpires(options{MaxLoads: 1, LoadTimeout: 3 * time.Second, StaleIfError: time.Hour})
	withWorkload(t, opts, w, func(t *testing.T) {
		Must(t, w.cache.Set(ctx, "old", 0))
		// From this read, the cache learns how long a load takes.
		w.read()
		w.callers.Go(w.read)
		synctest.Wait()
		tracked, wasStale := cache.TrackStale(ctx)
		values, err := w.cache.GetOrLoadMany(tracked, []string{"old", "new"}, func(context.Context, []string) (map[string]int, error) {
			t.Error("a load ran that could not end in time")
			return nil, nil
		})
		wantError(t, err, cache.ErrOverloaded)
		Equal(t, "answer", fmt.Sprint(values, wasStale(), w.cache.Stats().Shed), "map[old:0] true 2")
		w.callers.Wait()
	})
}
