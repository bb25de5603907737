package cache

import (
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

const (
	// A waiter gives up after this many failed loads, and loads for itself after
	// this many that ended with nothing to show.
	patience = 2
	// A key whose entries are this often of no use is being fought over.
	maxRejections = 4
)

// accept puts the grant in f.reply under the watchdog.
func (c *Cache[K, V]) accept(f *flight[K, V], sent mono.Time) {
	token := f.reply.Token
	hold := c.client.watchdog.Watch(c.opts.LockLease, sent, c.store.Renew(&f.ref, token), nil)
	f.grant = grant{token: token, hold: hold, at: f.reply.Now, received: mono.Now()}
}

// send asks L2 for the flights in toFetch. It claims their locks only if a load
// could start at once.
func (r *run[K, V]) send(mayBlock bool) {
	c := r.cache
	flights := take(&r.toFetch)
	if c.client.crew.Stopped() {
		r.fail(flights, ErrClosed)
		return
	}
	r.sent = c.flights.arm(flights)

	mode := store.Peek
	if r.claimed = c.ledger != nil && !r.source.isNil() && r.trySlot(); r.claimed && r.background {
		mode = store.Refresh
	} else if r.claimed {
		mode = store.Load
	}
	r.fetching = slices.DeleteFunc(flights, func(f *flight[K, V]) bool {
		switch {
		case c.ledger == nil || f.offline:
			r.doWithout(f, nil)
			return true
		case c.pending.covers(f.ref.Text): // L2 may still have what a failed write meant to remove
			r.doWithout(f, errUndelivered)
			return true
		}
		f.op = c.store.Fetch(&f.ref, mode, store.Terms{FailureLimit: f.failureLimit, Unwanted: f.unwanted})
		return false
	})
	if ops := appendOps(make([]*link.Op, 0, 1), r.fetching); len(ops) > 0 && (!mayBlock || !c.client.link.TryHere(ops...)) {
		r.fetched = c.client.link.Send(ops...)
	}
}

// doWithout goes on without L2: to the loader, or else to an error for cause.
func (r *run[K, V]) doWithout(f *flight[K, V], cause error) {
	if !r.source.isNil() {
		r.toLoad = append(r.toLoad, f)
		return
	}
	if cause != nil {
		f.err = unavailable(cause)
	}
	r.cache.flights.land(f, nil)
}

// receive waits for the replies to send, and reads them once.
func (r *run[K, V]) receive() {
	if r.fetched != nil {
		<-r.fetched
		r.fetched = nil
	}
	for _, f := range r.fetching {
		if f.op.Call == nil {
			continue
		}
		if f.reply, f.op.Call = store.ParseReply(&f.op), nil; f.reply.Status == store.Granted {
			r.cache.accept(f, r.sent)
		}
	}
}

// needsLedger reports whether the replies can be judged, or their loads placed in
// the cache's history, only after a question to the ledger.
func (r *run[K, V]) needsLedger() bool {
	c := r.cache
	var known, checked ledger.Position
	for _, f := range r.fetching {
		if f.reply.Status != store.Found && f.reply.Status != store.Granted {
			continue
		}
		if known.Epoch == 0 {
			if known = c.ledger.Position(); !c.current(c.asOf(), mono.Now()) {
				return true
			}
		}
		at, seen := f.reply.Ledger, f.reply.SawLedger
		if !seen && store.Epoch(f.reply.Entry) > known.Epoch {
			return true
		}
		if seen && (at != checked || at.Epoch == 0) && c.ledger.Behind(at) {
			return true
		}
		checked = at
	}
	return false
}

func (r *run[K, V]) catchUp() {
	if !r.cutOff && r.needsLedger() {
		r.cutOff = r.cache.ledger.CatchUp(mono.Now()) != nil
	}
}

// judge moves each fetched flight on, by its reply.
func (r *run[K, V]) judge() {
	c := r.cache
	var redisErr error
	for _, f := range take(&r.fetching) {
		switch f.reply.Status {
		case store.Found:
			r.found(f)
		case store.Granted:
			r.toLoad = append(r.toLoad, f)
		case store.Held:
			r.heldByAnother(f)
		case store.FailingLoads, store.BackingOff:
			r.gaveUp = append(r.gaveUp, f)
		case store.Missing:
			r.missing(f)
		default:
			c.counts.redisErrors.Add(1)
			f.offline, redisErr = true, f.reply.Err
			r.doWithout(f, redisErr)
		}
	}
	if redisErr != nil {
		c.reportRedis(redisErr)
	}
}

// missing handles a key that has no usable entry, and whose lock was not asked for.
func (r *run[K, V]) missing(f *flight[K, V]) {
	if r.source.isNil() {
		r.cache.flights.land(f, nil)
	} else {
		r.unclaimed = append(r.unclaimed, f)
	}
}

func (r *run[K, V]) found(f *flight[K, V]) {
	c := r.cache
	if r.cutOff && c.opts.Strict {
		r.doWithout(f, errLagging)
		return
	}
	if f.void.Load() && !f.reread { // it could not go into L1, and may be older than the write
		f.reread, r.toFetch = true, append(r.toFetch, f)
		return
	}
	seen := store.PrintOf(f.reply.Entry)
	if seen == f.unwanted && !r.claimed {
		r.missing(f)
		return
	}
	if it := r.open(f); it != nil {
		it.Value.print = seen
		if f.entry, f.origin = &it.Value, fromL2; f.waited {
			f.origin = fromOthersLoad
		}
		c.flights.land(f, it)
		return
	}
	f.unwanted = seen
	switch f.rejections++; {
	case r.source.isNil() || !r.claimed:
		r.missing(f)
	case f.rejections >= maxRejections:
		r.goAlone(f)
	default:
		r.toFetch = append(r.toFetch, f)
	}
}

// open returns the entry in f.reply, decoded, if it may be served.
func (r *run[K, V]) open(f *flight[K, V]) *item[V] {
	c := r.cache
	h, encoded, err := store.Open(f.reply.Entry, f.ref.ID, c.fingerprint)
	if err != nil {
		c.badEntry(err)
		return nil
	}
	asOf := c.asOf()
	if r.cutOff {
		asOf = mono.Never
	}
	// Redis read its clock after the fetch was sent, so both times err early.
	it := new(item[V])
	e, ttl := &it.Value, h.Expires.Sub(h.Loaded)
	e.absent, e.tags = h.Absent, h.Tags
	e.since = r.sent.Add(-max(f.reply.Now.Sub(h.Loaded), 0))
	c.schedule(e, r.sent.Add(min(h.Expires.Sub(f.reply.Now), ttl)), ttl, h.LoadTime)

	// Whether it has expired is Redis's to say: the value must reach this read even
	// if its TTL is shorter than the trip.
	f.stale = h.Expires <= f.reply.Now
	if f.stale && !e.servable(r.sent, r.stale) || !c.fresh(e.since, asOf, r.sent) || c.ledger.Superseded(h.At, h.Tags, !r.cutOff) {
		f.stale = false
		return nil
	}
	if !h.Absent {
		if err := c.decode(e, encoded); err != nil {
			c.badEntry(err)
			f.stale = false
			return nil
		}
	}
	return it
}

func (c *Cache[K, V]) badEntry(err error) {
	c.counts.badEntries.Add(1)
	if !errors.Is(err, store.ErrOtherType) { // that one is usual during a deploy
		c.report(noticeBadEntry, err)
	}
}

func (r *run[K, V]) heldByAnother(f *flight[K, V]) {
	reply := &f.reply
	// A grant that neither failed nor ran out, and yet left no entry, was revoked or had nothing to store.
	if f.waited && reply.Token != f.holder && reply.Failures <= f.failures && r.sent < f.holderUntil {
		f.setbacks++
	}
	if !f.waited || reply.Failures < f.failures { // the count restarts with the lock's key
		f.failureLimit = reply.Failures + patience
	}
	f.waited, f.holder, f.failures = true, reply.Token, reply.Failures
	f.holderUntil = r.sent.Add(min(reply.Left, time.Hour))
	if f.setbacks >= patience {
		r.goAlone(f)
	} else {
		r.held = append(r.held, f)
	}
}

// goAlone keeps non-stop writes from starving a reader.
func (r *run[K, V]) goAlone(f *flight[K, V]) {
	if r.background {
		r.gaveUp = append(r.gaveUp, f)
		return
	}
	f.alone, r.toLoad = true, append(r.toLoad, f)
}
