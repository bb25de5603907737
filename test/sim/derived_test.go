package sim

// This file is the workload of derived values. A page is a value whose loader reads rows, other
// pages, or both. Nobody ever writes to a page. derived_rules_test.go checks the outcome.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
)

// A page names the build that made it, which tells the checker what the page was built from.
type page struct{ Key, Build int }

// A recipe is what the loader of a page reads.
type recipe struct {
	rows, pages []int
	untracked   []int // These rows are read under Untracked.
}

// recipes has the recipe for each page. A page whose only input is an absent row is absent too.
var recipes = []recipe{
	{rows: []int{1, 2}},
	{rows: []int{4, 9, 11}},
	{rows: []int{7}},
	{rows: []int{10}, untracked: []int{0}},
	{rows: []int{12, 13, 14}},
	{rows: []int{15}},
	{pages: []int{1}, rows: []int{8}},
	{pages: []int{2, 3}},
	{pages: []int{0, 5}, rows: []int{6}},
	{pages: []int{6}},
	{pages: []int{4, 7}, rows: []int{5}},
}

// tiers lists the pages by how deep their inputs go. A batch stays within a tier, so that no two
// loaders wait for each other. The first two tiers share a cache, which therefore reads itself.
var tiers = [][]int{{0, 1, 2, 3, 4, 5}, {6, 7, 8}, {9, 10}}

var pageCacheNames = []string{"pages", "books"}

// pageCacheOf returns the index in pageCacheNames of the cache that has a page.
func pageCacheOf(key int) int {
	if slices.Contains(tiers[2], key) {
		return 1
	}
	return 0
}

// rowsOfPage returns the rows that a page is built from, directly or not.
func rowsOfPage(key int) []int {
	rows := recipes[key].rows
	for _, inner := range recipes[key].pages {
		rows = slices.Concat(rows, rowsOfPage(inner))
	}
	return rows
}

// A pageCall is one read of pages, or one build, which is a run of their loader. Its End is 0 until
// it has returned. The world's mutex guards its fields.
type pageCall struct {
	history.Span
	id   int
	by   *instance
	keys []int
	err  error

	// pages are those that the call returned. An absent page is left out.
	pages map[int]page

	// These fields are set for reads only.
	deadline  history.Instant // Only a read that a build makes has a deadline.
	fromBatch bool            // The loader of a batch made the read, of its own cache.
	cancelled bool
	wasStale  bool

	// These fields are set for builds only.
	cause     *pageCall         // This read supplied the loader.
	rowReads  map[int]*call     // This has the read of rows that each page needed.
	pageReads map[int]*pageCall // This has the read of other pages that each page needed.
}

func (c *pageCall) isBuild() bool { return c.cause != nil }

func (c *pageCall) span() history.Span { return c.by.untilDeath(c.Span) }

func (c *pageCall) describe() string {
	text := fmt.Sprintf("process %d: page call #%d, read of %v gave %v", c.by.process, c.id, c.keys, c.pages)
	if c.isBuild() {
		text = fmt.Sprintf("process %d: page call #%d, build of %v for #%d", c.by.process, c.id, c.keys, c.cause.id)
	}
	for _, key := range c.keys {
		if read := c.rowReads[key]; read != nil {
			text += fmt.Sprintf(", rows %v", read.rows)
		}
		if read := c.pageReads[key]; read != nil {
			text += fmt.Sprintf(", pages %v", read.pages)
		}
	}
	return text + describeOutcome(c.Span, c.wasStale, c.err)
}

// openPageCaches opens as many of the derived caches as the instance's slot has.
func (in *instance) openPageCaches() {
	p := in.plan
	for _, name := range pageCacheNames[:in.PageCaches] {
		c, err := cache.New(in.client, name, cache.Options[int, page]{
			TTL: p.PageTTL, NotFoundTTL: p.PageTTL, Jitter: jitter, LockLease: p.Lease, LoadTimeout: loadTimeout,
			RefreshAhead: p.RefreshAhead, StaleWhileRevalidate: p.StaleWhileRevalidate, StaleIfError: p.StaleIfError,
			Strict: in.StrictPages, LocalBytes: in.PageBytes, MaxLoads: -1, ReplicaLag: p.ReplicaLag,
			MaxLag: 2 * p.MaxLag, // The bound must come from the rows' MaxLag, and not from this one.
		})
		if err != nil {
			panic(err)
		}
		in.pageCaches = append(in.pageCaches, c)
	}
}

func (w *world) readSomePages(rng *rand.Rand) {
	keys := slices.Clone(oneOf(rng, tiers...))
	rng.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	patience := oneOf(rng, 0, 0, 0, 0, between(rng, 1, 100*ms))
	w.anyInstance(rng).startReadOfPages(rng, keys[:oneOf(rng, 1, 1, 1, 2)], patience)
}

