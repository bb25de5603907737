// Package measure times work and summarizes the times, for all of bench's commands.
package measure

import (
	"cmp"
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// An Op is one unit of work. Each goroutine passes values of n that count up from its own starting
// point.
type Op func(n int) error

// stride separates the goroutines' starting points. It is prime, so that they stay apart modulo the
// number of keys.
const stride = 7919

// A Rate is the outcome of a Loop.
type Rate struct {
	Ops     float64
	Elapsed time.Duration
	Allocs  float64 // Allocs is the whole process's allocations per op, to two decimal places.
}

// Per returns the elapsed time per op, in units.
func (r Rate) Per(unit time.Duration) float64 { return In(r.Elapsed, unit) / r.Ops }

// PerSecond returns the throughput.
func (r Rate) PerSecond() float64 { return r.Ops / r.Elapsed.Seconds() }

// Loop repeats op on the given number of goroutines until d has passed or op fails. Each goroutine
// runs op at least once.
func Loop(ctx context.Context, goroutines int, d time.Duration, op Op) (Rate, error) {
	var (
		before, after runtime.MemStats
		stop          atomic.Bool
		ops           atomic.Int64
		group         errgroup.Group
	)
	runtime.GC() // Do not charge this work for earlier garbage.
	runtime.ReadMemStats(&before)
	timed, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	context.AfterFunc(timed, func() { stop.Store(true) })
	start := time.Now()
	for g := range goroutines {
		group.Go(func() (err error) {
			defer cancel()
			n := 0
			for ; err == nil && (n == 0 || !stop.Load()); n++ {
				err = op(g*stride + n)
			}
			ops.Add(int64(n))
			return err
		})
	}
	err := group.Wait()
	rate := Rate{Ops: float64(ops.Load()), Elapsed: time.Since(start)}
	runtime.ReadMemStats(&after)
	rate.Allocs = math.Round(100*float64(after.Mallocs-before.Mallocs)/rate.Ops) / 100
	return rate, cmp.Or(ctx.Err(), err)
}

// Each runs op once for each n below count, spread over the given number of goroutines. It stops at
// the first error.
func Each(ctx context.Context, goroutines, count int, op Op) (Rate, error) {
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for g := range goroutines {
		group.Go(func() (err error) {
			for n := g; n < count && err == nil; n += goroutines {
				err = cmp.Or(op(n), ctx.Err())
			}
			return err
		})
	}
	err := group.Wait()
	return Rate{Ops: float64(count), Elapsed: time.Since(start)}, err
}

// Herd parks a goroutine for each caller and releases them together, no earlier
// than at. It returns when all have finished.
func Herd(callers int, at time.Time, call func(caller int)) {
	var parked, finished sync.WaitGroup
	release := make(chan struct{})
	parked.Add(callers)
	for caller := range callers {
		finished.Go(func() {
			parked.Done()
			<-release
			call(caller)
		})
	}
	parked.Wait()
	time.Sleep(time.Until(at))
	close(release)
	finished.Wait()
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// In returns d as a number of units.
func In(d, unit time.Duration) float64 { return float64(d) / float64(unit) }

// Millis returns the percentile p, from 0 to 100, in milliseconds. It sorts times,
// and returns NaN if there are none.
func Millis(times []time.Duration, p float64) float64 {
	if len(times) == 0 {
		return math.NaN()
	}
	slices.Sort(times)
	rank := int(math.Ceil(p * float64(len(times)) / 100))
	return In(times[max(0, rank-1)], time.Millisecond)
}

// Heap returns the bytes that are live on the heap.
func Heap() float64 {
	runtime.GC()
	runtime.GC() // Emptying a sync.Pool takes two collections.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
