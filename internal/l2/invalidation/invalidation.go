// Package invalidation carries a write on one instance of a cache to the L1 of every other. Each
// cache has an invalidation log: a capped list of records, one for each write, in one Redis hash
// (log.lua). Package l2 opens a Log for each cache.
//
// # How a Delete reaches another instance
//
//  1. The writer removes the L2 entry and appends a record (write.go, append.lua). The same script
//     publishes the record as a notification. In a large fleet it may hold the record back for some
//     milliseconds, so that one notification carries several (pace.lua).
//  2. On each other instance, package l2 passes the notification to HandleNotification (apply.go).
//     That applies the record, and Owner.Drop removes the key from L1. Drop is implemented in
//     cache/internal/singleflight/table.go, because it also invalidates the key's flights.
//  3. Notifications can be lost. So each instance also polls the log four times per MaxLag, and
//     applies the records that it lacks (poller.go, poll.go, poll.lua).
//  4. Once a poll's records are applied, the instance's watermark moves to the time when the poll
//     was sent. The cache relies on L1 only while the watermark is within MaxLag, so an instance
//     that cannot reach Redis stops serving what may have been deleted.
//
// A Strict instance also holds a read lease, which its polls renew. A write returns only when each
// instance with a lease has acknowledged the record in a poll, or its lease has ended (leases.go).
//
// A failover or a restore can roll the log back, and bring deleted entries back with it. So each
// poll names records that the instance has seen. If one is gone, the poll starts a new epoch, which
// empties every L1 and makes every older L2 entry a miss (rollback.lua). Leases can be lost in the
// same way (lost_leases.go).
//
// # Terms
//
//   - A record has a sequence number, and a record ID that identifies the history up to it.
//   - An epoch is the time between two Clears. A position is an epoch and a sequence number.
//   - The head is the log's newest record.
//   - An instance's offset is the record up to which it has applied every record.
//   - Its watermark is a time before which it has applied every write. The instance is current
//     while its watermark is within MaxLag.
//   - A reader is a Strict instance that holds a read lease.
//   - A tombstone remembers when a tag was last deleted (tombstones.go). New instances get theirs
//     from the tag log, which keeps the records of tag deletes for longer.
//   - The history remembers when each key was last written, for values that were built from this
//     cache's entries (history.go, replay.go).
//   - A follower turns a database's changes into writes, and reports its progress in checkpoints
//     (follower.go).
package invalidation

import (
	"cmp"
	"crypto/rand"
	"embed"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/lua"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
)

var (
	//go:embed *.lua
	luaFiles embed.FS

	appendScript     = redisx.NewPublishingScript("append", lua.Load(luaFiles, "append.lua"))
	pollScript       = redisx.NewPublishingScript("poll", lua.Load(luaFiles, "poll.lua"))
	leaveScript      = redisx.NewPublishingScript("leave", lua.Load(luaFiles, "leave.lua"))
	checkpointScript = redisx.NewScript("checkpoint", lua.Load(luaFiles, "checkpoint.lua"))
	headScript       = redisx.NewScript("head", lua.Load(luaFiles, "head.lua"))
	tombstonesScript = redisx.NewScript("tombstones", lua.Load(luaFiles, "tombstones.lua"))
	recordsScript    = redisx.NewScript("records", lua.Load(luaFiles, "records.lua"))
	acksScript       = redisx.NewScript("acks", lua.Load(luaFiles, "acks.lua"))

	errBadReply = errors.New("the invalidation log gave a reply that cannot be read")
)

// Key returns the Redis key of a cache's log.
func Key(prefix, cache string) string { return prefix + ":{" + cache + "}:ledger" }

// An Owner is the cache that a Log keeps current. Drop and DropAll run under the Log's mutex.
type Owner interface {
	// Drop removes keys from L1 and invalidates their flights. record is the sequence number of the
	// record that names them. Drop may be called twice for one record.
	Drop(ids []keyid.ID, record int64)
	// DropAll is Drop for every key.
	DropAll()
	// IsSubscribed reports whether the subscription to notifications is believed to work.
	IsSubscribed() bool
	// NotificationsLost is called when the notifications of published records have not arrived.
	NotificationsLost()
	// PollFailed is called when a background poll fails.
	PollFailed(err error)
}

