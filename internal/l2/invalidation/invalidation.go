// Package invalidation keeps the instances of a cache coherent. Every write adds a
// record to a capped log in one Redis key. Each instance applies records as
// their hints arrive, and several times per MaxLag asks the primary for those it
// has missed, unless nobody reads the cache. An answer proves the instance current as of when it
// asked.
package invalidation

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
)

var (
	//go:embed ledger.lua
	helpersLua string
	//go:embed pace.lua
	paceLua string
	//go:embed leases.lua
	leasesLua string
	//go:embed spellings.lua
	spellingsLua string
	//go:embed record.lua
	recordLua string
	//go:embed append_plain.lua
	appendPlainLua string
	//go:embed append.lua
	appendLua string
	//go:embed witness.lua
	witnessLua string
	//go:embed vouch.lua
	vouchLua string
	//go:embed ask.lua
	askLua string
	//go:embed head.lua
	headLua string
	//go:embed marks.lua
	marksLua string
	//go:embed acks.lua
	acksLua string
	//go:embed leave.lua
	leaveLua string

	appendScript = redisx.NewPublishingScript("append", helpersLua, paceLua, recordLua, appendPlainLua, leasesLua, spellingsLua, appendLua)
	askScript    = redisx.NewPublishingScript("ask", helpersLua, paceLua, leasesLua, spellingsLua, recordLua, witnessLua, askLua)
	vouchScript  = redisx.NewScript("vouch", helpersLua, witnessLua, vouchLua)
	headScript   = redisx.NewScript("head", helpersLua, spellingsLua, headLua)
	marksScript  = redisx.NewScript("marks", helpersLua, marksLua)
	acksScript   = redisx.NewScript("acks", helpersLua, leasesLua, acksLua)
	leaveScript  = redisx.NewPublishingScript("leave", helpersLua, paceLua, leaveLua)

	errBadReply = errors.New("the ledger gave a reply that cannot be read")
)

// Key returns the Redis key of a cache's ledger.
func Key(prefix, cache string) string { return prefix + ":{" + cache + "}:ledger" }

// An Owner is the cache that a Ledger keeps current. Drop and DropAll run under
// the Ledger's mutex.
type Owner interface {
	// Drop forgets keys, in L1 and in flight, for the record of that number. It may come twice.
	Drop(ids []keyid.ID, record int64)
	// DropAll forgets every key.
	DropAll()
	// IsSubscribed reports whether hints arrive, as far as it knows.
	IsSubscribed() bool
	// NotificationsLost reports that records were added whose hints never came.
	NotificationsLost()
	// PollFailed reports a question that got no answer.
	PollFailed(err error)
}

// Config describes one instance's view of one cache's ledger.
type Config struct {
	Executor   *redisx.Executor
	IdlePoller *IdlePoller
	Owner      Owner
	Prefix     string
	Cache      string
	MaxLag     time.Duration
	Strict     bool        // hold a read lease
	Tombstones *Tombstones // nil if the cache's entries have no tags, of their own or implied
	Follower   *FollowerProgress
	KeyFormat  KeyFormat
	// Subscribe, unless nil, subscribes to a channel whose messages do not matter. It must not
	// block.
	Subscribe func(channel string) (cancel func())
	OnCluster bool // those subscriptions are sharded
	// ExtraChannel, unless empty, is one more channel on which a Strict instance shows its
	// presence.
	ExtraChannel string

	// BeforePoll, unless nil, is called before each question, which fails with its error.
	BeforePoll func() error
	// WriteOnly makes a Ledger that adds records, and asks no questions.
	WriteOnly bool
}

// A Log follows and adds to a cache's log. It is safe for concurrent use.
type Log struct {
	Config
	id    string // of this instance, as a reader
	calls struct{ append, ask, vouch, head, marks, acks, leave redisx.Call }

	spelling      string       // as its scripts take it
	longestLoaded atomic.Int64 // It is a time.Duration: the longest life of an entry that NoteLoaded was told of.
	listedAt      atomic.Int64 // a mono.Time: of the last question that renewed its listing
	leases        *leaseMemory
	presence      presence

	// Both are a mono.Time, stored after the records that they cover are applied. They differ
	// for a Strict instance that rests, whose questions do not renew its lease.
	asOf, provedAt atomic.Int64
	askedAt        atomic.Int64 // a mono.Time: of the last question that was answered, even if hints have yet to bring its records
	asking         singleflight.Group
	closed         atomic.Bool // so no question may take a lease
	follower

	mu sync.Mutex
	view
	wrote        Position // the latest of its own records
	wroteStamp   string
	held, owed   Position        // the latest of those whose hint was held; the latest that it must now have published
	acked        syncx.Broadcast // of an Acked hint
	resubscribed bool            // since the last check for missing hints
}

