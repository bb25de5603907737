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
	// poolBlockedFor is longer than pageMaxLag, and longer than a follower's database timeout.
	poolBlockedFor = 4 * time.Second

	// Hits count as back once leastHitRatio of the reads in one hitsWindow are hits. That must
	// happen within hitsBackWithin of the end of the block.
	hitsBackWithin = 15 * time.Second
	hitsWindow     = time.Second
	leastHitRatio  = 0.9
)

// noHits is the anomaly of an instance whose hits are not back within hitsBackWithin.
const noHits history.Anomaly = "hits did not come back"

// While the pool is blocked, and afterwards, each instance also reads a third cache, of pages. The
// fleet's 16 connections load 160 keys a second, so this cache is too large to reload within its
// MaxLag. Its hits therefore come back only if following resumes, and until then its loads keep the
// pools busy.
const (
	pageKeys     = 1024 // Page keys start at allKeys, so no commit changes them.
	pageReaders  = 48
	pageLoadTime = 100 * time.Millisecond
	pagePause    = 100 * time.Millisecond // This is the mean pause between one reader's reads.

	// pageMaxLag is longer than maxLag, so that a leader that is only short of CPU still keeps up,
	// while a leader that queues for the pool does not.
	pageMaxLag = 3 * time.Second
)

// A recovery records how one instance did after its pool was blocked. Its Span starts when the
// block ends.
type recovery struct {
	process uint16
	history.Span
	hitsBack bool // Hits were back at the end of the Span.
}

// blockPools blocks the pools of all instances at once, as a slow query would if every instance ran
// it.
func blockPools(r *round, _ target) error {
	var group errgroup.Group
	for slot, in := range r.instances {
		group.Go(func() error { return in.inject(faultRequest{Fault: poolBlocked, Slot: slot, For: poolBlockedFor}) })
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
func (w *workload) blockPool(req faultRequest) error {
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

	if err := w.loaders.Block(req.For); err != nil {
		return err
	}
	outcome := &w.shared.recoveries[req.Slot]
	outcome.start.Store(int64(now()))
	outcome.hitsBack.Store(w.awaitHits())
	outcome.end.Store(int64(now()))
	return nil
}

// fillPages caches every page without a query, so that all reads hit before the block.
func (w *workload) fillPages() error {
	keys := keyRange(allKeys, pageKeys)
	_, err := w.pages.GetOrLoadMany(context.Background(), keys, func(_ context.Context, keys []int) (map[int]int, error) {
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
		// Only the hit ratio is checked here, and a failed read counts as a miss.
		_, _ = w.pages.GetOrLoad(ctx, allKeys+rand.IntN(pageKeys), func(ctx context.Context, key int) (int, error) {
			return key, w.loaders.Sleep(context.WithoutCancel(ctx), pageLoadTime)
		})
		time.Sleep(rand.N(2 * pagePause))
	}
}

// awaitHits reports whether, within hitsBackWithin, there is a window in which nearly all reads of
// pages hit.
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
