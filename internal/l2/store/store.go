// Package store is a cache's L2: the format of its entries, the load lock beside
// each, and the scripts for both. It prepares ops and reads their replies; the
// caller sends them.
package store

import (
	_ "embed" // for the scripts
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"time"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
)

var (
	//go:embed lock.lua
	lockLua string
	//go:embed token.lua
	tokenLua string
	//go:embed room.lua
	roomLua string
	//go:embed fetch.lua
	fetchLua string
	//go:embed look.lua
	lookLua string
	//go:embed claim.lua
	claimLua string
	//go:embed finish.lua
	finishLua string
	//go:embed renew.lua
	renewLua string
	//go:embed erase.lua
	eraseLua string
	//go:embed seize.lua
	seizeLua string
	//go:embed header.lua
	headerLua string
	//go:embed replace.lua
	replaceLua string
	//go:embed collect.lua
	collectLua string
	//go:embed inspect.lua
	inspectLua string

	fetchScript   = redisx.NewScript("fetch", fetchLua, redisx.PrimaryLua, roomLua, lookLua, lockLua, tokenLua, claimLua)
	finishScript  = redisx.NewPublishingScript("finish", redisx.PrimaryLua, lockLua, headerLua, finishLua)
	renewScript   = redisx.NewScript("renew", redisx.PrimaryLua, lockLua, renewLua)
	eraseScript   = redisx.NewScript("erase", eraseLua)
	seizeScript   = redisx.NewScript("seize", lockLua, tokenLua, seizeLua)
	replaceScript = redisx.NewScript("replace", redisx.PrimaryLua, lockLua, headerLua, replaceLua)
	collectScript = redisx.NewScript("collect", roomLua, collectLua)
	inspectScript = redisx.NewScript("inspect", redisx.PrimaryLua, roomLua, lockLua, inspectLua)
)

const lockSuffix = ":lock"

// A Key is a cache key in all its forms.
type Key struct {
	ID    keyid.ID
	Text  string
	redis [2]string // the entry and its lock, which share a Cluster slot
}

// A Namespace is the start of the names of one cache's keys.
type Namespace string

// NamespaceOf returns a cache's Namespace.
func NamespaceOf(prefix, cache string) Namespace { return Namespace(prefix + ":{" + cache + ":") }

// A Store prepares one cache's ops. It is safe for concurrent use.
type Store struct {
	Namespace

	sharded, watchesTags                     func() bool
	fetch, fetchWithLedger, fetchWithTags    [modes]struct{ plain, withTerms redisx.Call }
	glance, glanceWithLedger, glanceWithTags redisx.Call
	finish, renew, erase, seize, collect     redisx.Call
	replace, inspect                         redisx.Call
}

// Config describes a cache to its Store.
type Config struct {
	Prefix, Cache string
	Instance      string        // goes into its load locks
	Fingerprint   uint64        // of the entries that it writes
	Lease, Grace  time.Duration // of its load locks; how long its values stay past their TTL
	// Unless Sharded, a fetch also looks at the ledger: at its epoch, and while WatchesTags
	// at its newest tag record. WatchesTags may be nil.
	Sharded     func() bool
	WatchesTags func() bool
}

// New returns the Store of a cache.
func New(c Config) *Store {
	instance := hex.EncodeToString([]byte(c.Instance))
	ms := c.Lease.Milliseconds()
	fingerprint := string(binary.BigEndian.AppendUint64(nil, c.Fingerprint))
	s := &Store{
		Namespace:   NamespaceOf(c.Prefix, c.Cache),
		sharded:     c.Sharded,
		watchesTags: c.WatchesTags,
		finish:      redisx.Call{Script: finishScript, Merge: true, Args: []any{notification.Channel(c.Prefix), c.Cache, ms, fingerprint, c.Grace.Milliseconds()}},
		renew:       redisx.Call{Script: renewScript, Merge: true, Args: []any{ms}},
		erase:       redisx.Call{Script: eraseScript, Merge: true},
		seize:       redisx.Call{Script: seizeScript, Merge: true, Args: []any{ms, instance}, Nonce: true},
		replace:     redisx.Call{Script: replaceScript, Merge: true},
		collect:     redisx.Call{Script: collectScript, Merge: true, ReplyBudget: true},
		inspect:     redisx.Call{Script: inspectScript, ReplyBudget: true},
	}
	ledgerKey := invalidation.Key(c.Prefix, c.Cache)
	s.glance = redisx.Call{PlainRead: []any{"time"}, Numbers: 2}
	s.glanceWithLedger = redisx.Call{Keys: []string{ledgerKey}, PlainRead: []any{"hget", ledgerKey, "epoch"}, Numbers: 1}
	s.glanceWithTags = redisx.Call{Keys: []string{ledgerKey}, PlainRead: []any{"hmget", ledgerKey, "epoch", "marked"}, Numbers: 2}
	for mode, name := range [modes]string{ReadOnly: "peek", CheckLock: "watch", AcquireLock: "load " + instance} {
		call := redisx.Call{Script: fetchScript, Merge: true, Args: []any{name, false, ms}, Nonce: true, ReplyBudget: true}
		s.fetch[mode].plain = call
		s.fetch[mode].withTerms = call
		call.Keys = []string{ledgerKey}
		s.fetchWithLedger[mode].plain = call
		s.fetchWithLedger[mode].withTerms = call
		call.Args = []any{name, true, ms}
		s.fetchWithTags[mode].plain = call
		s.fetchWithTags[mode].withTerms = call
	}
	return s
}

