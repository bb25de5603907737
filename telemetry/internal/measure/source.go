package measure

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/lock"
)

// A Source is the pair of clients that an exporter reports on.
type Source struct {
	caches *cache.Client
	locks  *lock.Client

	cacheErrors *xsync.Map[string, uint64] // by cache
	lockErrors  atomic.Uint64
}

// NewSource returns the Source of two clients, either of which may be nil.
func NewSource(caches *cache.Client, locks *lock.Client) *Source {
	return &Source{caches: caches, locks: locks, cacheErrors: xsync.NewMap[string, uint64]()}
}

// Metrics returns all that Read and Watch report.
func (s *Source) Metrics() (all []*Metric) {
	if s.caches != nil {
		all = append(all, reads, cacheErrors, reachable, loadDuration, cacheRedisDuration, followLeader, followLag)
		for _, f := range cacheFigures {
			all = append(all, f.Metric)
		}
	}
	if s.locks != nil {
		all = append(all, lockErrors, waitDuration, holdDuration, lockRedisDuration)
		for _, f := range lockFigures {
			all = append(all, f.Metric)
		}
	}
	return all
}

// An Emit takes one value of m, with a value for each of m's labels.
type Emit func(m *Metric, value float64, labels ...string)

// Read emits the present value of every metric but the histograms. It asks Redis nothing.
func (s *Source) Read(emit Emit) {
	if s.caches != nil {
		s.readCaches(emit)
	}
	if s.locks != nil {
		stats := s.locks.Stats()
		for _, f := range lockFigures {
			emit(f.Metric, f.read(&stats))
		}
		emit(lockErrors, float64(s.lockErrors.Load()))
	}
}

func (s *Source) readCaches(emit Emit) {
	all := s.caches.Stats()
	for name, stats := range all.Caches {
		emit(reads, float64(stats.LocalHits), name, "local_hit")
		emit(reads, float64(stats.RemoteHits), name, "remote_hit")
		emit(reads, float64(stats.Misses), name, "miss")
		for _, f := range cacheFigures {
			emit(f.Metric, f.read(&stats), name)
		}
		errs, _ := s.cacheErrors.Load(name)
		emit(cacheErrors, float64(errs), name)
	}
	for name, f := range all.Followers {
		emit(followLeader, oneIf(f.Leader), name)
		emit(followLag, f.Lag.Seconds(), name)
	}
	emit(reachable, oneIf(s.caches.Status().Reachable))
}

func oneIf(is bool) float64 {
	if is {
		return 1
	}
	return 0
}

// An Observe takes one duration for the histogram m, with a value for each of m's labels.
type Observe func(ctx context.Context, m *Metric, elapsed time.Duration, labels ...string)

// Watch adds the hooks that time the clients and count their background errors.
func (s *Source) Watch(observe Observe) (stop func()) {
	timed := func(ctx context.Context, m *Metric, label string) (context.Context, func(error)) {
		began := time.Now()
		return ctx, func(err error) { observe(ctx, m, time.Since(began), label, Outcome(err)) }
	}
	roundTrips := func(m *Metric) func(time.Duration, error) {
		return func(elapsed time.Duration, err error) { observe(context.Background(), m, elapsed, Outcome(err)) }
	}
	return s.AddHooks(cache.Hooks{
		OnLoad: func(ctx context.Context, load cache.LoadInfo) (context.Context, func(error)) {
			return timed(ctx, loadDuration, load.Cache)
		},
		OnRedis: roundTrips(cacheRedisDuration),
		OnError: func(name string, _ error) {
			s.cacheErrors.Compute(name, func(n uint64, _ bool) (uint64, xsync.ComputeOp) { return n + 1, xsync.UpdateOp })
		},
	}, lock.Hooks{
		OnWait: func(ctx context.Context, info lock.Info) (context.Context, func(error)) {
			return timed(ctx, waitDuration, info.Kind)
		},
		OnUnlock: func(ctx context.Context, info lock.Info, held time.Duration, err error) {
			observe(ctx, holdDuration, held, info.Kind, Outcome(err))
		},
		OnRedis: roundTrips(lockRedisDuration),
		OnError: func(error) { s.lockErrors.Add(1) },
	})
}

// AddHooks adds hooks to whichever clients there are.
func (s *Source) AddHooks(onCaches cache.Hooks, onLocks lock.Hooks) (remove func()) {
	fromCaches, fromLocks := func() {}, func() {}
	if s.caches != nil {
		fromCaches = s.caches.AddHooks(onCaches)
	}
	if s.locks != nil {
		fromLocks = s.locks.AddHooks(onLocks)
	}
	return func() {
		fromCaches()
		fromLocks()
	}
}
