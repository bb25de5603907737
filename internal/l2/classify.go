package l2

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// A FetchResult says what to do about a key after a fetch.
type FetchResult uint8

const (
	// Found means that there is an Entry to serve.
	Found FetchResult = iota
	// Expired means that there is an Entry, but it is too stale to serve. Reject must follow.
	Expired
	// Acquired means that the Attempt holds the load lock until Finish.
	Acquired
	// Held means that another instance holds the lock. The key is to wait, and be fetched again.
	Held
	// Missing means that there is nothing to serve, and that the lock was not requested.
	Missing
	// Refetch means that the key is to be fetched again at once.
	Refetch
	// Contested means that other instances' loads keep leaving nothing to serve. The key is to be
	// loaded without the lock, and not cached.
	Contested
	// Failing means that other instances' loads keep failing.
	Failing
	// BackingOff means that a load has just failed, and that the Attempt has HonorsBackoff set.
	BackingOff
	// Skipped means that L2 was not read. If that is due to an error, Attempt.Err has it.
	Skipped
)

// An Entry is what a fetch has found. Its times are by this instance's clock, and err on the early
// side.
type Entry struct {
	Value              []byte // Value is the codec's bytes, unless the entry is Absent.
	Checked            bool   // Checked is the entry's store.Flags.Checked.
	Absent, Stale      bool
	Tags               []keyid.ID
	FormsDeferred      bool // Tags lacks the key's form tags: see Tagging.ImpliedSoFar.
	LoadBegan, Expires monotime.Time
	TTL, LoadTime      time.Duration
	Revision           store.Revision
	Recheck            Recheck
	Inputs             *Inputs
	// OnlyForReadsBefore, unless it is 0, says that a write may have removed the entry since that
	// time. The entry is then right only for reads that began earlier.
	OnlyForReadsBefore monotime.Time

	position  invalidation.Position // The entry's load began after the write at this position.
	loadEnded store.RedisTime
}

// limitToReadsBefore keeps e from the reads that begin at t or later.
func (e *Entry) limitToReadsBefore(t monotime.Time) {
	if e.OnlyForReadsBefore == 0 || t < e.OnlyForReadsBefore {
		e.OnlyForReadsBefore = t
	}
}

func (r *redisL2) Classify(f *Fetch, a *Attempt, invalidated bool) (FetchResult, Entry) {
	switch a.reply.Status {
	case store.Found:
		return r.classifyEntry(f, a, invalidated)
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
		if f.PlainRead && f.mode != store.ReadOnly { // A plain read has not seen the lock.
			return Refetch, Entry{}
		}
		return Missing, Entry{}
	case store.NeedsFetch:
		return Refetch, Entry{}
	}
	return Skipped, Entry{}
}

// classifyEntry decides whether the entry in a's reply may be served.
func (r *redisL2) classifyEntry(f *Fetch, a *Attempt, invalidated bool) (FetchResult, Entry) {
	switch {
	case f.pollFailed && r.View.Strict:
		a.Err = errPollFailed
		return Skipped, Entry{}
	case invalidated && !a.refetched && a.handoffSeenAt == 0:
		// The entry may be older than the write, and could not enter L1. Trying again only once
		// keeps a stream of writes from starving the read.
		a.refetched = true
		return Refetch, Entry{}
	case f.mode == store.ReadOnly && store.RevisionOf(a.reply.Entry) == a.Unwanted:
		return Missing, Entry{}
	}

	header, value, err := store.Open(a.reply.Entry, a.Key.ID, r.Fingerprints)
	if err != nil {
		r.OnBadEntry(err)
		return a.Reject(f), Entry{}
	}
	r.capTTL(&header)

	// A plain read that returns the log's position does not return Redis's time, so that is
	// estimated. If the estimate cannot tell whether the entry has expired, a script must.
	if f.PlainRead && a.reply.HasLogPosition {
		a.reply.Now = f.clock.latest(f.sent)
		if f.clock.earliest(f.sent) < header.Expires && header.Expires <= a.reply.Now {
			return Refetch, Entry{}
		}
	}
	e := entryOf(&header, value, &a.reply, f.sent)
	e.Recheck = recheckOf(header.Recheck, f, &a.reply)
	e.OnlyForReadsBefore = a.handoffSeenAt

	// The watermark is read before the tags are checked, so that the check covers every tag delete
	// that the watermark does.
	watermark := r.log.Watermark()
	if f.pollFailed {
		watermark = monotime.Never
	}
	e.Tags, e.FormsDeferred = r.ImpliedSoFar(r.View, a.Key.Text, header.Tags)
	if !r.survivesClearsAndTags(&e, e.Tags, a, !f.pollFailed) || !r.View.Fresh(e.LoadBegan, watermark, f.sent) {
		return a.Reject(f), Entry{}
	}
	if e.Inputs, err = r.conn.openInputs(header.Inputs, a.reply.Now, f.sent, f.pollFailed || f.inputPollFailed); err != nil {
		return a.Reject(f), Entry{}
	}

	pastTTL := e.Stale && (e.Absent || f.sent >= e.Expires.Add(f.maxStale) || e.Recheck.IsDue(f.sent))
	followerStaleAt := min(r.View.FollowerStaleAt(e.LoadBegan), e.Inputs.FollowerStaleAt())
	if pastTTL || f.firstSent >= followerStaleAt {
		return Expired, e
	}
	// A load that has outlasted the follower's deadline still serves those who waited for it.
	if f.sent >= followerStaleAt {
		e.limitToReadsBefore(followerStaleAt)
	}
	return Found, e
}

