package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/loader"
	"github.com/corral/corral/lock"
)

const (
	beatInterval = 10 * time.Millisecond
	slowLoad     = lease * 3 / 2 // only renewal keeps its lock
	leaderTerm   = 5 * lease     // long enough for a fault to take the lease away
)

// claims are what the short lock users choose from.
var claims = []claim{
	{locks: []int{simpleLock}}, {locks: []int{reentrantLock}}, {locks: []int{fencedLock}}, {locks: []int{fairLock}},
	{locks: []int{readWriteLock}}, {locks: []int{readWriteLock}, shared: true}, {locks: []int{fencedLock, reentrantLock}},
}

// A workload makes one instance's calls, and records them.
type workload struct {
	*subject
	shared  *shared
	process uint16
}

// start works until ctx ends. wait returns when every call has.
func (w *workload) start(ctx context.Context, seeds *rand.Rand) (wait func()) {
	go w.beat(w.begin(kindBeat, 0, 0))
	var workers sync.WaitGroup
	repeat := func(goroutines int, pause time.Duration, step func(*rand.Rand)) {
		for range goroutines {
			rng := rand.New(rand.NewPCG(seeds.Uint64(), 0))
			workers.Go(func() {
				for ctx.Err() == nil {
					step(rng)
					time.Sleep(upTo(rng, 2*pause))
				}
			})
		}
	}
	repeat(8, 10*time.Millisecond, w.readSome)
	repeat(1, 50*time.Millisecond, func(rng *rand.Rand) { w.read(context.Background(), rng.IntN(caches)*keysPerCache) })
	repeat(2, 80*time.Millisecond, w.writeSome)
	repeat(2, 30*time.Millisecond, func(rng *rand.Rand) { w.lock(ctx, claims[rng.IntN(len(claims))], upTo(rng, 4*time.Millisecond)) })
	for leader := leaderLock; leader < allLocks; leader++ {
		repeat(1, 10*time.Millisecond, func(*rand.Rand) { w.lock(ctx, claim{locks: []int{leader}}, leaderTerm) })
	}
	return workers.Wait
}

func upTo(rng *rand.Rand, d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }

func keyRange(first, n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = first + i
	}
	return keys
}

// isSlow is true of each cache's first key, which has a reader of its own.
func isSlow(key int) bool { return key%keysPerCache == 0 }

// someKeys returns n keys in a row from one cache. The lower a key, the hotter it is; none is slow.
func someKeys(rng *rand.Rand, n int) []int {
	u := rng.Float64()
	return keyRange(rng.IntN(caches)*keysPerCache+1+int(u*u*u*float64(keysPerCache-n)), n)
}

func (w *workload) begin(kind kind, key int, f flags) *event {
	return w.shared.add(event{span: span{start: now()}, kind: kind, key: uint16(key), process: w.process, flags: f})
}

// finish ends one call's events. Its error must be nil, or match allowed.
func (w *workload) finish(err, allowed error, events ...*event) {
	end := now()
	var outcome flags
	if err != nil {
		if outcome = flagNoAnswer; !errors.Is(err, allowed) {
			outcome |= flagWrong
			fmt.Fprintf(os.Stderr, "instance %d: %v\n", w.process, err)
		}
	}
	for _, e := range events {
		e.flags |= outcome
		e.end = end
	}
	w.shared.calls.Add(1)
}

// beat records this process's life from e on, so that its pauses and its outages show.
func (w *workload) beat(e *event) {
	for {
		time.Sleep(beatInterval)
		e.flags = w.health()
		next := w.begin(kindBeat, 0, 0)
		e.end, e = next.start, next
	}
}

func (w *workload) readSome(rng *rand.Rand) {
	for range 32 {
		w.read(context.Background(), someKeys(rng, 1)...)
	}
	ctx, hangUp := context.WithTimeout(context.Background(), upTo(rng, 5*time.Millisecond))
	defer hangUp()
	w.read(ctx, someKeys(rng, 1+rng.IntN(6))...)
}

// readBegan is the context key under which a loader finds when its read began.
type readBegan struct{}

