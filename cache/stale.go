package cache

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/chans"
	"github.com/corral/corral/internal/mono"
)

const (
	// refreshRetry is how long an entry waits for its refresh before a read may start another.
	refreshRetry = 20 * time.Millisecond
	// After each failure the pause doubles, as the fleet's does in finish.lua.
	firstRefreshBackoff = 250 * time.Millisecond
	lastRefreshBackoff  = 8 * time.Second
)

// refreshDue reloads, in the background, the entries of reads that are due.
func (c *Cache[K, V]) refreshDue(ctx context.Context, reads []read[K, V], load source[K, V]) {
	if !c.opts.RefreshAhead && c.opts.StaleWhileRevalidate == 0 {
		return
	}
	var due []read[K, V]
	now := mono.Now()
	for i := range reads {
		if e := reads[i].entry; e != nil && e.claimRefresh(now) {
			due = append(due, reads[i])
		}
	}
	for chunk := range slices.Chunk(due, c.opts.MaxBatch) {
		if !chans.TrySend(c.slots.refreshes) {
			return
		}
		if !c.client.crew.Enter() {
			<-c.slots.refreshes
			return
		}
		r := c.newRun(unrelated{ctx}, plan[K, V]{source: load})
		r.background = true
		for _, rd := range chunk {
			if ref, err := c.keyOf(rd.key); err == nil {
				c.flights.addRefresh(rd.key, ref, r, rd.entry)
			}
		}
		go r.drive()
	}
}

// claimRefresh reports whether e is due, to one caller at a time.
func (e *entry[V]) claimRefresh(now mono.Time) bool {
	at := e.refreshAt.Load()
	return now >= mono.Time(at) && e.refreshAt.CompareAndSwap(at, int64(now.Add(refreshRetry)))
}

func (e *entry[V]) postponeRefresh(cause error) {
	if !errors.Is(cause, errAbandoned) {
		backoff := min(firstRefreshBackoff<<min(e.failures.Add(1)-1, 8), lastRefreshBackoff)
		e.refreshAt.Store(int64(mono.Now().Add(backoff)))
	}
}

// unrelated has a caller's values, less those that tie a load to its caller:
// nobody waits for a refresh.
type unrelated struct{ context.Context }

func (u unrelated) Value(key any) any {
	if key == (loadKey{}) || key == (staleKey{}) {
		return nil
	}
	return u.Context.Value(key)
}

// landStale lands the failed flights that have a value within StaleIfError, and
// returns the rest. It looks afresh, because a write may have come during the load.
func (c *Cache[K, V]) landStale(flights []*flight[K, V]) (rest []*flight[K, V]) {
	if len(flights) == 0 {
		return nil
	}
	began := c.flights.arm(flights)
	cutOff := slices.ContainsFunc(flights, func(f *flight[K, V]) bool { return f.offline }) ||
		c.ledger != nil && c.ledger.CatchUp(began) != nil
	if cutOff && c.opts.Strict {
		return flights
	}
	reads := make([]read[K, V], len(flights))
	peek := c.newRun(context.Background(), plan[K, V]{stale: c.opts.StaleIfError})
	for i, f := range flights {
		if e := c.resident(&f.ref); e != nil && e.servable(began, c.opts.StaleIfError) {
			reads[i].entry = e
		} else if !cutOff {
			reads[i].flight = c.flights.add(f.key, f.ref, peek)
		}
	}
	peek.start(context.Background())

	for i, f := range flights {
		if found := reads[i].flight; found != nil {
			c.flights.await(context.Background(), found)
			reads[i].entry = found.entry
		}
		if f.entry = reads[i].entry; f.entry == nil {
			rest = append(rest, f)
			continue
		}
		f.stale = began >= f.entry.expires
		c.flights.land(f, nil)
	}
	return rest
}
