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
	"github.com/corral/corral/internal/testenv/history"
	"github.com/corral/corral/loader"
	"github.com/corral/corral/lock"
)

const (
	beatInterval = 10 * time.Millisecond
	slowLoad     = lease * 3 / 2 // A slow load keeps its lock only by renewing the lease.
	longHold     = 5 * lease     // This is long enough for a fault to end the lease.
)

// lockSets are the choices of the goroutines that hold locks briefly.
var lockSets = []lockSet{
	{locks: []int{simpleLock}}, {locks: []int{reentrantLock}}, {locks: []int{fencedLock}}, {locks: []int{fairLock}},
	{locks: []int{readWriteLock}}, {locks: []int{readWriteLock}, shared: true}, {locks: []int{fencedLock, reentrantLock}},
}

// A workload makes one instance's calls, and records them.
type workload struct {
	*subject
	shared  *shared
	process uint16
}

// start runs the workload until ctx ends. The function that it returns waits for the last call to
// finish.
func (w *workload) start(ctx context.Context, seeds *rand.Rand) (wait func()) {
	go w.beat(w.begin(history.KindHeartbeat, 0, 0))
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
	if w.follower == nil {
		repeat(2, 80*time.Millisecond, w.writeSome)
	} else {
		repeat(2, 80*time.Millisecond, w.updateSome)
		repeat(1, beatInterval, func(*rand.Rand) { w.reportLeader() })
	}
	if w.pairs != nil {
		repeat(2, 5*time.Millisecond, w.readPair)
	}
	if w.pairs != nil && w.follower == nil { // A baseline has no ReplicaLag.
		repeat(1, 300*time.Millisecond, w.deleteBeforeCommit)
		repeat(1, 10*time.Millisecond, w.writeInTransaction)
	}
	repeat(2, 30*time.Millisecond, func(rng *rand.Rand) {
		w.lock(ctx, lockSets[rng.IntN(len(lockSets))], upTo(rng, 4*time.Millisecond))
	})
	for id := firstLongLock; id < allLocks; id++ {
		repeat(1, 10*time.Millisecond, func(*rand.Rand) { w.lock(ctx, lockSet{locks: []int{id}}, longHold) })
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

// isSlow reports whether key is a cache's first key, which loads slowly and has its own reader.
func isSlow(key int) bool { return key%keysPerCache == 0 }

// someKeys returns n consecutive keys of one cache, none of them slow. Lower keys are picked more
// often.
func someKeys(rng *rand.Rand, n int) []int {
	u := rng.Float64()
	return keyRange(rng.IntN(caches)*keysPerCache+1+int(u*u*u*float64(keysPerCache-n)), n)
}

func (w *workload) begin(kind history.Kind, key int, f history.Flags) *history.Event {
	return w.shared.add(history.Event{Span: history.Span{Start: now()}, Kind: kind, Key: uint16(key), Process: w.process, Flags: f})
}

// finish records the end of one call's events. An error that does not match allowed is flagged as
// wrong.
func (w *workload) finish(err, allowed error, events ...*history.Event) {
	end := now()
	var outcome history.Flags
	if err != nil {
		outcome = history.FlagNoAnswer
		if !errors.Is(err, allowed) {
			outcome |= history.FlagWrong
			fmt.Fprintf(os.Stderr, "instance %d: %v\n", w.process, err)
		}
	}
	for _, e := range events {
		e.Flags |= outcome
		e.End = end
	}
	w.shared.calls.Add(1)
}

// beat records a chain of heartbeats, starting with e, so that the history shows when this process
// was paused or could not reach Redis.
func (w *workload) beat(e *history.Event) {
	for {
		time.Sleep(beatInterval)
		e.Flags = w.health()
		next := w.begin(history.KindHeartbeat, 0, 0)
		e.End = next.Start
		e = next
	}
}

func (w *workload) readSome(rng *rand.Rand) {
	for range 32 {
		w.read(context.Background(), someKeys(rng, 1)...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), upTo(rng, 5*time.Millisecond))
	defer cancel()
	w.read(ctx, someKeys(rng, 1+rng.IntN(6))...)
}

// readBegan is the context key under which a loader finds when its read began.
type readBegan struct{}

func (w *workload) read(ctx context.Context, keys ...int) { _, _ = w.readRows(ctx, keys...) }

// readRows makes and records one read of keys, which must be in the same cache.
func (w *workload) readRows(ctx context.Context, keys ...int) (map[int]row, error) {
	c := w.caches[keys[0]/keysPerCache]
	events := make([]*history.Event, len(keys))
	for i, key := range keys {
		events[i] = w.beginRead(key, 0)
	}
	ctx = context.WithValue(ctx, readBegan{}, events[0].Start)
	ctx, wasStale := cache.TrackStale(ctx)

	var err error
	rows := make(map[int]row)
	if len(keys) == 1 {
		rows[keys[0]], err = c.GetOrLoad(ctx, keys[0], singly(w.load))
	} else {
		rows, err = c.GetOrLoadMany(ctx, keys, w.load)
	}
	return rows, w.finishRead(ctx, events, rows, wasStale(), err)
}

func (w *workload) beginRead(key int, f history.Flags) *history.Event {
	if w.strict[key/keysPerCache] {
		f |= history.FlagStrict
	}
	return w.begin(history.KindRead, key, f)
}

// finishRead records the outcome of a read. It returns err, or an error for a row that is wrong.
func (w *workload) finishRead(ctx context.Context, events []*history.Event, rows map[int]row, wasStale bool, err error) error {
	for _, e := range events {
		key := int(e.Key)
		r, ok := rows[key]
		valid := ok && r.Key == key && r.Version <= w.shared.versions[key].Load()
		if err == nil && !valid {
			err = fmt.Errorf("a read of key %d returned %+v", key, r)
		}
		e.Value = r.Version
		if r.Set {
			e.Flags |= history.FlagSet
		}
		if wasStale {
			e.Flags |= history.FlagStale
		}
	}
	allowed := ctx.Err()
	if w.loaders != nil && isDatabaseError(err) {
		allowed = err
	}
	w.finish(err, allowed, events...)
	return err
}

// singly adapts a batch loader to one key.
func singly(load loader.BatchFunc[int, row]) loader.Func[int, row] {
	return func(ctx context.Context, key int) (row, error) {
		rows, err := load(ctx, []int{key})
		return rows[key], err
	}
}

// load is the loader. It reads the source of truth first and waits afterwards, so that a write can
// make its result stale while it runs.
func (w *workload) load(ctx context.Context, keys []int) (map[int]row, error) {
	rows := make(map[int]row)
	events := make([]*history.Event, len(keys))
	for i, key := range keys {
		events[i] = w.begin(history.KindLoad, key, 0)
		events[i].Value = int64(ctx.Value(readBegan{}).(history.Instant))
		rows[key] = row{Key: key, Version: w.shared.versions[key].Load()}
	}
	var err error
	if w.loaders != nil {
		rows, err = w.query(ctx, keys)
	}
	if isSlow(keys[0]) {
		time.Sleep(slowLoad)
	} else {
		time.Sleep(time.Duration(1+rows[keys[0]].Version%5) * time.Millisecond)
	}
	for _, e := range events {
		e.End = now()
	}
	return rows, err
}

// writeSome commits new versions of some keys, and then makes the matching write on the cache.
func (w *workload) writeSome(rng *rand.Rand) {
	ctx, key := context.Background(), rng.IntN(allKeys)
	c := w.caches[key/keysPerCache]
	var events []*history.Event
	var err error
	switch n := rng.IntN(1000); {
	case n < 1:
		events = w.commit(keyRange(key-key%keysPerCache, keysPerCache), history.FlagWide)
		err = c.Clear(ctx)
	case n < 60:
		events = w.commit(keyRange(key-key%keysPerTag, keysPerTag), history.FlagWide)
		err = c.DeleteTags(ctx, tagOf(key))
	case n < 300:
		key = someKeys(rng, 1)[0]
		events = w.commit([]int{key}, history.FlagSet)
		err = w.caches[key/keysPerCache].Set(ctx, key, row{Key: key, Version: events[0].Value, Set: true})
	case n < 600:
		events = w.commit([]int{key}, 0)
		err = c.Delete(ctx, key)
	default:
		keys := someKeys(rng, 1+rng.IntN(2))
		key = keys[0]
		events = w.commit(keys, 0)
		err = w.caches[key/keysPerCache].Delete(ctx, keys...)
	}
	w.finish(err, cache.ErrUnavailable, events...)

	// A stale value is most likely to be served right after a write.
	if !isSlow(key) {
		w.read(ctx, key)
	}
}

func (w *workload) commit(keys []int, f history.Flags) []*history.Event {
	events := make([]*history.Event, len(keys))
	for i, key := range keys {
		events[i] = w.begin(history.KindWrite, key, f)
		events[i].Value = w.shared.versions[key].Add(1)
	}
	return events
}

// lock acquires the locks in c, and holds them for d or until ctx ends.
func (w *workload) lock(ctx context.Context, c lockSet, d time.Duration) {
	call := w.begin(history.KindLock, c.locks[0], 0)
	err := w.withLock(c, lease/2, func(held context.Context, token int64) { w.hold(ctx, held, c, token, d) })
	if errors.Is(err, lock.ErrNotAcquired) || errors.Is(err, lock.ErrLost) {
		err = nil
	}
	w.finish(err, lock.ErrUnavailable, call)
}

// hold records how long the locks were held. It reads the clock before each check that held is
// still alive, so the history never overstates a hold.
func (w *workload) hold(ctx, held context.Context, c lockSet, token int64, d time.Duration) {
	acquired := now()
	if held.Err() != nil {
		return
	}
	e := history.Event{Span: history.Span{Start: acquired, End: acquired}, Kind: history.KindHold, Process: w.process, Value: token}
	if c.shared {
		e.Flags = history.FlagShared
	}
	var events []*history.Event
	for _, key := range c.locks {
		e.Key = uint16(key)
		events = append(events, w.shared.add(e))
		e.Value = 0 // Only the first lock has a token.
	}
	for t := acquired; t < acquired+d && ctx.Err() == nil; {
		time.Sleep(min(d, 5*time.Millisecond))
		t = now()
		if held.Err() != nil {
			events[0].Flags |= history.FlagLost
			return
		}
		for _, e := range events {
			e.End = t
		}
	}
}
