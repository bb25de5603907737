package sim

import (
	"math/rand/v2"
	"slices"
	"time"
)

// startWorkload makes calls until runEnd.
func (w *world) startWorkload(seeds *rand.Rand) {
	w.every(seeds, 20*ms, func(rng *rand.Rand) { w.anyInstance(rng).readSome(rng) })
	w.every(seeds, oneOf(seeds, 200*ms, 600*ms), w.writeThenRead)
	w.every(seeds, 700*ms, w.stampede)
	w.every(seeds, 1500*ms, w.runOfHits)
	if w.plan.Bystanders > 0 {
		w.every(seeds, 5*time.Second, w.streamOfWrites)
	}
	if w.plan.PageTTL > 0 {
		w.every(seeds, 50*ms, w.readSomePages)
	}
	w.startLateWrites(seeds)
}

// every starts step again and again until runEnd, with that pause on average. Each step has its own
// goroutine and random generator, so the seed fixes the steps and their start times, however long
// each step takes.
func (w *world) every(seeds *rand.Rand, pause time.Duration, step func(*rand.Rand)) {
	rng := fork(seeds)
	w.drivers.Go(func() {
		for {
			time.Sleep(between(rng, 0, 2*pause))
			if w.now() >= runEnd {
				return
			}
			own := fork(rng)
			w.drivers.Go(func() { step(own) })
		}
	})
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
			reader.startReadOfPageWith(rng, keys[0])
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
