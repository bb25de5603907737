package cache

// This file implements Options.Audit, which compares a sample of hits with what the loader returns.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/value/diff"
)

// maxAudited is how many keys of a cache can be under audit at once. Further hits go unchecked.
const maxAudited = 1024

var errAuditPreempted = errors.New("corral/cache: an audit's load gave way to a caller's")

// An auditor tracks the keys that are under audit.
type auditor struct {
	loadMu sync.Mutex // Audits call the loader one at a time.

	mu   sync.Mutex
	keys map[keyid.ID]bool
}

func (a *auditor) begin(id keyid.ID) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.keys[id] || len(a.keys) == maxAudited {
		return false
	}
	a.keys[id] = true
	return true
}

func (a *auditor) end(id keyid.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.keys, id)
}

// An auditedHit is a hit that is under audit.
type auditedHit[K comparable, V any] struct {
	key      K
	storeKey store.Key
	cached   *entry[V]
	loaded   *entry[V] // This is the result of the audit's latest load.
	field    string    // This is the first field in which cached and loaded differ.
}

func (c *Cache[K, V]) sampleForAudit() bool { return rand.Float64() < c.opts.Audit }

// startAudits checks, in the background, the hits among reads that were sampled.
func (c *Cache[K, V]) startAudits(ctx context.Context, reads []read[K, V], load anyLoader[K, V]) {
	if !slices.ContainsFunc(reads, func(rd read[K, V]) bool { return rd.needsAudit }) {
		return
	}
	values, err := c.backgroundValues(ctx)
	if err != nil {
		c.warnings.report(warnAudit, err)
		return
	}
	var hits []*auditedHit[K, V]
	for _, rd := range reads {
		// A provisional value may well differ from a new load, and will be replaced anyway.
		if !rd.needsAudit || monotime.Now() >= rd.entry.expires || rd.entry.recheck.IsSet() {
			continue
		}
		if storeKey, err := c.keyOf(rd.key); err == nil && c.auditor.begin(storeKey.ID) {
			key := c.keys.Detach(rd.key, storeKey.Text)
			hits = append(hits, &auditedHit[K, V]{key: key, storeKey: storeKey, cached: rd.entry})
		}
	}
	for chunk := range slices.Chunk(hits, c.opts.MaxBatch) {
		c.tasks.Go(func() { c.audit(values, chunk, load) })
	}
}

// audit reports and removes the hits that are wrong.
//
// A difference may only mean that a write is on its way, so the entry must still be served MaxLag
// later. The key is then loaded again, in case it was the loader that lagged. If that gives a third
// value, the entry gets one more MaxLag.
func (c *Cache[K, V]) audit(values context.Context, hits []*auditedHit[K, V], load anyLoader[K, V]) {
	// keep ends the audit of each hit that fails test.
	keep := func(test func(i int, hit *auditedHit[K, V]) bool) {
		var kept []*auditedHit[K, V]
		for i, hit := range hits {
			if test(i, hit) {
				kept = append(kept, hit)
			} else {
				c.auditor.end(hit.storeKey.ID)
			}
		}
		hits = kept
	}

	for round := 0; round < 2 && len(hits) > 0; round++ {
		entries := c.loadForAudit(values, hits, load)
		loadedAt := monotime.Now()
		if round == 0 {
			c.counts.audited.Add(uint64(len(entries)))
		}
		keep(func(i int, hit *auditedHit[K, V]) bool { return entries != nil && c.compare(hit, &entries[i]) })
		caughtUp := len(hits) > 0 && c.waitForWrites(loadedAt)
		keep(func(_ int, hit *auditedHit[K, V]) bool { return caughtUp && c.stillServed(hit) })
	}
	for _, hit := range hits {
		c.reportWrong(hit)
		c.auditor.end(hit.storeKey.ID)
	}
}

