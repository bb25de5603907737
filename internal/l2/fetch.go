package l2

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

// Timers that stand in for a wake-up that does not come.
const (
	pollSubscribed   = time.Second
	pollUnsubscribed = 50 * time.Millisecond
)

var (
	errUndelivered = errors.New("an earlier write has yet to reach Redis")
	errLagging     = errors.New("the ledger does not answer")
)

// A Fetch is a round trip that asks for some keys. One call's fetches reuse one Fetch, which
// must not be copied.
type Fetch struct {
	mode        store.Mode
	trips       int // that have been sent
	glances     bool
	watchesTags bool     // Its last trip is sure to have looked for tag deletes.
	clock       *reading // for a glance
	stale       time.Duration
	began, sent monotime.Time // its first trip, and its last
	attempts    []*Attempt
	one         [1]*Attempt // backs attempts, for most

	replied      <-chan struct{} // nil if there is nothing to wait for
	unread       bool            // the replies have yet to be parsed
	postponed    []*Attempt      // those whose entries were too large for the first trip
	uncollected  bool            // there are hand-offs to look for
	ledgerSilent bool            // it did not answer, so this call asks it no more
}

// Reset readies f for keys that are read from sent on, and takes entries up to stale past their
// TTL.
func (f *Fetch) Reset(mode store.Mode, stale time.Duration, sent monotime.Time) {
	f.mode = mode
	f.stale = stale
	f.sent = sent
	f.attempts = f.one[:0]
	f.postponed = nil
	f.glances = false
	f.began = cmp.Or(f.began, sent)
}

// IsFirst reports whether f has yet to be sent.
func (f *Fetch) IsFirst() bool { return f.trips == 0 }

// UsePlainRead makes the next Send a plain read, which sees no lock. Unless the mode is Peek, a key
// that it does not find is to be fetched Again.
func (f *Fetch) UsePlainRead() { f.glances = true }

// Add adds a key to the next Send.
func (f *Fetch) Add(a *Attempt) { f.attempts = append(f.attempts, a) }

// Replied returns a channel that is closed when the replies have come, or nil if they have.
func (f *Fetch) Replied() <-chan struct{} { return f.replied }

// An Entry is what a Fetch has Found. Its times are this instance's, and err early.
type Entry struct {
	Value              []byte // the codec's; none if Absent
	Checked            bool   // It has the note store.Notes.Checked.
	Absent             bool
	Stale              bool
	Tags               []keyid.ID
	FormsDeferred      bool // Tags lacks the FormTags of the key. See Tagging.ImpliedSoFar.
	LoadBegan, Expires monotime.Time
	TTL, LoadTime      time.Duration
	Revision           store.Revision
	// OnlyForReadsBefore, unless 0, says that a write has removed the entry, or may have. It is
	// right only for reads that began before then.
	OnlyForReadsBefore monotime.Time

	at        invalidation.Position // Its load began after this write.
	loadEnded store.RedisTime
}

func (r *redisL2) PollInterval() time.Duration {
	if r.conn.hints.Live() {
		return pollSubscribed
	}
	return pollUnsubscribed
}

func (r *redisL2) Send(f *Fetch, mayBlock bool) {
	r.ledger.MarkActive()
	f.trips = f.trips + 1
	f.clock = r.outlook.clock.Load()
	f.watchesTags = r.watchesTags()
	ops := slices.Grow(make([]*redisx.Op, 0, 1), len(f.attempts)) // a lone op stays off the heap
	for _, a := range f.attempts {
		a.op = redisx.Op{}
		a.reply = store.Reply{Status: store.Unanswered}
		a.Err = nil
		if a.wait != nil {
			a.wait.handed = 0
		}
		switch {
		case a.SkipL2:
		case r.pending.covers(a.Key.Text): // L2 may still have what a failed write meant to remove
			a.Err = errUndelivered
		case f.glances:
			a.op = r.store.PlainRead(&a.Key, int(r.outlook.entrySize.Load()))
			ops = append(ops, &a.op)
		default:
			a.op = r.store.Fetch(&a.Key, f.mode, a.terms())
			ops = append(ops, &a.op)
		}
	}
	f.unread = len(ops) > 0
	if f.unread && (!mayBlock || !r.conn.link.TryInline(ops...)) {
		f.replied = r.conn.link.Send(ops...)
	}
}

