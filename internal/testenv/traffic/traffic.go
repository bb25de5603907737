// Package traffic offers a fleet a stream of misses against a model of a database, and measures how
// much of the database's capacity reaches a caller. It is for tests of promise 10 that run in a
// testing/synctest bubble. cases.go has the cases that docs/overload.md reports.
package traffic

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// Settling is how long a fleet may take to adapt to an overload, or to its end.
const Settling = 10 * time.Second

// A Case describes the traffic and the database. Misses arrive at random, each for a new key.
type Case struct {
	Name   string
	Pool   int  // Pool is the number of connections, or 0 for a source with no limit.
	Random bool // Random makes the pool serve in random order.
	// Phases follow one another. The last one is measured.
	Phases []Phase

	// Waits has an element for each cache on the pool: how long its callers wait. Default: 1 s.
	Waits []time.Duration
	// HangUp makes callers cancel after their wait, with no deadline to show it. Patient makes them
	// wait for ever.
	HangUp, Patient bool
	// Timeout is the loader's own timeout for a query, if it has one.
	Timeout time.Duration
	// Unequal gives the nth instance 1/n² of the traffic of the first.
	Unequal bool

	// Target is the share of the capacity that must reach a caller, in a case of overload.
	Target float64
}

// A Phase is a period of steady traffic.
type Phase struct {
	Lasts time.Duration
	Rate  float64 // Rate is the number of misses a second, in the whole fleet.
	Burst int     // Burst is a number of further misses, which all come at the start.
	Query Times
}

// Caches returns how many caches each instance has.
func (c Case) Caches() int { return max(len(c.Waits), 1) }

// A Miss is one read that a Case makes.
type Miss struct {
	Instance, Cache, Key int
	// Load is the loader. It queries the database.
	Load func(context.Context) error
}

// A Result describes the last phase of a Case.
type Result struct {
	// Useful is the rate of answers that reach a caller once the fleet has had time to settle, as a
	// share of the database's capacity. LeastUseful is the part that the worst served cache got.
	Useful, LeastUseful float64
	// Hindered is the share of reads that were held up or shed.
	Hindered float64
	// Latency is the median time of the useful reads.
	Latency time.Duration
}

func (r Result) String() string {
	return fmt.Sprintf("useful %3.0f%%, least for a cache %3.0f%%, median %4d ms, held up or shed %5.1f%%",
		100*r.Useful, 100*r.LeastUseful, r.Latency.Milliseconds(), 100*r.Hindered)
}

// A record is what became of one Miss.
type record struct {
	cache        int
	takes        time.Duration
	began, ended time.Time
	answered     bool

	mu       sync.Mutex // A load can outlive its read.
	prompt   bool       // The loader was called at once.
	finished bool
	shed     bool // The loader was cancelled while the caller still waited.
}

// Run plays the Case against a fleet of so many instances, and returns once every read has ended.
// read must return nil only if it has got the result of the Miss's Load.
func (c Case) Run(instances int, seed uint64, read func(context.Context, Miss) error) Result {
	rng := rand.New(rand.NewPCG(seed, 0))
	var order *rand.Rand
	if c.Random {
		order = rand.New(rand.NewPCG(seed, 1))
	}
	pool := NewPool(c.Pool, order)

	var (
		callers    sync.WaitGroup
		records    []*record
		phaseBegan time.Time
		key        int
	)
	for _, phase := range c.Phases {
		records = nil
		phaseBegan = time.Now()
		for i := 0; time.Since(phaseBegan) < phase.Lasts; i++ {
			key++
			miss := Miss{Instance: c.pickInstance(rng, instances), Cache: rng.IntN(c.Caches()), Key: key}
			r := &record{cache: miss.Cache, takes: phase.Query(rng), began: time.Now()}
			records = append(records, r)
			callers.Go(func() { c.play(miss, r, pool, read) })
			if i >= phase.Burst {
				time.Sleep(time.Duration(rng.ExpFloat64() / phase.Rate * float64(time.Second)))
			}
		}
	}
	ended := time.Now()
	callers.Wait()
	return c.summarize(records, phaseBegan.Add(Settling), ended)
}

func (c Case) pickInstance(rng *rand.Rand, instances int) int {
	for {
		n := 1 + rng.IntN(instances)
		if !c.Unequal || rng.IntN(n*n) == 0 {
			return n - 1
		}
	}
}

// play makes one read, and fills in its record.
func (c Case) play(miss Miss, r *record, pool *Pool, read func(context.Context, Miss) error) {
	const atOnce = 5 * time.Millisecond
	ctx, cancel := c.callerContext(miss.Cache)
	defer cancel()
	miss.Load = func(loadCtx context.Context) error {
		r.mu.Lock()
		r.prompt = time.Since(r.began) <= atOnce
		r.mu.Unlock()

		queryCtx, stop := context.WithTimeout(loadCtx, cmp.Or(c.Timeout, math.MaxInt64))
		defer stop()
		err := pool.Query(queryCtx, r.takes)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.finished = err == nil
		r.shed = loadCtx.Err() == context.Canceled && ctx.Err() == nil
		return err
	}
	r.answered = read(ctx, miss) == nil
	r.ended = time.Now()
}

func (c Case) callerContext(cache int) (context.Context, context.CancelFunc) {
	wait := time.Second
	if c.Waits != nil {
		wait = c.Waits[cache]
	}
	if !c.HangUp && !c.Patient {
		return context.WithTimeout(context.Background(), wait)
	}
	ctx, cancel := context.WithCancel(context.Background())
	if c.HangUp {
		time.AfterFunc(wait, cancel)
	}
	return ctx, cancel
}

func (c Case) summarize(records []*record, from, to time.Time) (result Result) {
	var meanQuery float64
	for _, r := range records {
		meanQuery += r.takes.Seconds() / float64(len(records))
	}
	share := meanQuery / to.Sub(from).Seconds() / float64(max(c.Pool, 1)) // This is one answer's share.

	useful := make([]float64, c.Caches())
	var latencies []time.Duration
	for _, r := range records {
		r.mu.Lock()
		if !r.prompt || r.shed {
			result.Hindered += 1 / float64(len(records))
		}
		if r.answered && r.finished && r.ended.After(from) && r.ended.Before(to) {
			result.Useful += share
			useful[r.cache] += share
			latencies = append(latencies, r.ended.Sub(r.began))
		}
		r.mu.Unlock()
	}
	result.LeastUseful = slices.Min(useful)
	if len(latencies) > 0 {
		slices.Sort(latencies)
		result.Latency = latencies[len(latencies)/2]
	}
	return result
}