// startReadOfPageWith starts a read of some page that is built from a row, if there is one.
func (in *instance) startReadOfPageWith(rng *rand.Rand, row int) {
	var keys []int
	for key := range recipes {
		if slices.Contains(rowsOfPage(key), row) {
			keys = append(keys, key)
		}
	}
	if len(keys) > 0 {
		in.startReadOfPages(rng, []int{oneOf(rng, keys...)}, 0)
	}
}

// startReadOfPages starts a read, unless the instance has not opened the pages' cache. If patience
// is not 0, the read is cancelled after that time.
func (in *instance) startReadOfPages(rng *rand.Rand, keys []int, patience time.Duration) {
	takes := oneOf(rng, 0, between(rng, 0, 20*ms), between(rng, 0, 20*ms), between(rng, 20*ms, 300*ms))
	if pageCacheOf(keys[0]) >= len(in.pageCaches) || in.isIdle() && !in.plan.PagesWhileIdle {
		return
	}
	in.drivers.Go(func() {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		if patience > 0 {
			defer time.AfterFunc(patience, cancel).Stop()
		}
		_ = in.readPages(ctx, &pageCall{keys: keys}, takes)
	})
}

func (in *instance) openPageCall(c *pageCall) bool {
	return in.whileAlive(func() {
		c.id = len(in.pageCalls)
		c.by = in
		c.Start = in.now()
		in.pageCalls = append(in.pageCalls, c)
	})
}

// readPages makes and records the read c. If its loader runs, that waits for takes after its reads.
func (in *instance) readPages(ctx context.Context, c *pageCall, takes time.Duration) error {
	if !in.openPageCall(c) {
		return errDead
	}
	ctx, wasStale := cache.TrackStale(ctx)
	build := func(ctx context.Context, keys []int) (map[int]page, error) { return in.build(ctx, keys, c, takes) }

	var pages map[int]page
	var err error
	pageCache := in.pageCaches[pageCacheOf(c.keys[0])]
	if len(c.keys) > 1 {
		pages, err = pageCache.GetOrLoadMany(ctx, c.keys, build)
	} else {
		pages, err = getOrLoadOne(ctx, pageCache, c.keys[0], build)
	}
	in.whileAlive(func() {
		c.End = in.now()
		c.pages = pages
		c.err = err
		c.wasStale = wasStale()
		c.cancelled = ctx.Err() != nil
	})
	return err
}

// build is the loader of pages. It reads first and waits afterwards, so that an input can be
// written while it runs.
func (in *instance) build(ctx context.Context, keys []int, cause *pageCall, takes time.Duration) (map[int]page, error) {
	c := &pageCall{keys: keys, cause: cause, rowReads: make(map[int]*call), pageReads: make(map[int]*pageCall)}
	if !in.openPageCall(c) {
		return nil, errDead
	}
	pages := make(map[int]page)
	var err error
	for _, key := range keys {
		var found bool
		if found, err = in.readInputs(ctx, c, key, takes); err != nil {
			break
		}
		if found {
			pages[key] = page{Key: key, Build: c.id}
		}
	}
	if err == nil {
		time.Sleep(takes)
		err = ctx.Err()
	}
	in.whileAlive(func() {
		c.End = in.now()
		c.pages = pages
		c.err = err
	})
	return pages, err
}

// readInputs makes the reads of one page's recipe, and reports whether the page exists.
func (in *instance) readInputs(ctx context.Context, build *pageCall, key int, takes time.Duration) (found bool, err error) {
	r := recipes[key]
	if len(r.untracked) > 0 {
		_ = in.readInLoader(cache.Untracked(ctx), &call{keys: r.untracked})
	}
	if len(r.pages) > 0 {
		deadline, _ := ctx.Deadline()
		read := &pageCall{keys: r.pages, deadline: deadline.Sub(in.origin), by: in}
		read.fromBatch = len(build.keys) > 1 && pageCacheOf(key) == pageCacheOf(r.pages[0])
		in.whileAlive(func() { build.pageReads[key] = read })
		err = in.readPages(ctx, read, takes/2)
	}
	if err != nil || len(r.rows) == 0 {
		return true, err
	}
	read := &call{keys: r.rows}
	err = in.readInLoader(ctx, read)
	in.whileAlive(func() {
		build.rowReads[key] = read
		found = len(read.rows) > 0 || len(r.pages) > 0
	})
	return found, err
}

// readInLoader makes and records a read of rows under the context of a build.
func (in *instance) readInLoader(ctx context.Context, c *call) error {
	c.kind = history.KindRead
	c.name = "GetOrLoad"
	if len(c.keys) > 1 {
		c.name = "GetOrLoadMany"
	}
	deadline, _ := ctx.Deadline()
	c.waitLimit = waitLimit{Duration: time.Until(deadline), isDeadline: true}
	if err := ctx.Err(); err != nil {
		return err
	}
	return in.readUnder(ctx, c, 5*ms)
}
