// Package store defines how a cache's entries and load locks are kept in Redis. It builds the ops
// that read and write them, and parses the replies. Package l2 decides what to send, and sends it.
// Read store.go first, then fetch.lua and finish.lua. entry.go has the format of an entry.
//
// Beside each entry is a load lock (lock.lua), so that only one instance loads a missing key. A
// lease is one hold of that lock, and a token identifies it. The ops come in these sequences:
//
//   - A miss: Fetch acquires the lock, Renew extends the lease, and Finish stores the entry.
//   - A Delete removes the entry and revokes the lock, so that a load in progress stores nothing.
//     Finish leaves that load's result as a handoff, which its waiters get with ReadHandoff.
//   - A Set: ForceAcquire takes the lock from any holder, and Replace stores the entry.
//
// A Delete and a Replace also leave a write marker for a few seconds (marker.lua). It tells a load
// that its key has just been written, so that its source may still have the old data.
package store

import (
	"embed"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"time"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/lua"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
)

var (
	//go:embed *.lua
	luaFiles embed.FS

	fetchScript        = redisx.NewScript("fetch", lua.Load(luaFiles, "fetch.lua"))
	finishScript       = redisx.NewPublishingScript("finish", lua.Load(luaFiles, "finish.lua"))
	renewScript        = redisx.NewScript("renew", lua.Load(luaFiles, "renew.lua"))
	deleteScript       = redisx.NewScript("delete", lua.Load(luaFiles, "delete.lua"))
	markScript         = redisx.NewScript("mark", lua.Load(luaFiles, "mark.lua"))
	forceAcquireScript = redisx.NewScript("force_acquire", lua.Load(luaFiles, "force_acquire.lua"))
	replaceScript      = redisx.NewScript("replace", lua.Load(luaFiles, "replace.lua"))
	readHandoffScript  = redisx.NewScript("read_handoff", lua.Load(luaFiles, "read_handoff.lua"))
	inspectScript      = redisx.NewScript("inspect", lua.Load(luaFiles, "inspect.lua"))
)

// A Namespace is the prefix of one cache's Redis keys.
type Namespace string

// NamespaceOf returns a cache's Namespace.
func NamespaceOf(prefix, cache string) Namespace { return Namespace(prefix + ":{" + cache + ":") }

// A Key is a cache key's text, its ID, and the names of its Redis keys.
type Key struct {
	ID    keyid.ID
	Text  string
	redis [3]string // redis names the entry, its lock and its write marker, in one Cluster slot.
}

// Key returns the Key for text. Its strings share one allocation, and do not keep text alive.
func (n Namespace) Key(text string) Key {
	const lockSuffix, markerSuffix = ":lock", ":written"
	marker := string(n) + text + "}" + lockSuffix + markerSuffix
	lock := marker[:len(marker)-len(markerSuffix)]
	entry := lock[:len(lock)-len(lockSuffix)]
	return Key{ID: keyid.Of(text), Text: entry[len(n) : len(entry)-1], redis: [3]string{entry, lock, marker}}
}

// Name returns the Redis key of k's entry, which is unique across caches.
func (k *Key) Name() string { return k.redis[0] }

// Size returns the number of bytes that k.Text keeps alive.
func (k *Key) Size() int { return len(k.redis[2]) }

func (k *Key) entryAndLock() []string { return k.redis[:2] }

func (k *Key) handoff(token string) string { return k.redis[0] + ":for:" + token }

// Config describes a cache to its Store.
type Config struct {
	Prefix, Cache string
	Instance      string        // Instance names this process in the tokens of its leases.
	Fingerprint   uint64        // Fingerprint marks the entries that this cache writes.
	Lease         time.Duration // Lease is how long a load lock lasts unless it is renewed.
	Grace         time.Duration // Grace is how long values are kept after their TTL.

	// Sharded reports whether keys may be on different servers. While they are on one, a read also
	// returns the epoch of the invalidation log.
	Sharded func() bool
	// WatchesTags, unless nil, reports whether such a read also returns the newest tag record.
	WatchesTags func() bool
}

