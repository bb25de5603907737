package l2

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

var (
	errWritePending = errors.New("an earlier write has yet to reach Redis")
	errPollFailed   = errors.New("the invalidation log cannot be read")
)

// A Fetch is a round trip that reads some keys. The fetches of one miss reuse one Fetch, which must
// not be copied.
type Fetch struct {
	// PlainRead, if it is set after Reset, makes the fetch a plain read, which sees no locks.
	PlainRead bool
	// Replied is closed when the replies arrive. It is nil if there is nothing to wait for.
	Replied <-chan struct{}

	mode     store.Mode
	maxStale time.Duration
	attempts []*Attempt
	first    [1]*Attempt // A fetch of one key uses this as the array of attempts.

	sends           int
	firstSent, sent monotime.Time
	watchesTags     bool         // The last round trip has looked for tag deletes.
	clock           *clockSample // A plain read does not always return Redis's time.

	unparsed    bool
	postponed   []*Attempt // The entries of these keys were too large for the shared pipeline.
	hasHandoffs bool       // Loads that some keys have waited for have ended.
	pollFailed  bool       // Once a poll of the log has failed, this miss makes no other.
	// inputPollFailed is like pollFailed, for the logs of the caches that entries were built from.
	inputPollFailed bool
}

// Reset empties f for another round trip, which begins at sent. The fetch accepts entries up to
// maxStale past their TTL.
func (f *Fetch) Reset(mode store.Mode, maxStale time.Duration, sent monotime.Time) {
	f.mode = mode
	f.maxStale = maxStale
	f.PlainRead = false
	f.attempts = f.first[:0]
	f.postponed = nil
	f.sent = sent
	f.firstSent = cmp.Or(f.firstSent, sent)
}

// IsFirst reports whether f has never been sent.
func (f *Fetch) IsFirst() bool { return f.sends == 0 }

// Add adds a key to the next Send.
func (f *Fetch) Add(a *Attempt) { f.attempts = append(f.attempts, a) }

// An Attempt is one key's state in L2 over all the fetches of a miss, or over a Set.
type Attempt struct {
	Key store.Key
	// SkipL2 leaves the key out of fetches. Either Redis has already failed for it, or the key must
	// not wait for a lock.
	SkipL2 bool
	// HonorsBackoff says that the key can do without a load during the backoff after a failed one.
	HonorsBackoff bool
	// Unwanted is the revision of an entry that counts as missing.
	Unwanted store.Revision
	Err      error

	op        redisx.Op
	reply     store.Reply
	lock      heldLock
	wait      *lockWait // wait is nil until the key has had to wait, or has had an unusable entry.
	refetched bool      // The key has been fetched again because a write raced with its hit.
	// handoffSeenAt is 0 unless the entry in reply is a handoff. It is the seenAt of that load.
	handoffSeenAt monotime.Time
}

// A heldLock is a load lock that this instance holds.
type heldLock struct {
	token          string // token is "" if no lock is held.
	lease          *watchdog.Lease
	acquiredAt     store.RedisTime
	writtenAt      store.RedisTime // This is the time in the key's write marker, or 0.
	sent, received monotime.Time
	failures       int64 // This many loads of the key had failed in a row before this one.
}

// RoundTrip returns how long it took to acquire the load lock, or 0 if a has none.
func (a *Attempt) RoundTrip() time.Duration { return a.lock.received.Sub(a.lock.sent) }

// HoldsLock reports whether a has acquired the load lock.
func (a *Attempt) HoldsLock() bool { return a.lock.token != "" }

// BackoffLeft returns how much longer the backoff lasts, after the result BackingOff.
func (a *Attempt) BackoffLeft() time.Duration { return min(a.reply.Left, maxBackoff) }

// Unreachable reports whether a skips L2 for any reason other than Redis's refusal of a command.
func (a *Attempt) Unreachable() bool { return a.SkipL2 && (a.Err == nil || redisx.IsOutage(a.Err)) }

func (r *redisL2) Send(f *Fetch, mayBlock bool) {
	r.log.MarkActive()
	f.sends++
	f.clock = r.predictor.clock.Load()
	f.watchesTags = r.watchesTags()

	ops := slices.Grow(make([]*redisx.Op, 0, 1), len(f.attempts)) // A lone op stays off the heap.
	for _, a := range f.attempts {
		a.op = redisx.Op{}
		a.reply = store.Reply{Status: store.OpFailed}
		a.Err = nil
		a.handoffSeenAt = 0
		opts := store.FetchOptions{HonorsBackoff: a.HonorsBackoff, Unwanted: a.Unwanted}
		if a.wait != nil {
			opts.FailureLimit = a.wait.failureLimit
		}
		switch {
		case a.SkipL2:
			continue
		case r.conn.pending.covers(r.Name, &a.Key):
			a.Err = errWritePending
			continue
		case f.PlainRead:
			a.op = r.store.PlainRead(&a.Key, int(r.predictor.entrySize.Load()))
		default:
			a.op = r.store.Fetch(&a.Key, f.mode, opts)
		}
		ops = append(ops, &a.op)
	}

	f.unparsed = len(ops) > 0
	if len(ops) == 0 || mayBlock && r.conn.executor.TryInline(ops...) {
		return
	}
	f.Replied = r.conn.executor.Send(ops...)
}