func (r *redisL2) Receive(f *Fetch, mayAsk bool) bool {
	if f.replied != nil {
		<-f.replied
	}
	if f.unread {
		f.replied = nil
		f.unread = false
		r.readReplies(f, f.attempts)
		if f.trips == 1 {
			r.outlook.noteFetch(f)
		}
	}
	if !mayAsk && (f.postponed != nil || f.uncollected) {
		return false
	}
	if f.postponed != nil {
		r.fetchPostponed(f)
	}
	if f.uncollected {
		f.uncollected = false
		r.collectHandoffs(f)
	}
	if f.ledgerSilent || !r.needsLedger(f) {
		return true
	}
	if mayAsk {
		f.ledgerSilent = r.ledger.CatchUp(monotime.Now()) != nil
	}
	return mayAsk
}

func (r *redisL2) fetchPostponed(f *Fetch) {
	attempts := f.postponed
	ops := make([]*redisx.Op, len(f.postponed))
	for i, a := range attempts {
		ops[i] = &a.op
	}
	f.postponed = nil
	r.conn.link.DoPostponed(ops...)
	r.readReplies(f, attempts)
}

func (r *redisL2) readReplies(f *Fetch, attempts []*Attempt) {
	var err error
	for _, a := range attempts {
		if a.op.Call == nil {
			continue
		}
		a.op.Collect()
		if a.op.Postponed() {
			f.postponed = append(f.postponed, a)
			continue
		}
		a.reply = store.ParseReply(&a.op)
		switch a.reply.Status {
		case store.Acquired:
			r.keepGrant(a, f.sent)
		case store.Held:
			a.held(f.sent)
			r.noteHorizon(f, a)
		case store.Unanswered:
			r.errors.Add(1)
			a.SkipL2 = true
			a.Err = a.reply.Err
			err = a.reply.Err
		}
		f.uncollected = f.uncollected || len(a.ended()) > 0
	}
	if err != nil {
		r.ledger.NoteFailure()
		r.OnError(err)
	}
}

// keepGrant puts the grant in a's reply under the watchdog.
func (r *redisL2) keepGrant(a *Attempt, sent monotime.Time) {
	token := a.reply.Token
	hold := r.conn.watchdog.Watch(r.LockLease, sent, r.store.Renew(&a.Key, token), nil)
	a.grant = grant{token: token, hold: hold, at: a.reply.Now, sent: sent, received: monotime.Now(), failures: a.reply.Failures}
}

// needsLedger reports whether the replies can be judged, or their loads placed in
// the cache's history, only after a question to the ledger.
func (r *redisL2) needsLedger(f *Fetch) bool {
	var known, checked invalidation.Position
	for _, a := range f.attempts {
		if a.reply.Status != store.Found && a.reply.Status != store.Acquired {
			continue
		}
		if known.Epoch == 0 {
			now := monotime.Now()
			known = r.ledger.Position()
			if !r.View.Current(r.ledger.Watermark(), now) || r.ledger.FollowerNeedsPoll(now) {
				return true
			}
		}
		at, seen := a.reply.LogPosition, a.reply.HasLogPosition
		if !seen && store.Epoch(a.reply.Entry) > known.Epoch {
			return true
		}
		if !seen || at == checked && at.Epoch != 0 {
			continue
		}
		if !r.ledger.Behind(at) {
			checked = at
			continue
		}
		// No tag delete can concern a key whose entry has no tags, so only the epoch counts for it.
		if len(r.Implied(a.Key.Text, nil)) > 0 || r.ledger.Behind(invalidation.Position{Epoch: at.Epoch}) {
			return true
		}
	}
	return false
}
