package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/corral/corral/internal/testenv/history"
)

type faultKind string

const (
	linkSilent        faultKind = "link silent" // What is sent during the fault arrives when it ends.
	linkSlow          faultKind = "link slow"   // Round trips take about Timeout, some more and some less.
	linkReset         faultKind = "link reset"
	framesLate        faultKind = "commands and replies late"
	commandsLost      faultKind = "commands lost"
	repliesLost       faultKind = "replies lost"
	commandsRepeated  faultKind = "commands repeated"
	notificationsLost faultKind = "notifications lost"
	subscribersKilled faultKind = "subscriptions killed"
	redisRestarted    faultKind = "Redis restarted empty"

	instanceKilled faultKind = "instance killed"
	instanceClosed faultKind = "instance closed"

	loaderSlow  faultKind = "loader slow"
	loaderFails faultKind = "loader fails"
	loaderHangs faultKind = "loader hangs"

	overload     faultKind = "overload"
	poolOverload faultKind = "overload of the pool"
)

var (
	// stormFaults happen between stormStart and stormEnd. Some are listed twice, to be picked more
	// often.
	stormFaults = []faultKind{
		linkSilent, linkSilent, linkSlow, linkReset, linkReset, framesLate, commandsLost, repliesLost,
		commandsRepeated, notificationsLost, notificationsLost, subscribersKilled, instanceKilled,
	}
	// anytimeFaults do not excuse a late wake-up, so they can also happen in the calm periods.
	anytimeFaults = []faultKind{loaderSlow, loaderFails, loaderFails, loaderHangs, instanceClosed}
)

// A fault is one injected fault, with its kind.
type fault struct {
	history.Injection
	kind faultKind
}

// breaksLinks reports whether f disturbs the communication between instances and Redis.
func (f *fault) breaksLinks() bool {
	return !f.breaksLoader() && !slices.Contains([]faultKind{instanceKilled, instanceClosed, overload, poolOverload}, f.kind)
}

func (f *fault) breaksLoader() bool {
	return f.kind == loaderSlow || f.kind == loaderFails || f.kind == loaderHangs
}

func (f *fault) hits(process uint16) bool {
	return f.Process == process || f.Process == history.EveryProcess
}

// scheduleFaults starts a goroutine for each fault, so that they overlap.
func (w *world) scheduleFaults(rng *rand.Rand) {
	const longest = 4 * time.Second
	someTime := func() time.Duration {
		return oneOf(rng,
			between(rng, 20*ms, timeout), between(rng, timeout, w.plan.MaxLag), between(rng, w.plan.MaxLag, longest))
	}
	schedule := func(kind faultKind, lasts time.Duration, from, until history.Instant) {
		start := between(rng, from, until-lasts)
		slot := rng.IntN(len(w.plan.Slots))
		everyone := rng.IntN(5) == 0
		w.drivers.Go(func() {
			time.Sleep(start)
			w.inject(kind, slot, everyone, lasts)
		})
	}
	// Every run has an outage that outlasts MaxLag.
	schedule(oneOf(rng, linkSilent, linkReset), longest, stormStart, stormEnd)
	for range 3 + rng.IntN(8) {
		schedule(oneOf(rng, stormFaults...), someTime(), stormStart, stormEnd)
	}
	if rng.IntN(6) == 0 {
		schedule(redisRestarted, someTime(), stormStart, stormEnd)
	}
	// A loader that fails leaves no capacity to measure, so only every third run with a pool has
	// one.
	if w.pool == nil || w.seed%12 == 10 {
		for range 2 + rng.IntN(4) {
			schedule(oneOf(rng, anytimeFaults...), someTime(), 0, runEnd)
		}
	}

	// Every run also overloads either its pool, or the instance in the first slot.
	if w.pool != nil {
		own := fork(rng)
		w.drivers.Go(func() { w.floodPool(own) })
		return
	}
	start := oneOf(rng, 0, between(rng, 0, runEnd-longest))
	own := fork(rng)
	w.drivers.Go(func() {
		time.Sleep(start)
		victim := w.fleet()[0]
		f := &fault{kind: overload}
		f.Process = victim.process
		w.begin(f, longest)
		victim.flood(own, f.End)
	})
}

// inject starts a fault on the instance in slot, or on every instance. Loader faults and a restart
// of Redis always affect every instance.
func (w *world) inject(kind faultKind, slot int, everyone bool, lasts time.Duration) {
	if kind == instanceKilled || kind == instanceClosed {
		w.replace(slot, kind)
		return
	}
	f := &fault{kind: kind}
	victims := w.fleet()
	if !everyone && !f.breaksLoader() && kind != redisRestarted {
		f.Process = victims[slot].process
		victims = victims[slot : slot+1]
	}
	f.Late = kind == linkSilent || kind == linkSlow || kind == framesLate || kind == commandsRepeated
	w.begin(f, lasts)
	if kind == linkReset || kind == subscribersKilled || kind == redisRestarted {
		for _, in := range victims {
			in.network.hangUp(kind == subscribersKilled)
		}
	}
	if kind == redisRestarted {
		w.redis.FlushAll()
	}
}

// begin records f as active from now on, for the given duration.
func (w *world) begin(f *fault, lasts time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f.Name = string(f.kind)
	f.Start = w.now()
	f.End = f.Start + lasts
	w.faults = append(w.faults, f)
}

// faultOn returns the active fault of the given kind that affects process, or nil.
func (w *world) faultOn(process uint16, kind faultKind) *fault {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, f := range w.faults {
		if f.kind == kind && f.hits(process) && w.now() < f.End {
			return f
		}
	}
	return nil
}