// compare compares a hit with a new load, and reports whether the audit must go on. If two loads
// in a row agree with each other and not with the hit, it reports the hit as wrong.
func (c *Cache[K, V]) compare(hit *auditedHit[K, V], built *builtEntry[V]) (undecided bool) {
	previous := hit.loaded
	hit.loaded = &built.item.Value
	hit.field = c.difference(hit.cached, hit.loaded)
	if hit.field == "" || built.err != nil {
		return false
	}
	if previous == nil || c.difference(previous, hit.loaded) != "" {
		return true
	}
	c.reportWrong(hit)
	return false
}

// difference returns the first field in which two entries differ, or "" if they are equal.
func (c *Cache[K, V]) difference(a, b *entry[V]) string {
	switch {
	case a.absent != b.absent:
		return c.codec.TypeName()
	case a.absent:
		return ""
	}
	if found, ok := errors.AsType[*diff.Difference](c.codec.Compare(&a.value, &b.value)); ok {
		return found.Path
	}
	return ""
}

// loadForAudit returns a new entry for each hit, or nil if it cannot load them. It takes a permit
// only if one is free, and cancels its load as soon as a caller needs that permit.
func (c *Cache[K, V]) loadForAudit(values context.Context, hits []*auditedHit[K, V], load anyLoader[K, V]) []builtEntry[V] {
	c.auditor.loadMu.Lock()
	defer c.auditor.loadMu.Unlock()

	// These flights never enter the singleflight table, so no caller joins them.
	m := c.newBackgroundMiss(values, load)
	for _, hit := range hits {
		m.addFlight(hit.key, hit.storeKey)
	}
	ctx, cancel := context.WithCancelCause(c.tasks.Ctx)
	defer cancel(nil)
	defer m.request.Release()
	if !m.request.TryAcquire() {
		if _, err := m.request.Wait(ctx, c.opts.LoadTimeout, func() bool { return true }); err != nil {
			return nil
		}
	}
	stopYielding := c.limiter.WhenFull(func() { cancel(errAuditPreempted) })
	defer stopYielding()

	// The adaptive limit need not watch an audit, which gives way to callers by itself.
	entries, _, err := m.runLoader(ctx, m.toFetch, c.opts.LoadTimeout, false)
	if err != nil && ctx.Err() == nil {
		c.counts.loadErrors.Add(uint64(len(hits)))
		c.warnings.report(warnAudit, err)
	}
	return entries
}

// waitForWrites waits for MaxLag, and reports whether every write and every followed commit from
// before t has then been applied here.
func (c *Cache[K, V]) waitForWrites(t monotime.Time) bool {
	select {
	case <-time.After(c.opts.MaxLag):
	case <-c.tasks.Ctx.Done():
		return false
	}
	return c.l2.CatchUp(monotime.Now()) == nil && c.view.Follower.Watermark() >= t && c.l2.Stats().Pending == 0
}

// stillServed reports whether the very entry that was hit is still in L1 or L2.
func (c *Cache[K, V]) stillServed(hit *auditedHit[K, V]) bool {
	if c.l1.resident(&hit.storeKey) == hit.cached {
		now := monotime.Now()
		return now < hit.cached.expires && hit.cached.inputs.Fresh(now)
	}
	found, result := l2.Peek(c.l2, hit.storeKey)
	if result != l2.Found || found.Revision != hit.cached.revision {
		return false
	}
	if !hit.cached.hasAbsenceTag() {
		return true
	}
	_, valid := c.l2.CheckAbsence(new(l2.Attempt), found)
	return valid
}

func (c *Cache[K, V]) reportWrong(hit *auditedHit[K, V]) {
	err := c.remove(c.tasks.Ctx, &l2.Removal{Keys: []store.Key{hit.storeKey}})
	if errors.Is(err, ErrClosed) {
		return
	}
	c.counts.wrong.Add(1)
	c.warnings.log(warnWrong, fmt.Errorf("it differs in %s", hit.field))
	c.client.onWrong(WrongInfo{Cache: c.name, Key: hit.storeKey.Text, Field: hit.field})
}