// Key returns the Key with a copy of text.
func (n Namespace) Key(text string) Key {
	lock := string(n) + text + "}" + lockSuffix
	entry := lock[:len(lock)-len(lockSuffix)]
	return Key{ID: keyid.Of(text), Text: entry[len(n) : len(entry)-1], redis: [2]string{entry, lock}}
}

// Name returns the name of k's entry, which tells it from the keys of other caches.
func (k *Key) Name() string { return k.redis[0] }

func (k *Key) handoff(token string) string { return k.redis[0] + ":for:" + token }

// Size returns the bytes that k.Text keeps alive.
func (k *Key) Size() int { return len(k.redis[1]) }

// A Mode says what a fetch does about a missing entry.
type Mode uint8

// The modes of a fetch.
const (
	ReadOnly    Mode = iota // nothing
	CheckLock               // it looks at the lock, and leaves one that is free
	AcquireLock             // it claims the lock
	modes
)

// FetchOptions narrow a fetch that looks at locks. The zero value sets none.
type FetchOptions struct {
	FailureLimit  int64    // give up once the lock counts this many failures
	HonorsBackoff bool     // leave the lock while the fleet backs off after a failure
	Unwanted      Revision // this entry counts as missing
}

// Fetch reads key's entry.
func (s *Store) Fetch(key *Key, mode Mode, t FetchOptions) redisx.Op {
	calls := &s.fetchWithLedger[mode]
	if s.sharded() {
		calls = &s.fetch[mode]
	} else if s.watchesTags != nil && s.watchesTags() {
		calls = &s.fetchWithTags[mode]
	}
	if mode == ReadOnly || t == (FetchOptions{}) {
		return redisx.Op{Call: &calls.plain, Keys: key.redis[:]}
	}
	defers := " 0 "
	if t.HonorsBackoff {
		defers = " 1 "
	}
	terms := strconv.FormatInt(t.FailureLimit, 10) + defers + t.Unwanted.String()
	return redisx.Op{Call: &calls.withTerms, Keys: key.redis[:], Args: []any{terms}}
}

// PlainRead reads key's entry, of about that size, with no script. Its Reply has the ledger's
// position if Redis is one server, and else the time.
func (s *Store) PlainRead(key *Key, size int) redisx.Op {
	if s.sharded() {
		return redisx.Op{Call: &s.glance, Keys: key.redis[:], Expect: size}
	}
	if s.watchesTags != nil && s.watchesTags() {
		return redisx.Op{Call: &s.glanceWithTags, Keys: key.redis[:], Expect: size}
	}
	return redisx.Op{Call: &s.glanceWithLedger, Keys: key.redis[:], Expect: size}
}

// Delete removes key's entry and revokes its lock.
func (s *Store) Delete(key *Key) redisx.Op {
	return redisx.Op{Call: &s.erase, Keys: key.redis[:]}
}

// ForceAcquire takes key's lock for a Set.
func (s *Store) ForceAcquire(key *Key) redisx.Op {
	return redisx.Op{Call: &s.seize, Keys: key.redis[:]}
}

// Replace ends a Set whose Seize was granted at a time. The entry, unless nil, stays for life.
func (s *Store) Replace(key *Key, token string, granted RedisTime, entry []byte, life time.Duration) redisx.Op {
	return redisx.Op{Call: &s.replace, Keys: key.redis[:], Args: []any{token, int64(granted), millis(life), entry}}
}

func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// Renew extends a grant.
func (s *Store) Renew(key *Key, token string) redisx.Op {
	return redisx.Op{Call: &s.renew, Keys: key.redis[:], Args: []any{token}}
}

// An Outcome is how a load ended.
type Outcome string

// Outcomes of a load.
const (
	Stored      Outcome = "s"
	Uncacheable Outcome = "d" // this version's older entry goes too
	Failed      Outcome = "f"
	Abandoned   Outcome = "r"
)

// Finish ends a grant. If Stored, the entry stays for life. If Failed, the fleet backs off for that
// long.
func (s *Store) Finish(key *Key, token string, outcome Outcome, entry []byte, life time.Duration) redisx.Op {
	keys := []string{key.redis[0], key.redis[1], key.handoff(token)}
	return redisx.Op{Call: &s.finish, Keys: keys, Args: []any{keyid.Format(key.ID), token, string(outcome), millis(life), entry}}
}

// ReadHandoff reads what the Finish of a grant has left for its waiters. An empty Entry says that
// the load had nothing to give.
func (s *Store) ReadHandoff(key *Key, token string) redisx.Op {
	return redisx.Op{Call: &s.collect, Keys: []string{key.redis[0], key.handoff(token)}}
}

// Refused reports whether a Finish found its grant gone, or a Replace a later write.
func Refused(op *redisx.Op) bool { return op.Reply == int64(0) }