func (w *workload) read(ctx context.Context, keys ...int) {
	c, strict := w.caches[keys[0]/keysPerCache], flags(0)
	if w.strict[keys[0]/keysPerCache] {
		strict = flagStrict
	}
	events := make([]*event, len(keys))
	for i, key := range keys {
		events[i] = w.begin(kindRead, key, strict)
	}
	ctx = context.WithValue(ctx, readBegan{}, events[0].start)

	var err error
	rows := make(map[int]row)
	if len(keys) == 1 {
		rows[keys[0]], err = c.GetOrLoad(ctx, keys[0], singly(w.load))
	} else {
		rows, err = c.GetOrLoadMany(ctx, keys, w.load)
	}
	for i, key := range keys {
		r, ok := rows[key]
		if err == nil && (!ok || r.Key != key || r.Version > w.shared.versions[key].Load()) {
			err = fmt.Errorf("a read of key %d returned %+v", key, r)
		}
		if events[i].value = r.Version; r.Set {
			events[i].flags |= flagSet
		}
	}
	w.finish(err, ctx.Err(), events...)
}

func singly(load loader.BatchFunc[int, row]) loader.Func[int, row] {
	return func(ctx context.Context, key int) (row, error) {
		rows, err := load(ctx, []int{key})
		return rows[key], err
	}
}

// load reads the source of truth and then dawdles, so that writes overtake it.
func (w *workload) load(ctx context.Context, keys []int) (map[int]row, error) {
	rows, events := make(map[int]row), make([]*event, len(keys))
	for i, key := range keys {
		events[i] = w.begin(kindLoad, key, 0)
		events[i].value = int64(ctx.Value(readBegan{}).(instant))
		rows[key] = row{Key: key, Version: w.shared.versions[key].Load()}
	}
	if isSlow(keys[0]) {
		time.Sleep(slowLoad)
	} else {
		time.Sleep(time.Duration(1+rows[keys[0]].Version%5) * time.Millisecond)
	}
	for _, e := range events {
		e.end = now()
	}
	return rows, nil
}

// writeSome commits new versions of some keys, and then tells the cache.
func (w *workload) writeSome(rng *rand.Rand) {
	ctx, key := context.Background(), rng.IntN(allKeys)
	c := w.caches[key/keysPerCache]
	var events []*event
	var err error
	switch n := rng.IntN(1000); {
	case n < 1:
		events = w.commit(keyRange(key-key%keysPerCache, keysPerCache), flagWide)
		err = c.Clear(ctx)
	case n < 60:
		events = w.commit(keyRange(key-key%keysPerTag, keysPerTag), flagWide)
		err = c.DeleteTags(ctx, tagOf(key))
	case n < 300:
		key = someKeys(rng, 1)[0]
		events = w.commit([]int{key}, flagSet)
		err = w.caches[key/keysPerCache].Set(ctx, key, row{Key: key, Version: events[0].value, Set: true})
	case n < 600:
		events = w.commit([]int{key}, 0)
		err = c.Delete(ctx, key)
	default:
		keys := someKeys(rng, 1+rng.IntN(2))
		key, events = keys[0], w.commit(keys, 0)
		err = w.caches[key/keysPerCache].Delete(ctx, keys...)
	}
	w.finish(err, cache.ErrUnavailable, events...)

	// The moment after a write is when an older value is likeliest to linger.
	if !isSlow(key) {
		w.read(ctx, key)
	}
}

func (w *workload) commit(keys []int, f flags) []*event {
	events := make([]*event, len(keys))
	for i, key := range keys {
		events[i] = w.begin(kindWrite, key, f)
		events[i].value = w.shared.versions[key].Add(1)
	}
	return events
}

// lock takes c, and keeps it for d or until ctx ends.
func (w *workload) lock(ctx context.Context, c claim, d time.Duration) {
	call := w.begin(kindLock, c.locks[0], 0)
	err := w.withLock(c, lease/2, func(held context.Context, token int64) { w.hold(ctx, held, c, token, d) })
	if errors.Is(err, lock.ErrNotAcquired) || errors.Is(err, lock.ErrLost) {
		err = nil
	}
	w.finish(err, lock.ErrUnavailable, call)
}

// hold records a hold. Each instant in it comes before a look at held
// that found it alive, so the history never overstates a hold.
func (w *workload) hold(ctx, held context.Context, c claim, token int64, d time.Duration) {
	granted := now()
	if held.Err() != nil {
		return
	}
	e := event{span: span{granted, granted}, kind: kindHold, process: w.process, value: token}
	if c.shared {
		e.flags = flagShared
	}
	var events []*event
	for _, key := range c.locks {
		e.key = uint16(key)
		events, e.value = append(events, w.shared.add(e)), 0 // the token is the first lock's
	}
	for t := granted; t < granted+d && ctx.Err() == nil; {
		time.Sleep(min(d, 5*time.Millisecond))
		if t = now(); held.Err() != nil {
			events[0].flags |= flagLost
			return
		}
		for _, e := range events {
			e.end = t
		}
	}
}
