package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
)

// startWorkload makes calls until runEnd. Each step has its own goroutine and random generator, so
// the seed fixes the steps and their start times, however long each step takes.
func (w *world) startWorkload(seeds *rand.Rand) {
	every := func(pause time.Duration, step func(*rand.Rand)) {
		rng := fork(seeds)
		w.drivers.Go(func() {
			for w.now() < runEnd {
				time.Sleep(between(rng, 0, 2*pause))
				own := fork(rng)
				w.drivers.Go(func() { step(own) })
			}
		})
	}
	every(20*ms, func(rng *rand.Rand) { w.anyInstance(rng).readSome(rng) })
	every(oneOf(seeds, 200*ms, 600*ms), w.writeThenRead)
	every(700*ms, w.stampede)
	every(1500*ms, w.runOfHits)
	if w.plan.Bystanders > 0 {
		every(5*time.Second, w.streamOfWrites)
	}
}

func fork(rng *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(rng.Uint64(), 0)) }

func (w *world) anyInstance(rng *rand.Rand) *instance { return oneOf(rng, w.fleet()...) }

// someKeys returns n different keys. The lower a key, the hotter it is.
func someKeys(rng *rand.Rand, n int) (keys []int) {
	for len(keys) < n {
		if key := min(rng.IntN(keyCount), rng.IntN(keyCount)); !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (w *world) someLoadTime(rng *rand.Rand) time.Duration {
	switch n := rng.IntN(100); {
	case n < 3:
		return w.plan.Lease * 5 / 4 // The load keeps its lock only by renewing the lease.
	case n < 20:
		return between(rng, 50*ms, 500*ms)
	}
	return between(rng, ms, 20*ms)
}

func (in *instance) readSome(rng *rand.Rand) {
	name := oneOf(rng, "GetOrLoad", "GetOrLoad", "GetOrLoad", "GetOrLoad", "GetOrLoadMany", "GetOrLoadMany", "Get", "GetMany")
	n := 1
	if name == "GetOrLoadMany" || name == "GetMany" {
		n += rng.IntN(6)
	}
	limit := oneOf(rng, 0, 0, 0, 0, between(rng, 1, 4*in.plan.Latency), between(rng, 1, 200*ms))
	wait := waitLimit{Duration: limit, isDeadline: oneOf(rng, false, true)}
	in.read(name, someKeys(rng, n), in.someLoadTime(rng), wait)
}

// writeThenRead reads right after a write, when a stale value is most likely to be served.
func (w *world) writeThenRead(rng *rand.Rand) {
	in := w.anyInstance(rng)
	name := oneOf(rng, "Delete", "Delete", "Delete", "Set", "Set", "SetMany", "DeleteTags", "DeleteTags")
	keys := someKeys(rng, 1+rng.IntN(2))
	if rng.IntN(25) == 0 {
		name = "Clear"
	}
	in.write(name, keys)
	for _, reader := range w.fleet() {
		takes := w.someLoadTime(rng)
		if reader == in || reader.Strict {
			w.drivers.Go(func() { reader.read("GetOrLoad", keys[:1], takes, waitLimit{}) })
		}
	}
}

// stampede makes every instance miss one key, so that all but one wait for the load lock. Half the
// time, a write then revokes that lock.
func (w *world) stampede(rng *rand.Rand) {
	keys := someKeys(rng, 1)
	w.anyInstance(rng).write("Delete", keys)
	time.Sleep(4 * w.plan.Latency)
	takes := oneOf(rng, 30*ms, 500*ms, 500*ms, w.plan.Lease*5/4)
	for _, in := range w.fleet() {
		w.drivers.Go(func() { in.read("GetOrLoad", keys, takes, waitLimit{}) })
	}
	if rng.IntN(2) == 0 {
		time.Sleep(between(rng, 10*ms, 100*ms))
		w.writeAndReadBack(oneOf(rng, "Delete", "Delete", "Set", "DeleteTags"), keys, rng)
	}
}

// runOfHits makes an instance read one key repeatedly. An instance without L1 then switches to
// plain reads.
func (w *world) runOfHits(rng *rand.Rand) {
	fleet, keys := w.fleet(), someKeys(rng, 1)
	in := fleet[max(slices.IndexFunc(fleet, func(in *instance) bool { return in.LocalBytes < 0 }), 0)]
	for range 40 {
		in.read("GetOrLoad", keys, ms, waitLimit{})
	}
}

// streamOfWrites writes faster than a large fleet sends notifications, so that they are batched.
func (w *world) streamOfWrites(rng *rand.Rand) {
	for range 20 {
		own := fork(rng)
		w.drivers.Go(func() {
			w.writeAndReadBack(oneOf(own, "Delete", "Delete", "Set", "DeleteTags"), someKeys(own, 1), own)
		})
		time.Sleep(between(rng, 0, 4*ms))
	}
}

func (w *world) writeAndReadBack(name string, keys []int, rng *rand.Rand) {
	in := w.anyInstance(rng)
	in.write(name, keys)
	if rng.IntN(2) == 0 {
		in.read("GetOrLoad", keys, w.someLoadTime(rng), waitLimit{})
	}
}

// A waitLimit is how long a caller waits before its context ends. Zero means no limit.
type waitLimit struct {
	time.Duration
	isDeadline bool // The context has a deadline. Otherwise it is cancelled without warning.
}

// read makes and records one read. If its loader runs, the load lasts for takes.
func (in *instance) read(name string, keys []int, takes time.Duration, wait waitLimit) {
	c := &call{kind: history.KindRead, name: name, keys: keys, waitLimit: wait}
	now := in.now()
	idle := in.goesIdle && in.plan.Idle.Start < now && now < in.plan.Idle.End
	if idle || !in.open(c, func() {}) {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	switch {
	case wait.Duration == 0:
	case wait.isDeadline:
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, wait.Duration)
		defer stop()
	default:
		defer time.AfterFunc(wait.Duration, cancel).Stop()
	}
	ctx, wasStale := cache.TrackStale(ctx)

	var (
		rows  map[int]row
		one   row
		found bool
		err   error
	)
	switch name {
	case "GetOrLoad":
		one, err = in.cache.GetOrLoad(ctx, keys[0], func(ctx context.Context, key int) (row, error) {
			return in.loadOne(ctx, key, c, takes)
		})
		found = err == nil
		if errors.Is(err, cache.ErrNotFound) {
			err = nil
		}
	case "GetOrLoadMany":
		rows, err = in.cache.GetOrLoadMany(ctx, keys, func(ctx context.Context, keys []int) (map[int]row, error) {
			return in.load(ctx, keys, c, takes)
		})
	case "Get":
		one, found, err = in.cache.Get(ctx, keys[0])
	case "GetMany":
		rows, err = in.cache.GetMany(ctx, keys)
	}
	if found {
		rows = map[int]row{keys[0]: one}
	}
	in.whileAlive(func() {
		c.End = in.now()
		c.rows = rows
		c.err = err
		c.wasStale = wasStale()
		if ctx.Err() != nil {
			c.cancelledAt = c.Start + wait.Duration
		}
	})
}

// write commits a new version of every key that the named write affects, and then makes that write
// on the cache.
func (in *instance) write(name string, keys []int) {
	c := &call{kind: history.KindWrite, name: name, keys: keys}
	tags := tagsOf(keys[0])
	reach := func(reached func(key int) bool) {
		c.keys = nil
		c.flags = history.FlagWide
		for key := range keyCount {
			if reached(key) {
				c.keys = append(c.keys, key)
			}
		}
	}
	switch {
	case name == "Set":
		c.keys = keys[:1]
		c.flags = history.FlagSet
	case name == "SetMany":
		c.flags = history.FlagSet
	case name == "Clear":
		reach(func(int) bool { return true })
	case name == "DeleteTags" && in.plan.Tags && tags != nil:
		tags = tags[len(keys)-1:][:1]
		reach(func(key int) bool { return slices.Contains(tagsOf(key), tags[0]) })
	default:
		c.name = "Delete"
	}
	if !in.open(c, func() { in.commitLocked(c) }) {
		return
	}
	var err error
	ctx := context.Background()
	switch c.name {
	case "Set":
		err = in.cache.Set(ctx, keys[0], c.rows[keys[0]])
	case "SetMany":
		err = in.cache.SetMany(ctx, c.rows)
	case "Clear":
		err = in.cache.Clear(ctx)
	case "DeleteTags":
		err = in.cache.DeleteTags(ctx, tags...)
	case "Delete":
		err = in.cache.Delete(ctx, keys...)
	}
	in.whileAlive(func() {
		c.End = in.now()
		c.err = err
	})
}