// Config configures a Log.
type Config struct {
	Executor   *redisx.Executor
	IdlePoller *IdlePoller
	Owner      Owner
	Prefix     string
	Cache      string
	MaxLag     time.Duration
	Strict     bool        // Strict makes the instance hold a read lease.
	Tombstones *Tombstones // Tombstones is nil if the cache's entries can have no tags.
	History    *History
	WriteTimes *WriteTimes
	ReplicaLag time.Duration // ReplicaLag is 0 if this instance's loaders never read old data.
	Follower   *FollowerProgress
	KeyFormat  KeyFormat
	OnCluster  bool // OnCluster means that Subscribe uses the sharded channels of Redis Cluster.

	// Subscribe, unless nil, subscribes to a channel and ignores its messages. A Strict instance
	// shows its presence by such subscriptions. Subscribe must not block.
	Subscribe func(channel string) (cancel func())
	// ExtraChannel, unless empty, is one more channel for a Strict instance to subscribe to.
	ExtraChannel string
	// BeforePoll, unless nil, is called before each poll. An error from it fails the poll.
	BeforePoll func() error
	// WriteOnly makes a Log that appends records and does not poll in the background.
	WriteOnly bool
}

// A Log is one instance's handle on a cache's invalidation log. It appends this instance's records
// and applies everyone's. It is safe for concurrent use.
type Log struct {
	Config
	readerName string // readerName identifies this instance's read lease.
	calls      struct{ append, poll, leave, checkpoint, head, tombstones, records, acks redisx.Call }
	closed     atomic.Bool // Once closed is set, no poll takes a lease.

	longestLife   atomic.Int64 // longestLife is the longest life above KeyFormat.Life given to NoteLoaded.
	leases        leaseMemory
	subscribeOnce sync.Once
	unsubscribe   []func() // unsubscribe ends the subscriptions that showPresence has made.

	listedReplicaLag atomic.Int64 // This is the fleet's longest ReplicaLag, in milliseconds.
	// replaying is full while a Replay runs, so that no record is read twice. A mutex would stop
	// the clock of a testing/synctest bubble.
	replaying chan struct{}

	// Each of these three is the time at which a poll was sent.
	polledAt    monotime.Atomic // polledAt is for the last poll that got a response.
	confirmedAt monotime.Atomic // confirmedAt is for the last poll whose records are all applied.
	// watermark equals confirmedAt, except that it stands still on an idle Strict instance, whose
	// polls do not renew its lease.
	watermark monotime.Atomic

	polls singleflight.Group
	poller

	mu sync.Mutex // mu guards the fields below.
	applyState
	lastWrite    Position        // lastWrite is this instance's newest record.
	lastWriteID  string          // lastWriteID is the ID of that record.
	lastHeld     Position        // lastHeld is this instance's newest held record (pace.lua).
	mustFlush    Position        // mustFlush is a held record that the next poll must publish.
	acked        syncx.Broadcast // acked fires at each StrictAck notification.
	resubscribed bool            // resubscribed is set by Subscribed, until checkNotifications runs.
}

// Open returns a Log and starts polling, without waiting for Redis.
func Open(cfg Config) *Log {
	cfg.Follower = cmp.Or(cfg.Follower, new(FollowerProgress))
	cfg.History = cmp.Or(cfg.History, new(History))
	cfg.WriteTimes = cmp.Or(cfg.WriteTimes, new(WriteTimes))
	l := &Log{Config: cfg, readerName: rand.Text()[:16]}
	if cfg.Strict {
		l.leases.ownLease = l.leaseTime()
	}
	l.polledAt.Store(monotime.Never)
	l.confirmedAt.Store(monotime.Never)
	l.watermark.Store(monotime.Never)
	l.ahead = make(map[int64]recordLink)

	keys := []string{Key(cfg.Prefix, cfg.Cache)}
	publishArgs := []any{notification.Channel(cfg.Prefix), cfg.Cache}
	l.calls.append = redisx.Call{Script: appendScript, Keys: keys, Args: publishArgs, Nonce: true, Last: true}
	l.calls.poll = redisx.Call{Script: pollScript, Keys: keys, Args: publishArgs, Nonce: true}
	l.calls.leave = redisx.Call{Script: leaveScript, Keys: keys, Args: publishArgs}
	l.calls.checkpoint = redisx.Call{Script: checkpointScript, Keys: keys}
	l.calls.head = redisx.Call{Script: headScript, Keys: keys, Args: []any{l.keyFormatArg(0)}}
	l.calls.tombstones = redisx.Call{Script: tombstonesScript, Keys: keys}
	l.calls.records = redisx.Call{Script: recordsScript, Keys: keys}
	l.calls.acks = redisx.Call{Script: acksScript, Keys: keys}

	l.replaying = make(chan struct{}, 1)
	l.pollRequested = make(chan struct{}, 1)
	l.tasks = syncx.NewGroup()
	if cfg.WriteOnly {
		l.stopPolling()
	}
	l.MarkActive()
	return l
}

