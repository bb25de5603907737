package cache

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

// maxAudited is how many keys of a cache are under audit at once. Other hits go unchecked
// meanwhile.
const maxAudited = 1024

var errAuditYields = errors.New("corral/cache: an audit's load gave way to a caller's")

// An auditor has the keys that are under audit, and lets their loads run one at a time.
type auditor struct {
	turn sync.Mutex

	mu   sync.Mutex
	keys map[keyid.ID]bool
}

func (a *auditor) begin(id keyid.ID) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.keys[id] || len(a.keys) == maxAudited {
		return false
	}
	if a.keys == nil {
		a.keys = make(map[keyid.ID]bool)
	}
	a.keys[id] = true
	return true
}

func (a *auditor) end(id keyid.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.keys, id)
}

// A suspect is a hit under audit.
type suspect[K comparable, V any] struct {
	key    K
	ref    store.Key
	cached *entry[V]
	loaded *entry[V] // by the last load that differed
	field  string
}

// picksForAudit decides for one hit.
func (c *Cache[K, V]) picksForAudit() bool { return rand.Float64() < c.opts.Audit }

// auditPicked checks the hits among reads that were picked, in the background.
func (c *Cache[K, V]) auditPicked(ctx context.Context, reads []read[K, V], load source[K, V]) {
	if !slices.ContainsFunc(reads, func(rd read[K, V]) bool { return rd.picked }) {
		return
	}
	values, err := c.refreshValues(ctx)
	if err != nil {
		c.notices.report(noticeAudit, err)
		return
	}
	var suspects []suspect[K, V]
	for i := range reads {
		if rd := &reads[i]; rd.picked && monotime.Now() < rd.entry.expires {
			if ref, err := c.keyOf(rd.key); err == nil && c.auditor.begin(ref.ID) {
				suspects = append(suspects, suspect[K, V]{key: c.keys.Detach(rd.key, ref.Text), ref: ref, cached: rd.entry})
			}
		}
	}
	for chunk := range slices.Chunk(suspects, c.opts.MaxBatch) {
		c.tasks.Go(func() { c.audit(values, chunk, load) })
	}
}

// audit takes a difference for a finding only once it has outlasted MaxLag, in which a write would
// have removed the entry. It then loads again, in case the loader was the one that lagged. A value
// that has changed once more gets its own MaxLag.
func (c *Cache[K, V]) audit(values context.Context, suspects []suspect[K, V], load source[K, V]) {
	// keep ends the audit of the suspects that fail a test.
	keep := func(test func(*suspect[K, V]) bool) {
		var kept []suspect[K, V]
		for _, s := range suspects {
			if test(&s) {
				kept = append(kept, s)
			} else {
				c.auditor.end(s.ref.ID)
			}
		}
		suspects = kept
	}
	for round := 0; round < 2 && len(suspects) > 0; round++ {
		drafts := c.reload(values, suspects, load)
		loadedAt := monotime.Now()
		keep(func(s *suspect[K, V]) bool {
			if drafts == nil {
				return false
			}
			d := &drafts[0]
			drafts = drafts[1:]
			if round == 0 {
				c.counts.audited.Add(1)
			}
			return c.differs(s, d)
		})
		caughtUp := len(suspects) > 0 && c.outwait(loadedAt)
		keep(func(s *suspect[K, V]) bool { return caughtUp && c.stillServed(s) })
	}
	keep(func(s *suspect[K, V]) bool {
		c.reportWrong(s)
		return false
	})
}

// differs reports whether s remains a suspect after another load. If that repeats the last, s is
// wrong.
func (c *Cache[K, V]) differs(s *suspect[K, V], d *draft[V]) bool {
	loaded, last := &d.item.Value, s.loaded
	s.loaded, s.field = loaded, c.difference(s.cached, loaded)
	if s.field == "" || d.err != nil {
		return false
	}
	if last == nil || c.difference(last, loaded) != "" {
		return true
	}
	c.reportWrong(s)
	return false
}

// difference returns the first field in which two entries differ, or "".
func (c *Cache[K, V]) difference(a, b *entry[V]) string {
	switch {
	case a.absent != b.absent:
		return c.entries.route.Name()
	case a.absent:
		return ""
	}
	if finding, ok := errors.AsType[*diff.Difference](c.entries.route.Compare(&a.value, &b.value)); ok {
		return finding.Path
	}
	return ""
}

// reload returns a draft for each suspect, or nil. It takes only a place that is free, and gives
// that up for a caller's load.
func (c *Cache[K, V]) reload(values context.Context, suspects []suspect[K, V], load source[K, V]) []draft[V] {
	c.auditor.turn.Lock()
	defer c.auditor.turn.Unlock()
	m := c.newMiss(values, plan[K, V]{source: load, background: true})
	m.leaderLeft.Store(true)
	m.ticket.AddWaiter(monotime.Forever)
	for _, s := range suspects {
		m.newFlight(s.key, s.ref) // which no table has, so nobody joins it
	}
	ctx, cancel := context.WithCancelCause(c.tasks.Ctx)
	defer cancel(nil)
	defer m.ticket.Release()
	if !m.ticket.TryAcquire() {
		if _, err := m.ticket.Wait(ctx, c.opts.LoadTimeout, func() bool { return true }); err != nil {
			return nil
		}
	}
	defer c.gate.WhenFull(func() { cancel(errAuditYields) })()
	drafts, err := m.superviseLoader(ctx, m.flights, c.opts.LoadTimeout)
	if err != nil && ctx.Err() == nil {
		c.counts.loadErrors.Add(uint64(len(suspects)))
		c.notices.report(noticeAudit, err)
	}
	return drafts
}

// outwait waits for MaxLag, and reports whether every write and change from before t has then been
// applied here.
func (c *Cache[K, V]) outwait(t monotime.Time) bool {
	select {
	case <-time.After(c.opts.MaxLag):
	case <-c.tasks.Ctx.Done():
		return false
	}
	return c.l2.CatchUp(monotime.Now()) == nil && c.view.Follower.Watermark() >= t && c.l2.Stats().Pending == 0
}

// stillServed reports whether the very entry that s was a hit of is in L1 or L2.
func (c *Cache[K, V]) stillServed(s *suspect[K, V]) bool {
	if c.l1.resident(&s.ref) == s.cached {
		return monotime.Now() < s.cached.expires
	}
	found, verdict := l2.Peek(c.l2, s.ref)
	if verdict != l2.Found || found.Revision != s.cached.signature {
		return false
	}
	if !slices.Contains(s.cached.tags, l2.AbsenceTag[0]) {
		return true
	}
	_, stands := c.l2.CheckAbsence(new(l2.Attempt), found)
	return stands
}

func (c *Cache[K, V]) reportWrong(s *suspect[K, V]) {
	err := c.remove(c.tasks.Ctx, &l2.Removal{Keys: []store.Key{s.ref}})
	if errors.Is(err, ErrClosed) {
		return
	}
	c.counts.wrong.Add(1)
	c.notices.log(noticeWrong, fmt.Errorf("it differs in %s", s.field))
	c.client.onWrong(WrongInfo{Cache: c.name, Key: s.ref.Text, Field: s.field})
}
