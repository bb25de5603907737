package cache

import (
	"errors"
	"slices"

	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

// send asks L2 for flights. It claims their locks only if a miss is likely, and a load could start
// at once.
func (m *miss[K, V]) send(flights []*singleflight.Flight[cargo[K, V]], mayBlock bool) {
	c := m.cache
	if c.tasks.Stopped() {
		m.fail(flights, ErrClosed)
		return
	}
	sent, mode := c.beginRead(flights), store.ReadOnly
	if m.fetch.IsFirst() && !m.continues {
		m.ticket.Began = sent
	}
	glance := m.fetch.IsFirst() && !m.background && c.l2.ExpectsHits(len(flights), sent)
	if m.loads() && !glance && m.ticket.TryAcquire() {
		mode = store.AcquireLock
	} else if m.loads() {
		mode = store.CheckLock
	}
	m.fetch.Reset(mode, m.stale, sent)
	if glance {
		m.fetch.UsePlainRead()
	}
	for _, f := range flights {
		d := &f.Data
		d.attempt.HonorsBackoff = m.background || c.opts.StaleIfError > 0 && !d.insists && c.staleValue(f, &d.attempt.Key) != nil
		m.fetch.Add(&d.attempt)
	}
	m.fetching = flights
	c.l2.Send(&m.fetch, mayBlock)
}

// receive moves each fetched flight on, by its reply. If that needs another round trip,
// it does nothing unless mayAsk.
func (m *miss[K, V]) receive(mayAsk bool) {
	c, flights := m.cache, m.fetching
	if len(flights) == 0 || !c.l2.Receive(&m.fetch, mayAsk) {
		return
	}
	m.fetching = nil
	unjudged := flights
	defer func() {
		if len(unjudged) > 0 {
			m.abort(unjudged)
		}
	}()
	for i, f := range flights {
		attempt := &f.Data.attempt
		verdict, found := c.l2.Classify(&m.fetch, attempt, f.Invalidated())
		if verdict == l2.Expired && (m.loads() && !m.background || m.preview) {
			c.keepSpare(f, &found)
		}
		if verdict == l2.Expired || verdict == l2.Found && !m.serve(f, &found) {
			verdict = attempt.Reject(&m.fetch)
		}
		switch {
		case verdict == l2.Found:
		case verdict == l2.Refetch:
			m.put(toFetch, f)
		case !m.loads():
			if attempt.Err != nil {
				f.Data.err = unavailable(attempt.Err)
			}
			c.flights.Complete(f, c.spareToL1(f))
		case verdict == l2.Missing:
			m.put(toQueue, f)
		case verdict == l2.Held:
			m.put(toWait, f)
		case verdict == l2.Failing, m.background && (verdict == l2.Contested || verdict == l2.BackingOff):
			m.put(toFail, f)
		case verdict == l2.BackingOff:
			m.put(toBackOff, f)
		case verdict == l2.Acquired:
			m.put(toLoad, f)
		default: // Skipped or Contested. It holds nothing, so a write before its load need not cause another.
			c.flights.Pause(flights[i : i+1])
			f.Data.contested = verdict == l2.Contested
			m.put(toLoad, f)
		}
		unjudged = flights[i+1:]
	}
}

// abort fails all of the miss's flights and frees their locks, after an unmarshaler or a codec has
// ended the goroutine that drives them.
func (m *miss[K, V]) abort(unjudged []*singleflight.Flight[cargo[K, V]]) {
	flights := slices.Concat(unjudged, m.flights)
	m.flights = nil
	m.release(flights, store.Abandoned)
	m.fail(flights, errDecoderExit)
}

// decode returns the item of an entry from L2. Only then does it show whether the value stands for
// "no row", so the error is ErrTagDeleted if a row may have come since.
func (c *Cache[K, V]) decode(attempt *l2.Attempt, found *l2.Entry) (*item[V], error) {
	it, err := c.entries.decode(found)
	if err != nil || !c.entries.implyAbsence(&it.Value) {
		return it, err
	}
	before, stands := c.l2.CheckAbsence(attempt, *found)
	if !stands {
		return nil, l2.ErrTagDeleted
	}
	found.OnlyForReadsBefore = before
	return it, nil
}

// serve lands f with an entry from L2, if that decodes and still stands.
func (m *miss[K, V]) serve(f *singleflight.Flight[cargo[K, V]], found *l2.Entry) bool {
	c, d := m.cache, &f.Data
	it, err := c.decode(&d.attempt, found)
	if errors.Is(err, l2.ErrTagDeleted) {
		return false
	}
	if err != nil {
		c.notices.badEntry(err)
		return false
	}
	d.entry = &it.Value
	d.stale = found.Stale
	d.origin = fromL2
	if d.attempt.Waited() {
		d.origin = fromOthersLoad
	}
	d.before = found.OnlyForReadsBefore
	if d.before != 0 {
		c.flights.Complete(f, nil)
		return true
	}
	size := c.l1.prepare(it, &d.attempt.Key, d.tick)
	c.flights.Complete(f, func() { c.l1.put(d.attempt.Key.ID, it, size) })
	return true
}
