package sim

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx/embedded"
	"github.com/corral/corral/internal/testenv/history"
	"github.com/corral/corral/internal/testenv/traffic"
)

const beatInterval = 50 * ms

// A world is one seed's run: Redis, the database, the instances, and the history of their calls.
type world struct {
	seed  uint64
	plan  plan
	redis *embedded.Server
	pool  *traffic.Pool // It is nil unless the plan has a Pool.

	origin      time.Time
	lastInstant atomic.Int64 // This is the last value that now returned.

	floodKeys  atomic.Int64 // It counts the keys that floods have used.
	bystanders []*miniredis.Subscriber

	// The network counts the plain reads, and the notifications that carry several records.
	plainReads, batchedNotifications atomic.Int64

	drivers sync.WaitGroup // It waits for the goroutines that make calls or inject faults.
	tasks   sync.WaitGroup // It waits for all other goroutines.

	mu        sync.Mutex
	commits   [keyCount][]commit // The inner index is the version.
	instances []*instance        // The index is the slot.
	faults    []*fault
	deaths    map[uint16]history.Instant
	launched  uint16
	calls     []*call
	pageCalls []*pageCall
	beats     []history.Event

	usefulShare float64 // The checker sets this to the share of the pool's capacity that reached callers.
}

// An instance is one process of the service.
type instance struct {
	*world
	slot
	goesIdle bool
	process  uint16
	network  *network
	rdb      *redis.Client
	client   *cache.Client
	cache    *cache.Cache[int, row]
	limited  []history.Span // Stats showed a load limit in these spans. The world's mutex guards them.

	pageCaches []*cache.Cache[int, page] // These are the derived caches that the instance has opened.
}

// now returns the virtual time. It never returns the same value twice, so events within one instant
// of the bubble's clock keep their order.
func (w *world) now() history.Instant {
	for {
		last := w.lastInstant.Load()
		if next := max(int64(time.Since(w.origin)), last+1); w.lastInstant.CompareAndSwap(last, next) {
			return history.Instant(next)
		}
	}
}

// connect returns a client with a network of its own.
func (w *world) connect(process uint16) (*redis.Client, *network) {
	n := &network{world: w, process: process, conns: make(map[*relay]bool)}
	return embedded.NewClient(n.dial), n
}

// play runs a seed to its end. It must be called in a bubble.
func play(seed uint64) *world {
	rng := rand.New(rand.NewPCG(seed, 0))
	w := &world{
		seed:   seed,
		plan:   pickPlan(rng),
		redis:  embedded.NewServer(),
		origin: time.Now(),
		deaths: make(map[uint16]history.Instant),
	}
	if seed%4 == 2 {
		w.plan.usePool(rng)
		w.pool = w.plan.newPool(rng)
	}
	if seed%2 == 1 {
		w.plan.usePages(rng)
	}
	w.plan.pickReplicaLag(rng, seed%3 != 1)
	for key := range w.commits {
		w.commits[key] = []commit{{row: row{Key: key, Absent: mayBeAbsent(key)}}}
	}
	for range w.plan.Bystanders {
		w.addBystander()
	}
	for slot := range w.plan.Slots {
		w.instances = append(w.instances, w.launch(slot))
	}
	w.scheduleFaults(rng)
	w.startWorkload(rng)

	finished := make(chan struct{})
	w.tasks.Go(func() {
		w.drivers.Wait()
		close(finished)
	})
	select {
	case <-finished:
	case <-time.After(runEnd + stuckAfter + time.Second): // The checker will report the stuck call.
	}
	for _, in := range w.fleet() {
		w.mu.Lock()
		w.deaths[in.process] = w.now()
		w.mu.Unlock()
		in.close()
	}
	return w
}

func (w *world) addBystander() {
	s := w.redis.NewSubscriber()
	s.Subscribe(notification.Channel("corral"))
	w.bystanders = append(w.bystanders, s)
	go func() {
		for range s.Messages() {
			continue
		}
	}()
}

// end waits for everything that the run started. The bubble fails if the library has leaked a
// goroutine.
func (w *world) end() {
	w.tasks.Wait()
	w.redis.Close()
	for _, s := range w.bystanders {
		s.Close()
	}
	time.Sleep(2 * loadTimeout) // Let hung loaders and go-redis's redials finish.
}

func (w *world) fleet() []*instance {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.instances)
}

func (w *world) launch(slot int) *instance {
	s := w.plan.Slots[slot]
	w.mu.Lock()
	w.launched++
	in := &instance{world: w, slot: s, goesIdle: slot == len(w.plan.Slots)-1, process: w.launched}
	w.mu.Unlock()

	var err error
	in.rdb, in.network = w.connect(in.process)
	in.client, err = cache.NewClient(in.rdb, cache.ClientOptions{Timeout: timeout, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		panic(err)
	}
	failed := new(atomic.Bool)
	in.client.AddHooks(cache.Hooks{
		OnRedis: func(_ time.Duration, err error) { failed.CompareAndSwap(false, err != nil) },
		OnLoad: func(ctx context.Context, load cache.LoadInfo) (context.Context, func(error)) {
			return context.WithValue(ctx, inBackground{}, load.Background), nil
		},
	})
	if in.cache, err = cache.New(in.client, "rows", w.plan.options(s)); err != nil {
		panic(err)
	}
	in.openPageCaches()
	w.tasks.Go(func() { in.beat(failed) })
	return in
}

// replace ends the instance in a slot, and starts another there.
func (w *world) replace(slot int, how faultKind) {
	successor := w.launch(slot)
	w.mu.Lock()
	in := w.instances[slot]
	w.instances[slot] = successor
	w.deaths[in.process] = w.now()
	// Commands that the instance has sent may arrive after its death, so the fault is Late.
	w.faults = append(w.faults, &fault{kind: how, Injection: history.Injection{
		Span: history.Span{Start: w.deaths[in.process], End: w.now()}, Name: string(how), Process: in.process, Late: true,
	}})
	w.mu.Unlock()
	if how == instanceKilled {
		in.network.unplug()
	}
	in.close()
}

func (in *instance) close() {
	_ = in.client.Close()
	_ = in.rdb.Close()
	in.network.unplug()
}

// whileAlive runs record under the world's mutex, unless the instance has died, and reports whether
// it ran. A dead instance's goroutines go on for a moment, but what they do is not part of the
// history.
func (in *instance) whileAlive(record func()) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	_, dead := in.deaths[in.process]
	if !dead {
		record()
	}
	return !dead
}

// beat records the health that the instance reports, every beatInterval until it dies.
func (in *instance) beat(failed *atomic.Bool) {
	for start, alive := in.now(), true; alive; {
		time.Sleep(beatInterval)
		e := history.Event{Kind: history.KindHeartbeat, Process: in.process, Span: history.Span{Start: start, End: in.now()}}
		status := in.client.Status()
		if failed.Swap(false) || !status.Reachable || status.Lag >= in.plan.MaxLag {
			e.Flags |= history.FlagRedisErrors
		}
		if status.Pending > 0 {
			e.Flags |= history.FlagRedisErrors | history.FlagPending
		}
		isLimited := in.cache.Stats().LoadLimit > 0
		alive = in.whileAlive(func() {
			in.beats = append(in.beats, e)
			if isLimited {
				in.limited = append(in.limited, e.Widened(beatInterval))
			}
		})
		if !alive {
			in.mu.Lock()
			e.End = 0 // The instance died before it could report.
			in.beats = append(in.beats, e)
			in.mu.Unlock()
		}
		start = e.End
	}
}
