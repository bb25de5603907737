package fleetlimit

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

const queueKey = "test:{users}:loads"

// A fakeLocal is a LocalLimiter whose loads run until the test ends them.
type fakeLocal struct {
	notify    func()
	started   chan func() // Each load that starts sends the function that ends it.
	unlimited atomic.Bool
	refusals  atomic.Int64

	mu     sync.Mutex
	queued int
}

func (f *fakeLocal) ShareWithFleet(notify func()) { f.notify = notify }
func (f *fakeLocal) SetFleetLimited(limited bool) { f.unlimited.Store(!limited) }
func (f *fakeLocal) Refused()                     { f.refusals.Add(1) }

func (f *fakeLocal) Demand() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.queued
}

func (f *fakeLocal) Offer(release func()) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.queued == 0 {
		return false
	}
	f.queued--
	f.started <- release
	return true
}

func (f *fakeLocal) setQueued(loads int) {
	f.mu.Lock()
	f.queued = loads
	f.mu.Unlock()
	f.notify()
}

type instance struct {
	*Limiter
	*fakeLocal
	net    *faultnet.Net
	errors atomic.Int64
}

// start starts an instance that gets notifications. By default its leases and its poll interval
// outlast the test, so only a notification can bring it a permit that it has waited for.
func start(t *testing.T, r *redistest.Redis, limit int, changes ...func(*Config)) *instance {
	rdb, net := r.FaultyClient(t)
	executor, err := redisx.New(rdb, redisx.Options{Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	redistest.Must(t, err)
	t.Cleanup(executor.Close)
	w := watchdog.New(executor)
	t.Cleanup(w.Close)

	in := &instance{fakeLocal: &fakeLocal{started: make(chan func(), 1000)}, net: net}
	cfg := Config{
		Executor: executor, Watchdog: w, Local: in.fakeLocal, Prefix: "test", Cache: "users",
		Limit: limit, Lease: time.Hour,
		PollInterval: func() time.Duration { return time.Hour },
		OnError:      func(error) { in.errors.Add(1) },
	}
	for _, change := range changes {
		change(&cfg)
	}
	in.Limiter = Start(cfg)
	t.Cleanup(in.Close)

	subscription := rdb.Subscribe(t.Context(), notification.Channel("test"))
	t.Cleanup(func() { _ = subscription.Close() })
	_, err = subscription.Receive(t.Context())
	redistest.Must(t, err)
	go func() {
		for message := range subscription.Channel() {
			if _, kind, body := notification.Split(message.Payload); kind == notification.PermitsGranted {
				in.HandleNotification(body)
			}
		}
	}()
	return in
}

// load starts one load, and returns the function that ends it.
func (in *instance) load(t *testing.T) (end func()) {
	t.Helper()
	in.setQueued(1)
	return redistest.Receive(t, in.started)
}

// queueUntilRefused queues loads, and waits until the fleet has no permit for one of them.
func (in *instance) queueUntilRefused(t *testing.T, loads int) {
	t.Helper()
	in.setQueued(loads)
	redistest.Eventually(t, "a refusal", func() bool { return in.refusals.Load() > 0 })
}

func reservations(t *testing.T, r *redistest.Redis) int64 {
	return r.Servers[0].Admin.ZCard(t.Context(), queueKey).Val()
}

func TestPermitsNeverExceedTheLimit(t *testing.T) {
	const limit, instances, loadsEach = 3, 4, 10
	r := redistest.Real(t)
	started := make(chan func(), instances*loadsEach)
	for range instances {
		in := start(t, r, limit)
		in.started = started
		in.queueUntilRefused(t, loadsEach)
	}
	redistest.Equal(t, "loads that have started", len(started), limit)
	redistest.Equal(t, "reservations, with one waiting for each instance", reservations(t, r), limit+instances)

	// The test holds every permit and ends one load at a time, so exactly one may start each time.
	running := []func(){<-started, <-started, <-started}
	for range instances*loadsEach - limit {
		redistest.Equal(t, "loads over the limit", len(started), 0)
		running[0]()
		running = append(running[1:], redistest.Receive(t, started))
	}
	for _, end := range running {
		end()
	}
	redistest.Eventually(t, "every permit is released", func() bool { return reservations(t, r) == 0 })
}

func TestInstancesTakeTurns(t *testing.T) {
	r := redistest.Real(t)
	busy := start(t, r, 1)
	second := start(t, r, 1)
	third := start(t, r, 1)
	busy.queueUntilRefused(t, 100)
	second.queueUntilRefused(t, 1)
	third.queueUntilRefused(t, 1)

	// Checking a waiting reservation must not cost the instance its turn.
	refusals := second.refusals.Load()
	second.HandleNotification(second.reservations.ID)
	redistest.Eventually(t, "the check", func() bool { return second.refusals.Load() > refusals })

	for _, next := range []*instance{busy, busy, second, third, busy} {
		redistest.Receive(t, next.started)()
	}
}

func TestADeadInstancesPermitReturns(t *testing.T) {
	r := redistest.Real(t)
	holder, waiter := start(t, r, 2), start(t, r, 2)
	holder.load(t) // This load's long lease keeps the Redis keys alive.
	dead := start(t, r, 2, func(cfg *Config) { cfg.Lease = 300 * time.Millisecond })
	dead.load(t)
	dead.Watchdog.Close()
	waiter.load(t)
}

func TestARunningLoadsPermitIsRenewed(t *testing.T) {
	in := start(t, redistest.Real(t), 1, func(cfg *Config) { cfg.Lease = 3 * time.Second })
	renewal := in.net.Capture(faultnet.Script("renew_members"))
	in.load(t)
	redistest.Receive(t, renewal.Reached())
}

func TestPollingMakesUpForALostNotification(t *testing.T) {
	r := redistest.Real(t)
	end := start(t, r, 1).load(t)
	waiter := start(t, r, 1, func(cfg *Config) {
		cfg.PollInterval = func() time.Duration { return 10 * time.Millisecond }
	})
	waiter.net.DropMessages()
	waiter.queueUntilRefused(t, 1)
	end()
	redistest.Receive(t, waiter.started)
}

func TestAReservationThatNoLoadNeedsIsReleased(t *testing.T) {
	r := redistest.Real(t)
	in := start(t, r, 1)
	reply := in.net.HoldReply(faultnet.Script("permits"))
	in.setQueued(1)
	redistest.Receive(t, reply.Reached())
	in.setQueued(0)
	reply.Release()

	start(t, r, 1).load(t) // This load needs the permit that arrived too late for the first.
	in.queueUntilRefused(t, 1)
	redistest.Equal(t, "reservations", reservations(t, r), 2)
	in.setQueued(0)
	redistest.Eventually(t, "the waiting reservation is released", func() bool { return reservations(t, r) == 1 })
}

func TestOnlyTheLocalLimitAppliesWhileRedisFails(t *testing.T) {
	var failing atomic.Bool
	var failures atomic.Int64
	r := redistest.Real(t)
	in := start(t, r.Behind(t, func(args []string) []string {
		if failing.Load() && faultnet.Script("permits")(args) {
			failures.Add(1)
			return faultnet.Refusal("ERR broken")
		}
		return args
	}), 1)
	end := in.load(t)

	failing.Store(true)
	end()
	redistest.Eventually(t, "two retries", func() bool { return failures.Load() >= 3 })
	redistest.Equal(t, "the fleet limit is off", in.unlimited.Load(), true)
	redistest.Equal(t, "errors reported", in.errors.Load(), 1)

	failing.Store(false)
	redistest.Eventually(t, "the fleet limit is on", func() bool { return !in.unlimited.Load() })
	redistest.Equal(t, "reservations, after the failed release is repeated", reservations(t, r), 0)
}

func TestCloseReleasesAPermitOfALoadThatHasJustEnded(t *testing.T) {
	r := redistest.Real(t)
	in := start(t, r, 2)
	endFirst, endSecond := in.load(t), in.load(t)
	reply := in.net.HoldReply(faultnet.Script("permits"))
	endFirst()
	redistest.Receive(t, reply.Reached())
	endSecond()
	in.tasks.Stop(nil)
	reply.Release()
	in.Close()
	redistest.Equal(t, "reservations", reservations(t, r), 0)
}