func (r *redisL2) CheckAbsence(a *Attempt, e Entry) (onlyForReadsBefore monotime.Time, valid bool) {
	valid = r.survivesClearsAndTags(&e, AbsenceTag, a, false)
	return e.OnlyForReadsBefore, valid
}

// survivesClearsAndTags reports whether e may be served, given the Clears and the tag deletes that
// are known here. If one of those came during a's wait, it limits e to the reads before that wait.
func (r *redisL2) survivesClearsAndTags(e *Entry, tags []keyid.ID, a *Attempt, caughtUp bool) bool {
	if !r.log.Superseded(e.position, tags, caughtUp) {
		return true
	}
	a.ensureWait().rejectedTags = tags
	start := &a.wait.start
	if start.sent == 0 || start.ignoresTags && len(tags) > 0 {
		return false
	}
	// If the load had ended before the wait began, the first fetch would have found its entry. So
	// only a rollback of Redis can have brought that entry back.
	if !r.log.IsAtOrAfter(e.position, start.position) || e.loadEnded < start.redisTime {
		return false
	}
	e.limitToReadsBefore(start.sent)
	return true
}

// Reject marks the entry in a's reply as unusable, and returns the result that replaces Found or
// Expired.
func (a *Attempt) Reject(f *Fetch) FetchResult {
	if a.handoffSeenAt == 0 { // A handoff is not the key's stored entry.
		a.Unwanted = store.RevisionOf(a.reply.Entry)
	}
	if f.mode == store.ReadOnly {
		return Missing
	}
	w := a.ensureWait()
	w.rejections++
	if w.rejections >= maxRejections {
		return Contested
	}
	return Refetch
}

// capTTL shortens an entry that was stored under a longer TTL option than the cache has now.
func (r *redisL2) capTTL(h *store.Header) {
	ttl := r.TTL
	if h.Absent {
		ttl = r.NotFoundTTL
	}
	if !h.OwnTTL {
		h.Expires = min(h.Expires, h.Loaded.Add(h.LoadTime+ttl))
	}
}

// entryOf converts an entry's times from Redis's clock to this instance's. Redis read its clock
// after sent, so the results err on the early side. Stale goes by Redis's clock alone, so that an
// entry can be served even if its TTL is shorter than a round trip.
func entryOf(h *store.Header, value []byte, reply *store.Reply, sent monotime.Time) Entry {
	now, ttl := reply.Now, h.Expires.Sub(h.Loaded)
	return Entry{
		Value:     value,
		Checked:   h.Checked,
		Absent:    h.Absent,
		Stale:     h.Expires <= now,
		LoadBegan: sent.Add(-max(now.Sub(h.Loaded), 0)),
		Expires:   sent.Add(min(h.Expires.Sub(now), ttl)),
		TTL:       ttl,
		LoadTime:  h.LoadTime,
		Revision:  store.RevisionOf(reply.Entry),
		position:  h.At,
		loadEnded: h.Loaded.Add(h.LoadTime),
	}
}