// Open starts following a ledger. It does not wait for Redis.
func Open(cfg Config) *Log {
	cfg.Follower = cmp.Or(cfg.Follower, new(FollowerProgress))
	l := &Log{Config: cfg, id: rand.Text()[:16]}
	l.spelling = l.spellingArg(cfg.KeyFormat.Life)
	var ownLease time.Duration
	if cfg.Strict {
		ownLease = l.leaseTime()
	}
	l.leases = newLeaseMemory(ownLease)

	keys := []string{Key(cfg.Prefix, cfg.Cache)}
	args := []any{notification.Channel(cfg.Prefix), cfg.Cache}
	l.calls.append = redisx.Call{Script: appendScript, Keys: keys, Args: args, Nonce: true, Last: true}
	l.calls.ask = redisx.Call{Script: askScript, Keys: keys, Args: args, Nonce: true}
	l.calls.leave = redisx.Call{Script: leaveScript, Keys: keys, Args: args}
	l.calls.vouch = redisx.Call{Script: vouchScript, Keys: keys}
	l.calls.head = redisx.Call{Script: headScript, Keys: keys, Args: []any{l.spelling}}
	l.calls.marks = redisx.Call{Script: marksScript, Keys: keys}
	l.calls.acks = redisx.Call{Script: acksScript, Keys: keys}
	l.asOf.Store(int64(monotime.Never))
	l.provedAt.Store(int64(monotime.Never))
	l.askedAt.Store(int64(monotime.Never))
	l.listedAt.Store(int64(monotime.Never))
	l.ahead = make(map[int64]applied)

	l.nudged = make(chan struct{}, 1)
	l.stopped, l.stop = context.WithCancel(context.Background())
	if cfg.WriteOnly {
		l.stop()
	}
	l.MarkActive()
	return l
}

// Close stops following, has its held records published, and gives up the read lease. The
// owner must have stopped serving from L1. It can still write.
func (l *Log) Close() {
	l.stopFollowing()
	leased := l.leased()
	l.closed.Store(true)
	l.IdlePoller.remove(l)
	l.presence.end()
	l.mu.Lock()
	held := l.untoldLocked(l.held)
	l.mu.Unlock()
	var reader string
	if l.Strict && leased {
		reader = l.id
	}
	if reader != "" || held != 0 {
		l.Executor.Do(&redisx.Op{Call: &l.calls.leave, Args: []any{reader, held}}) // failing that, timers see to both
	}
}

// leaseTime outlasts this instance's use of its lease even if the clocks' rates differ a little.
func (l *Log) leaseTime() time.Duration { return l.MaxLag + l.MaxLag/100 + 2*time.Millisecond }

// leased reports whether writes may be waiting for this instance, if it is Strict.
func (l *Log) leased() bool { return l.wanted() || monotime.Now() < l.Watermark().Add(l.leaseTime()) }

// acknowledge has a Strict instance tell the writers that wait for it what it has applied.
func (l *Log) acknowledge() {
	if l.Strict && l.leased() {
		l.nudge()
	}
}

// Watermark returns a time by which every write had been applied here. Read it before
// looking at what it is to vouch for: a later one may cover that thing's removal.
func (l *Log) Watermark() monotime.Time { return monotime.Time(l.asOf.Load()) }

// Position returns the newest position that this instance knows of. A load that
// starts now comes after it.
func (l *Log) Position() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Position{l.epoch, l.newest.seq}
}

// Head returns an op that reads the ledger's own position, for PositionBy.
func (l *Log) Head() redisx.Op { return redisx.Op{Call: &l.calls.head} }

// PositionFromHead returns a position past every write from before a Head was sent, unless Redis
// fails.
func (l *Log) PositionFromHead(head *redisx.Op) Position {
	known := l.Position()
	f, _ := head.Reply.([]any)
	if len(f) != 3 {
		return known
	}
	if seq, _ := f[1].(int64); f[0] == known.Epoch && known.Epoch != 0 {
		return Position{known.Epoch, seq}
	}
	_ = l.CatchUp(monotime.Now()) // an earlier position only makes an entry a miss
	return l.Position()
}

// HasOtherKeyFormat reports whether a Head found that another Spelling may have entries.
func HasOtherKeyFormat(head *redisx.Op) bool {
	f, _ := head.Reply.([]any)
	return len(f) == 3 && f[2] == int64(1)
}

// LatestPosition is Position, or this instance's own last write if that is of an epoch which it has
// yet to reach.
func (l *Log) LatestPosition() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wrote.Epoch > l.epoch {
		return l.wrote
	}
	return Position{l.epoch, l.newest.seq}
}

// Behind reports whether this instance has yet to apply the records up to p.
func (l *Log) Behind(p Position) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return p.Epoch != l.epoch || l.Tombstones != nil && p.Seq > l.cursor.seq
}

// Since reports whether p is at or past from, in a history that this instance knows.
func (l *Log) Since(p, from Position) bool {
	return !p.before(from) && p.Epoch <= l.Position().Epoch
}

// Superseded reports whether a Clear or a tag delete is known to have removed an
// L2 entry that was made at p. For a caller that has caught up since it read the
// entry, a later epoch than the ledger's belongs to a history that Redis has lost.
func (l *Log) Superseded(p Position, tags []keyid.ID, caughtUp bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return p.Epoch < l.epoch || p.Epoch > l.epoch && caughtUp ||
		l.Tombstones != nil && len(tags) > 0 && p.before(l.Tombstones.latest(tags).at)
}
