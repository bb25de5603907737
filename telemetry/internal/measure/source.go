package measure

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/lock"
)

// A Source is the pair of clients that an exporter reports on.
type Source struct {
	hasCaches bool
	// caches is set to nil when the Client closes, so that it can be freed. A closed Client keeps
	// its caches for Stats, and an exporter often lasts as long as the process.
	caches atomic.Pointer[cacheClient]
	scopes scopes

	locks      *lock.Client
	lockErrors atomic.Uint64
}

// A cacheClient is a cache.Client together with its internals.
type cacheClient struct {
	*cache.Client
	internals cacheaccess.Client
}

// A Forget removes the series of the histogram m with the given label values, if there is one.
type Forget func(m *Metric, labels ...string)

// NewSource returns the Source of two clients, either of which may be nil. Unless forget is nil, it
// is called for the histograms of each cache that closes, and of the cache.Client when it closes.
func NewSource(caches *cache.Client, locks *lock.Client, forget Forget) *Source {
	s := &Source{hasCaches: caches != nil, locks: locks}
	s.scopes.byName = make(map[string]*scope)
	s.scopes.forget = forget
	if caches != nil {
		client := &cacheClient{caches, cacheaccess.OfClient(caches)}
		s.caches.Store(client)
		context.AfterFunc(client.internals.Tasks.Ctx, func() { s.caches.Store(nil) })
	}
	return s
}

// openCaches returns the cache.Client, or nil if there is none or it has closed.
func (s *Source) openCaches() *cacheClient {
	client := s.caches.Load()
	if client == nil || client.internals.Tasks.Stopped() {
		return nil
	}
	return client
}

// Metrics returns every metric that Read and Watch report.
func (s *Source) Metrics() (all []*Metric) {
	if s.hasCaches {
		all = append(all, reads, cacheErrors, reachable, loadDuration, cacheRedisDuration, followLeader, followLag)
		all = slices.AppendSeq(all, maps.Values(cacheStatMetrics))
	}
	if s.locks != nil {
		all = append(all, lockErrors, waitDuration, holdDuration, lockRedisDuration)
		all = slices.AppendSeq(all, maps.Values(lockStatMetrics))
	}
	return all
}

// An Emit takes one value of m, with a value for each of m's labels.
type Emit func(m *Metric, value float64, labels ...string)

// Read emits the current value of every metric except the histograms. It leaves out closed caches
// and a closed cache.Client, and sends nothing to Redis.
func (s *Source) Read(emit Emit) {
	s.scopes.removeClosed()
	if client := s.openCaches(); client != nil {
		s.readCaches(client, emit)
	}
	if s.locks != nil {
		emitStats(emit, lockStatMetrics, s.locks.Stats())
		emit(lockErrors, float64(s.lockErrors.Load()))
	}
}

func (s *Source) readCaches(client *cacheClient, emit Emit) {
	all := client.Stats()
	pendingElsewhere := all.Pending
	for name, stats := range all.Caches {
		emit(reads, float64(stats.LocalHits), name, "local_hit")
		emit(reads, float64(stats.RemoteHits), name, "remote_hit")
		emit(reads, float64(stats.Misses), name, "miss")
		emitStats(emit, cacheStatMetrics, stats, name)
		emit(cacheErrors, float64(s.scopes.errorsOf(name)), name)
		pendingElsewhere -= stats.Pending
	}

	// A write can fail in a cache that has since closed, or that only other processes have opened.
	if pendingElsewhere > 0 {
		emit(cacheStatMetrics["Pending"], float64(pendingElsewhere), clientScope)
	}
	if errs := s.scopes.errorsOf(clientScope); errs > 0 {
		emit(cacheErrors, float64(errs), clientScope)
	}

	for name, f := range all.Followers {
		emit(followLeader, oneIf(f.Leader), name)
		emit(followLag, f.Lag.Seconds(), name)
	}
	emit(reachable, oneIf(client.Status().Reachable))
}

// emitStats emits the fields of the struct stats that have a metric. A duration is in seconds.
func emitStats(emit Emit, metrics map[string]*Metric, stats any, labels ...string) {
	for name, m := range metrics {
		field := reflect.ValueOf(stats).FieldByName(name)
		value := field.Convert(reflect.TypeFor[float64]()).Float()
		if d, ok := field.Interface().(time.Duration); ok {
			value = d.Seconds()
		}
		emit(m, value, labels...)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// An Observe takes one duration for the histogram m, with a value for each of m's labels.
type Observe func(ctx context.Context, m *Metric, elapsed time.Duration, labels ...string)

// Watch adds the hooks that time the clients and count their background errors.
func (s *Source) Watch(observe Observe) (stop func()) {
	return s.AddHooks(cache.Hooks{
		OnLoad: func(ctx context.Context, load cache.LoadInfo) (context.Context, func(error)) {
			return ctx, s.timeLoad(ctx, load.Cache, observe)
		},
		OnRedis: func(elapsed time.Duration, err error) {
			s.withinClient(func(*scope) { observe(context.Background(), cacheRedisDuration, elapsed, Outcome(err)) })
		},
		OnError: func(name string, _ error) { s.countError(name) },
	}, lock.Hooks{
		OnWait: func(ctx context.Context, info lock.Info) (context.Context, func(error)) {
			began := time.Now()
			return ctx, func(err error) { observe(ctx, waitDuration, time.Since(began), info.Kind, Outcome(err)) }
		},
		OnUnlock: func(ctx context.Context, info lock.Info, held time.Duration, err error) {
			observe(ctx, holdDuration, held, info.Kind, Outcome(err))
		},
		OnRedis: func(elapsed time.Duration, err error) {
			observe(context.Background(), lockRedisDuration, elapsed, Outcome(err))
		},
		OnError: func(error) { s.lockErrors.Add(1) },
	})
}

// timeLoad returns the function that records a load's duration, unless its cache has closed by
// then.
func (s *Source) timeLoad(ctx context.Context, name string, observe Observe) (done func(error)) {
	open := s.whileOpen(name)
	if open == nil {
		return nil
	}
	began := time.Now()
	return func(err error) {
		s.scopes.within(open, name, func(*scope) { observe(ctx, loadDuration, time.Since(began), name, Outcome(err)) })
	}
}

// countError counts a background error for its cache, or for the Client if the cache is not open.
func (s *Source) countError(name string) {
	count := func(sc *scope) { sc.errors++ }
	if open := s.whileOpen(name); open != nil {
		s.scopes.within(open, name, count)
	} else {
		s.withinClient(count)
	}
}

// whileOpen returns a context that ends when the cache called name closes, or nil if there is none.
func (s *Source) whileOpen(name string) context.Context {
	client := s.openCaches()
	if client == nil {
		return nil
	}
	return client.internals.WhileOpen(name)
}

func (s *Source) withinClient(record func(*scope)) {
	if client := s.openCaches(); client != nil {
		s.scopes.within(client.internals.Tasks.Ctx, clientScope, record)
	}
}

// AddHooks adds hooks to whichever clients there are.
func (s *Source) AddHooks(onCaches cache.Hooks, onLocks lock.Hooks) (remove func()) {
	fromCaches := func() {}
	fromLocks := func() {}
	if client := s.openCaches(); client != nil {
		fromCaches = client.AddHooks(onCaches)
	}
	if s.locks != nil {
		fromLocks = s.locks.AddHooks(onLocks)
	}
	return func() {
		fromCaches()
		fromLocks()
	}
}
