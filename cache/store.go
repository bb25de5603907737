package cache

// This file is step 6 of the miss path in miss.go, which Set shares: new entries go into L2 and L1.

import (
	"fmt"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

// endLoad records that load has ended now, with one entry for each flight. It gives the entries
// their times and implied tags, and lists them in load.Results for L2.
func (c *Cache[K, V]) endLoad(load *l2.Load, flights []*flight[K, V], entries []builtEntry[V]) {
	load.Ended = monotime.Now()
	load.Results = make([]l2.Result, len(flights))
	for i, f := range flights {
		built := &entries[i]
		e := &built.item.Value
		load.Results[i] = l2.Result{
			Attempt: &f.attempt,
			Outcome: store.Stored,
			Encoded: built.encoded,
			Absent:  e.absent,
			Tags:    e.tags,
			TTL:     built.ttl,
			Grace:   c.l1.graceOf(e),
		}
		if built.encoded == nil {
			load.Results[i].Outcome = store.Uncacheable
		}

		e.loadBegan = load.Began
		e.tags, e.formsDeferred = c.entries.tagging.ImpliedSoFar(c.view, f.attempt.Key.Text, e.tags)
		c.entries.addAbsenceTag(e)
		if built.isCached() {
			c.entries.schedule(e, load.Ended.Add(built.ttl), built.ttl, load.Ended.Sub(load.Began))
		} else {
			e.refreshAt.Store(monotime.Forever)
		}
	}
}

// finishInL2 stores a load's results in L2 and releases its locks. The callers get the loader's
// value or error even if Redis fails, so only Close reports that failure.
func (c *Cache[K, V]) finishInL2(load l2.Load) {
	if err := c.l2.Finish(load); err != nil && c.closing() {
		err = fmt.Errorf("%w: cache %q could not free a load lock, which stays until its LockLease ends: %s",
			ErrUnavailable, c.name, err.Error())
		c.closeErr.Store(&err)
	}
}

// releaseLocks releases the load locks of flights that have no value to store.
func (c *Cache[K, V]) releaseLocks(flights []*flight[K, V], outcome store.Outcome) {
	var load l2.Load
	for _, f := range flights {
		load.Results = append(load.Results, l2.Result{Attempt: &f.attempt, Outcome: outcome})
	}
	c.finishInL2(load)
}

// setResult makes a new entry the result of f. It returns the change to make in L1 when f
// completes, or nil for none.
func (c *Cache[K, V]) setResult(f *flight[K, V], built *builtEntry[V], stored *l2.Result, mayKeep bool) (updateL1 func()) {
	it, id := built.item, stored.Key.ID
	it.Value.revision = stored.Revision
	f.entry = &it.Value
	f.origin = fromOwnLoad
	if built.localOnly != nil {
		c.warnings.localOnly(built.localOnly)
	}
	switch {
	case !built.isCached():
		c.warnings.uncacheable(built.err)
		return func() { c.l1.Delete(uint64(id)) } // The older value must not be served as stale.
	case stored.Refused:
		c.counts.refusedStores.Add(1)
	case mayKeep:
		size := c.l1.prepare(it, &stored.Key, f.tombstonesAtRead)
		return func() { c.l1.put(id, it, size) }
	}
	return nil
}