// A Store builds one cache's ops. It is safe for concurrent use.
type Store struct {
	Namespace
	sharded, watchesTags func() bool

	// A read uses one of these three, by what it is to return of the invalidation log.
	withoutLog, withEpoch, withEpochAndTags readCalls

	finish, renew, delete, mark, forceAcquire, replace, readHandoff, inspect redisx.Call
}

// readCalls are the Calls that read an entry. Ops share a run of a script only if they have the
// same Call, and fetch.lua takes options for all its keys or for none. So fetch and
// fetchWithOptions are equal, but must stay apart.
type readCalls struct {
	plainRead               redisx.Call
	fetch, fetchWithOptions [modeCount]redisx.Call
}

// New returns the Store of a cache.
func New(c Config) *Store {
	instance := hex.EncodeToString([]byte(c.Instance))
	lease := c.Lease.Milliseconds()
	fingerprint := string(binary.BigEndian.AppendUint64(nil, c.Fingerprint))
	finishArgs := []any{notification.Channel(c.Prefix), c.Cache, lease, fingerprint, c.Grace.Milliseconds()}

	logKey := invalidation.Key(c.Prefix, c.Cache)
	newReadCalls := func(keys []string, watchesTags bool, alsoRead []any, numbers int) (calls readCalls) {
		calls.plainRead = redisx.Call{Keys: keys, PlainRead: alsoRead, Numbers: numbers}
		for mode, modeArg := range [modeCount]string{ReadOnly: "peek", CheckLock: "watch", AcquireLock: "load " + instance} {
			args := []any{modeArg, watchesTags, lease}
			calls.fetch[mode] = redisx.Call{Script: fetchScript, Keys: keys, Args: args, Merge: true, Nonce: true, ReplyBudget: true}
		}
		calls.fetchWithOptions = calls.fetch
		return calls
	}

	return &Store{
		Namespace:   NamespaceOf(c.Prefix, c.Cache),
		sharded:     c.Sharded,
		watchesTags: c.WatchesTags,

		withoutLog:       newReadCalls(nil, false, []any{"time"}, 2),
		withEpoch:        newReadCalls([]string{logKey}, false, []any{"hget", logKey, "epoch"}, 1),
		withEpochAndTags: newReadCalls([]string{logKey}, true, []any{"hmget", logKey, "epoch", "marked"}, 2),

		finish:       redisx.Call{Script: finishScript, Merge: true, Args: finishArgs},
		renew:        redisx.Call{Script: renewScript, Merge: true, Args: []any{lease}},
		delete:       redisx.Call{Script: deleteScript, Merge: true},
		mark:         redisx.Call{Script: markScript, Merge: true},
		forceAcquire: redisx.Call{Script: forceAcquireScript, Merge: true, Args: []any{lease, instance}, Nonce: true},
		replace:      redisx.Call{Script: replaceScript, Merge: true},
		readHandoff:  redisx.Call{Script: readHandoffScript, Merge: true, ReplyBudget: true},
		inspect:      redisx.Call{Script: inspectScript, ReplyBudget: true},
	}
}

// A Mode says what a fetch does if the entry is missing.
type Mode uint8

// These are the modes of a fetch.
const (
	ReadOnly    Mode = iota // ReadOnly ignores the lock.
	CheckLock               // CheckLock reports who holds the lock, and leaves a free lock free.
	AcquireLock             // AcquireLock is like CheckLock, but acquires a free lock.
	modeCount
)

// FetchOptions adjust a fetch whose Mode is not ReadOnly. The zero value changes nothing.
type FetchOptions struct {
	FailureLimit  int64    // Unless 0, this many failed loads in a row give FailingLoads.
	HonorsBackoff bool     // HonorsBackoff leaves the lock free during the backoff after a failure.
	Unwanted      Revision // The entry with this Revision counts as missing.
}

