package l2

import (
	"cmp"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/store"
)

var neverWaited wait // only read

func (r *redisL2) Classify(f *Fetch, a *Attempt, overtaken bool) (FetchResult, Entry) {
	switch a.reply.Status {
	case store.Found:
		return r.judgeEntry(f, a, overtaken)
	case store.Acquired:
		return Acquired, Entry{}
	case store.Held:
		if a.wait.contested(f.sent, min(r.LoadTimeout, maxHandoffWait)) {
			return Contested, Entry{}
		}
		return Held, Entry{}
	case store.FailingLoads:
		return Failing, Entry{}
	case store.BackingOff:
		return BackingOff, Entry{}
	case store.Missing:
		if f.glances && f.mode != store.ReadOnly {
			return Refetch, Entry{}
		}
		return Missing, Entry{}
	case store.Unread:
		return Refetch, Entry{}
	}
	return Skipped, Entry{}
}

func (r *redisL2) judgeEntry(f *Fetch, a *Attempt, overtaken bool) (FetchResult, Entry) {
	w := cmp.Or(a.wait, &neverWaited)
	switch {
	case f.ledgerSilent && r.View.Strict:
		a.Err = errLagging
		return Skipped, Entry{}
	case overtaken && !a.refetched && w.handed == 0: // it could not go into L1, and may be older than the write
		a.refetched = true
		return Refetch, Entry{}
	case f.mode == store.ReadOnly && store.RevisionOf(a.reply.Entry) == a.Unwanted:
		return Missing, Entry{}
	}
	h, value, err := store.Open(a.reply.Entry, a.Key.ID, r.Fingerprints)
	if err != nil {
		r.OnBadEntry(err)
		return a.Reject(f), Entry{}
	}
	r.adopt(&h)
	if f.glances && a.reply.HasLogPosition { // and so not the time
		a.reply.Now = f.clock.latest(f.sent)
		if f.clock.earliest(f.sent) < h.Expires && h.Expires <= a.reply.Now {
			return Refetch, Entry{}
		}
	}
	e := entryOf(&h, value, &a.reply, f.sent)
	asOf := r.ledger.Watermark()
	e.OnlyForReadsBefore = w.handed
	if f.ledgerSilent {
		asOf = monotime.Never
	}
	// This follows the reading of asOf, so that it goes by every delete which that covers.
	e.Tags, e.FormsDeferred = r.ImpliedSoFar(r.View, a.Key.Text, h.Tags)
	if !r.stands(&e, e.Tags, w, !f.ledgerSilent) {
		return a.Reject(f), Entry{}
	}
	switch lapse := r.View.Follower.EntryStaleAt(e.LoadBegan, r.View.Follower.StaleAt()); {
	case !r.View.Fresh(e.LoadBegan, asOf, f.sent):
		return a.Reject(f), Entry{}
	case e.Stale && (e.Absent || f.sent >= e.Expires.Add(f.stale)), f.began >= lapse:
		return Expired, e
	case f.sent >= lapse: // so that a load which outlasts the bound still serves those who waited for it
		e.OnlyForReadsBefore = min(lapse, cmp.Or(e.OnlyForReadsBefore, monotime.Forever))
	}
	return Found, e
}

func (r *redisL2) CheckAbsence(a *Attempt, e Entry) (before monotime.Time, stands bool) {
	stands = r.stands(&e, AbsenceTag, cmp.Or(a.wait, &neverWaited), false)
	return e.OnlyForReadsBefore, stands
}

// stands reports whether e may be served, for all the Clears and the deletes of tags that are
// known. If it is right only for the reads that have waited for it, stands sets its Before.
func (r *redisL2) stands(e *Entry, tags []keyid.ID, w *wait, caughtUp bool) bool {
	if !r.ledger.Superseded(e.at, tags, caughtUp) {
		return true
	}
	if !r.withinHorizon(e, w) || w.horizon.ignoresTags && len(tags) > 0 {
		return false
	}
	e.OnlyForReadsBefore = min(w.horizon.sent, cmp.Or(e.OnlyForReadsBefore, monotime.Forever))
	return true
}

// adopt applies the cache's options to an entry, which may have been stored under others.
func (r *redisL2) adopt(h *store.Header) {
	ttl := r.TTL
	if h.Absent {
		ttl = r.NotFoundTTL
	}
	if !h.OwnTTL {
		h.Expires = min(h.Expires, h.Loaded.Add(h.LoadTime+ttl))
	}
}

// entryOf moves an entry's times to this instance's clock. Redis read its own after the fetch was
// sent. Whether the entry has expired is Redis's to say: it must reach this read even if its TTL is
// shorter than the trip.
func entryOf(h *store.Header, value []byte, reply *store.Reply, sent monotime.Time) Entry {
	now, ttl := reply.Now, h.Expires.Sub(h.Loaded)
	return Entry{
		Value: value, Checked: h.Checked, Absent: h.Absent, Stale: h.Expires <= now, TTL: ttl, LoadTime: h.LoadTime,
		LoadBegan: sent.Add(-max(now.Sub(h.Loaded), 0)), Expires: sent.Add(min(h.Expires.Sub(now), ttl)),
		Revision: store.RevisionOf(reply.Entry), at: h.At, loadEnded: h.Loaded.Add(h.LoadTime),
	}
}