func (r *redisL2) Receive(f *Fetch, mayBlock bool) (done bool) {
	if f.Replied != nil {
		<-f.Replied
		f.Replied = nil
	}
	if f.unparsed {
		f.unparsed = false
		r.parseReplies(f, f.attempts)
		if f.sends == 1 {
			r.predictor.observe(f)
		}
	}

	// Each of the remaining steps, if it is needed, takes another round trip.
	if !mayBlock && (f.postponed != nil || f.hasHandoffs) {
		return false
	}
	if attempts := f.postponed; attempts != nil {
		f.postponed = nil
		ops := make([]*redisx.Op, len(attempts))
		for i, a := range attempts {
			ops[i] = &a.op
		}
		r.conn.executor.DoPostponed(ops...)
		r.parseReplies(f, attempts)
	}
	if f.hasHandoffs {
		f.hasHandoffs = false
		r.readHandoffs(f)
	}
	if !f.pollFailed && r.needsPoll(f) {
		if !mayBlock {
			return false
		}
		f.pollFailed = r.log.CatchUp(monotime.Now()) != nil
	}
	return r.prepareFetchedInputs(f, mayBlock)
}

func (r *redisL2) parseReplies(f *Fetch, attempts []*Attempt) {
	var err error
	for _, a := range attempts {
		if a.op.Call == nil { // The key was left out of the fetch.
			continue
		}
		if a.op.Postponed() {
			f.postponed = append(f.postponed, a)
			continue
		}
		a.reply = store.ParseReply(&a.op)
		switch a.reply.Status {
		case store.Acquired:
			r.holdLock(a, f.sent)
		case store.Held:
			a.observeHolder(f.sent)
			r.noteWaitStart(f, a)
		case store.OpFailed:
			r.errors.Add(1)
			a.SkipL2 = true
			a.Err = a.reply.Err
			err = a.reply.Err
		}
		f.hasHandoffs = f.hasHandoffs || len(a.endedLoads()) > 0
	}
	if err != nil {
		r.log.NoteFailure()
		r.OnError(err)
	}
}

// holdLock has the watchdog renew the load lock that a has just acquired.
func (r *redisL2) holdLock(a *Attempt, sent monotime.Time) {
	a.lock = heldLock{
		token:      a.reply.Token,
		lease:      r.conn.watchdog.Watch(r.LockLease, sent, r.store.Renew(&a.Key, a.reply.Token), nil),
		acquiredAt: a.reply.Now,
		writtenAt:  a.reply.WrittenAt,
		sent:       sent,
		received:   monotime.Now(),
		failures:   a.reply.Failures,
	}
}

// needsPoll reports whether this instance must poll the log before it acts on f's replies. An entry
// may have been removed by a Clear or a tag delete that the instance has not applied. And a load
// needs an up-to-date position in the log, or the entry that it stores would count as removed.
func (r *redisL2) needsPoll(f *Fetch) bool {
	var known, checked invalidation.Position
	for _, a := range f.attempts {
		if a.reply.Status != store.Found && a.reply.Status != store.Acquired {
			continue
		}
		if known.Epoch == 0 {
			now := monotime.Now()
			known = r.log.Position()
			if !r.View.Current(r.log.Watermark(), now) || r.log.FollowerNeedsPoll(now) {
				return true
			}
		}

		// With shards, the log is on another node, so only the entry can show a newer epoch.
		if !a.reply.HasLogPosition {
			if store.Epoch(a.reply.Entry) > known.Epoch {
				return true
			}
			continue
		}
		at := a.reply.LogPosition
		if at == checked && at.Epoch != 0 || !r.log.Behind(at) {
			checked = at
			continue
		}
		// No tag delete can concern a key that can have no tags, so only the epoch matters to it.
		if len(r.Implied(a.Key.Text, nil)) > 0 || r.log.Behind(invalidation.Position{Epoch: at.Epoch}) {
			return true
		}
	}
	return false
}

// Peek reads one key from L2, apart from any flight. The Entry is set if the result is Found or
// Expired.
func Peek(cache L2, key store.Key) (Entry, FetchResult) {
	var f Fetch
	a := Attempt{Key: key}
	f.Reset(store.ReadOnly, 0, monotime.Now())
	f.Add(&a)
	cache.Send(&f, true)
	cache.Receive(&f, true)
	result, e := cache.Classify(&f, &a, false)
	return e, result
}