// Close stops polling, publishes this instance's held records, and gives up its read lease. The
// Owner must already have stopped serving from L1. A closed Log can still append records.
func (l *Log) Close() {
	l.stopPolling()
	var reader string
	if l.mayHoldLease() {
		reader = l.readerName
	}
	l.closed.Store(true)
	l.IdlePoller.remove(l)
	l.endPresence()

	l.mu.Lock()
	flushSeq := l.unpublishedLocked(l.lastHeld)
	l.mu.Unlock()
	if reader != "" || flushSeq != 0 {
		// If this fails, the lease expires, and other instances' polls publish the records.
		l.Executor.Do(&redisx.Op{Call: &l.calls.leave, Args: []any{reader, flushSeq}})
	}
}

// Watermark returns a time before which every write has been applied here. Read the watermark
// before the value that it is to validate. A watermark read afterwards may cover a write that
// removed the value in between.
func (l *Log) Watermark() monotime.Time { return l.watermark.Load() }

// Position returns the newest position that this instance has applied. A load that starts now sees
// every write up to that position.
func (l *Log) Position() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Position{l.epoch, l.newest.seq}
}

// LatestPosition is like Position, but returns this instance's last write if that is in an epoch
// which the instance has not reached yet.
func (l *Log) LatestPosition() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lastWrite.Epoch > l.epoch {
		return l.lastWrite
	}
	return Position{l.epoch, l.newest.seq}
}

// Head returns an op that reads the log's position, for PositionFromHead and HasOtherKeyFormat.
func (l *Log) Head() redisx.Op { return redisx.Op{Call: &l.calls.head} }

// PositionFromHead returns a position at or after every write that ended before the Head op was
// sent. If Redis fails, the position may be earlier, which at worst makes an entry a miss.
func (l *Log) PositionFromHead(head *redisx.Op) Position {
	known := l.Position()
	reply, _ := head.Reply.([]any)
	if len(reply) != 3 {
		return known
	}
	if known.Epoch != 0 && reply[0] == known.Epoch {
		seq, _ := reply[1].(int64)
		return Position{known.Epoch, seq}
	}
	_ = l.CatchUp(monotime.Now())
	return l.Position()
}

// HasOtherKeyFormat reports whether a Head op found that another KeyFormat may have entries.
func HasOtherKeyFormat(head *redisx.Op) bool {
	reply, _ := head.Reply.([]any)
	return len(reply) == 3 && reply[2] == int64(1)
}

// Behind reports whether this instance must poll before it can check an L2 entry against p, the
// log's epoch and newest tag record. That is so if the instance is in another epoch, or keeps
// tombstones and has not applied all records up to p.
func (l *Log) Behind(p Position) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return p.Epoch != l.epoch || (l.Tombstones != nil && p.Seq > l.offset.seq)
}

// IsAtOrAfter reports whether p is at or after from, and in an epoch that this instance has
// reached.
func (l *Log) IsAtOrAfter(p, from Position) bool {
	return !p.before(from) && p.Epoch <= l.Position().Epoch
}

// Superseded reports whether a Clear or a tag delete is known to have removed an L2 entry that has
// these tags and whose load began at p. caughtUp means that the caller has caught up since it read
// the entry. An entry of a later epoch is then from a history that Redis has lost.
func (l *Log) Superseded(p Position, tags []keyid.ID, caughtUp bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.Epoch < l.epoch || (p.Epoch > l.epoch && caughtUp) {
		return true
	}
	return l.Tombstones != nil && len(tags) > 0 && p.before(l.Tombstones.latest(tags).at)
}
