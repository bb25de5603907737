package faults

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/internal/testenv/history"
)

const poolBlocked = "pool blocked"

const (
	poolBlockedFor = 4 * time.Second  // longer than pageMaxLag, and than a follower waits for its database
	hitsBackWithin = 15 * time.Second // of the end of the block
	hitsWindow     = time.Second
	leastHitRatio  = 0.9 // over one hitsWindow, for hits to count as back
)

// noHits is the anomaly of an instance whose hits are not back within hitsBackWithin.
const noHits history.Anomaly = "hits did not come back"

// While the pool is blocked, and afterwards, each instance also reads a third cache, of pages. It
// is too large to be reloaded within its MaxLag: the fleet's 16 connections load 160 keys a second.
// So its hits come back only if following does, and until then its loads keep the pools busy.
const (
	pageKeys     = 1024 // they come after allKeys, so no row changes them
	pageReaders  = 48
	pageLoadTime = 100 * time.Millisecond
	pagePause    = 100 * time.Millisecond // between one reader's reads, on average

	// pageMaxLag is longer than maxLag, so that a leader which only lacks CPU still keeps up, and
	// one that queues for the pool does not.
	pageMaxLag = 3 * time.Second
)

// A recovery is how one instance fared after its pool was blocked.
type recovery struct {
	process uint16
	history.Span
	hitsBack bool // at the end of the Span, which starts when the block ends
}

// blockPools blocks the pools of all instances at once, as a slow query does that each of them
// runs.
func blockPools(r *round, _ target) error {
	var group errgroup.Group
	for slot, in := range r.instances {
		group.Go(func() error { return in.obey(order{Fault: poolBlocked, Slot: slot, For: poolBlockedFor}) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for slot, in := range r.instances {
		outcome := &r.memory.recoveries[slot]
		span := history.Span{Start: history.Instant(outcome.start.Load()), End: history.Instant(outcome.end.Load())}
		r.recoveries = append(r.recoveries, recovery{in.id, span, outcome.hitsBack.Load()})
	}
	return nil
}

// blockPool is an instance's part of blockPools.
func (w *workload) blockPool(o order) error {
	if err := w.fillPages(); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	for range pageReaders {
		readers.Go(func() { w.readPages(ctx) })
	}

	if err := w.loaders.Block(o.For); err != nil {
		return err
	}
	outcome := &w.shared.recoveries[o.Slot]
	outcome.start.Store(int64(now()))
	outcome.hitsBack.Store(w.awaitHits())
	outcome.end.Store(int64(now()))
	return nil
}

// fillPages caches every page without a query, so that all reads hit before the block.
func (w *workload) fillPages() error {
	_, err := w.pages.GetOrLoadMany(context.Background(), keyRange(allKeys, pageKeys), func(_ context.Context, keys []int) (map[int]int, error) {
		pages := make(map[int]int)
		for _, key := range keys {
			pages[key] = key
		}
		return pages, nil
	})
	return err
}

func (w *workload) readPages(ctx context.Context) {
	for ctx.Err() == nil {
		// A read that fails counts as a miss, which is all that is judged here.
		_, _ = w.pages.GetOrLoad(ctx, allKeys+rand.IntN(pageKeys), func(ctx context.Context, key int) (int, error) {
			return key, w.loaders.Sleep(context.WithoutCancel(ctx), pageLoadTime)
		})
		time.Sleep(rand.N(2 * pagePause))
	}
}

// awaitHits reports whether nearly all reads of pages hit for a whole window, within
// hitsBackWithin.
func (w *workload) awaitHits() bool {
	for range hitsBackWithin / hitsWindow {
		before := w.pages.Stats()
		time.Sleep(hitsWindow)
		after := w.pages.Stats()
		hits := after.LocalHits + after.RemoteHits - before.LocalHits - before.RemoteHits
		reads := hits + after.Misses - before.Misses
		if reads >= pageReaders && float64(hits) >= leastHitRatio*float64(reads) {
			return true
		}
	}
	return false
}