// Fetch returns an op that reads key's entry, and treats its lock as mode says.
func (s *Store) Fetch(key *Key, mode Mode, opts FetchOptions) redisx.Op {
	calls := &s.withEpoch
	if s.sharded() {
		calls = &s.withoutLog
	} else if s.watchesTags != nil && s.watchesTags() {
		calls = &s.withEpochAndTags
	}
	if mode == ReadOnly || opts == (FetchOptions{}) {
		return redisx.Op{Call: &calls.fetch[mode], Keys: key.redis[:]}
	}

	honorsBackoff := " 0 "
	if opts.HonorsBackoff {
		honorsBackoff = " 1 "
	}
	arg := strconv.FormatInt(opts.FailureLimit, 10) + honorsBackoff + opts.Unwanted.String()
	return redisx.Op{Call: &calls.fetchWithOptions[mode], Keys: key.redis[:], Args: []any{arg}}
}

// PlainRead returns an op that reads key's entry, of about size bytes, with no script. Its Reply
// has the log's position if Redis is one server, and otherwise Redis's time.
func (s *Store) PlainRead(key *Key, size int) redisx.Op {
	calls := &s.withEpoch
	if s.sharded() {
		calls = &s.withoutLog
	} else if s.watchesTags != nil && s.watchesTags() {
		calls = &s.withEpochAndTags
	}
	return redisx.Op{Call: &calls.plainRead, Keys: key.entryAndLock(), ExpectedBytes: size}
}

// Renew returns an op that extends a lease.
func (s *Store) Renew(key *Key, token string) redisx.Op {
	return redisx.Op{Call: &s.renew, Keys: key.entryAndLock(), Args: []any{token}}
}

// An Outcome says how a load ended.
type Outcome string

// These are the outcomes of a load, as finish.lua takes them.
const (
	Stored      Outcome = "s" // The load has an entry to store.
	Uncacheable Outcome = "d" // The load has no entry, and this version's older entry is removed.
	Discarded   Outcome = "k" // An input was stale or has been written, so nothing is changed.
	Failed      Outcome = "f" // The lock counts a failure, and a backoff begins.
	Abandoned   Outcome = "r" // The lock is only released.
)

// Finish returns an op that ends a load and releases its lock. life is how long Redis keeps the
// entry if the outcome is Stored, and how long the fleet backs off if it is Failed.
func (s *Store) Finish(key *Key, token string, outcome Outcome, entry []byte, life time.Duration) redisx.Op {
	keys := []string{key.redis[0], key.redis[1], key.handoff(token)}
	args := []any{keyid.Format(key.ID), token, string(outcome), ceilMillis(life), entry}
	return redisx.Op{Call: &s.finish, Keys: keys, Args: args}
}

// ReadHandoff returns an op that reads what the Finish of a lease has left for its waiters. An
// empty Entry in the Reply means that the load had nothing to give.
func (s *Store) ReadHandoff(key *Key, token string) redisx.Op {
	return redisx.Op{Call: &s.readHandoff, Keys: []string{key.redis[0], key.handoff(token)}}
}

// Delete returns an op that removes key's entry and revokes its lock. Its write marker lasts for
// markerLife, which may be 0.
func (s *Store) Delete(key *Key, markerLife time.Duration) redisx.Op {
	return redisx.Op{Call: &s.delete, Keys: key.redis[:], Args: []any{ceilMillis(markerLife)}}
}

// Mark returns an op that only leaves a write marker.
func (s *Store) Mark(key *Key, markerLife time.Duration) redisx.Op {
	return redisx.Op{Call: &s.mark, Keys: key.redis[:], Args: []any{ceilMillis(markerLife)}}
}

// ForceAcquire returns an op that begins a Set, by taking key's lock from whoever holds it.
func (s *Store) ForceAcquire(key *Key) redisx.Op {
	return redisx.Op{Call: &s.forceAcquire, Keys: key.entryAndLock()}
}

// Replace returns an op that ends a Set. token and acquiredAt come from the Reply to ForceAcquire.
// Redis keeps the entry for life. With a nil entry, the op only removes the old one.
func (s *Store) Replace(key *Key, token string, acquiredAt RedisTime, entry []byte, life, markerLife time.Duration) redisx.Op {
	args := []any{token, int64(acquiredAt), ceilMillis(life), entry, ceilMillis(markerLife)}
	return redisx.Op{Call: &s.replace, Keys: key.redis[:], Args: args}
}

// Refused reports whether a Finish found its lease lost, or a Replace found a later write.
func Refused(op *redisx.Op) bool { return op.Reply == int64(0) }

func ceilMillis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
