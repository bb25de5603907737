// Package store is a cache's L2: the format of its entries, the load lock beside
// each, and the scripts for both. It prepares ops and reads their replies; the
// caller sends them.
package store

import (
	_ "embed" // for the scripts
	"strconv"
	"time"

	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
)

var (
	//go:embed lock.lua
	lockLua string
	//go:embed fetch.lua
	fetchLua string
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

	fetchScript  = link.NewScript("fetch", fetchLua, lockLua, claimLua)
	finishScript = link.NewScript("finish", lockLua, finishLua)
	renewScript  = link.NewScript("renew", lockLua, renewLua)
	eraseScript  = link.NewScript("erase", eraseLua)
	seizeScript  = link.NewScript("seize", lockLua, seizeLua)
)

const lockSuffix = ":lock"

// A Key is a cache key in all its forms.
type Key struct {
	ID    hint.ID
	Text  string
	redis [2]string // the entry and its lock, which share a Cluster slot
}

// A Store prepares one cache's ops. It is safe for concurrent use.
type Store struct {
	keyStart string

	fetch                       [modes]struct{ plain, picky link.Call }
	finish, renew, erase, seize link.Call
}

// New returns the Store of a cache. Unless sharded, a fetch also looks at the
// ledger: at its epoch, and if tagged at its newest tag record.
func New(prefix, cache string, lease time.Duration, sharded, tagged bool) *Store {
	ms := lease.Milliseconds()
	s := &Store{
		keyStart: prefix + ":{" + cache + ":",
		finish:   link.Call{Script: finishScript, Merge: true, Args: []any{hint.Channel(prefix), cache, ms}},
		renew:    link.Call{Script: renewScript, Merge: true, Args: []any{ms}},
		erase:    link.Call{Script: eraseScript, Merge: true},
		seize:    link.Call{Script: seizeScript, Merge: true, Args: []any{ms}, Nonce: true},
	}
	for mode, name := range [modes]string{Peek: "peek", Load: "load", Refresh: "refresh"} {
		call := link.Call{Script: fetchScript, Merge: true, Args: []any{name, tagged, ms}, Nonce: true}
		if !sharded {
			call.Keys = []string{ledger.Key(prefix, cache)}
		}
		s.fetch[mode].plain, s.fetch[mode].picky = call, call
	}
	return s
}

// Key returns the Key with a copy of text.
func (s *Store) Key(text string) Key {
	lock := s.keyStart + text + "}" + lockSuffix
	entry := lock[:len(lock)-len(lockSuffix)]
	return Key{ID: hint.IDOf(text), Text: entry[len(s.keyStart) : len(entry)-1], redis: [2]string{entry, lock}}
}

// Size returns the bytes that k.Text keeps alive.
func (k *Key) Size() int { return len(k.redis[1]) }

// A Mode says what a fetch does about a missing entry.
type Mode uint8

// The modes of a fetch.
const (
	Peek    Mode = iota // nothing
	Load                // it claims the lock
	Refresh             // likewise, unless refreshes are backing off after a failure
	modes
)

// Terms narrow a fetch that claims locks. The zero value sets none.
type Terms struct {
	FailureLimit int64 // give up once the lock counts this many failures
	Unwanted     Print // this entry counts as missing
}

// Fetch reads key's entry.
func (s *Store) Fetch(key *Key, mode Mode, t Terms) link.Op {
	if mode == Peek || t == (Terms{}) {
		return link.Op{Call: &s.fetch[mode].plain, Keys: key.redis[:]}
	}
	terms := strconv.FormatInt(t.FailureLimit, 10) + " " + t.Unwanted.String()
	return link.Op{Call: &s.fetch[mode].picky, Keys: key.redis[:], Args: []any{terms}}
}

// Erase removes key's entry and revokes its lock.
func (s *Store) Erase(key *Key) link.Op {
	return link.Op{Call: &s.erase, Keys: key.redis[:]}
}

// Seize removes key's entry and takes its lock.
func (s *Store) Seize(key *Key) link.Op {
	return link.Op{Call: &s.seize, Keys: key.redis[:]}
}

// Renew extends a grant.
func (s *Store) Renew(key *Key, token string) link.Op {
	return link.Op{Call: &s.renew, Keys: key.redis[1:], Args: []any{token}}
}

// An Outcome is how a load ended.
type Outcome string

// Outcomes of a load.
const (
	Stored      Outcome = "s"
	Uncacheable Outcome = "d" // any older entry goes too
	Failed      Outcome = "f"
	Abandoned   Outcome = "r"
)

// Finish ends a grant. entry and life matter only if outcome is Stored.
func (s *Store) Finish(key *Key, token string, outcome Outcome, entry []byte, life time.Duration) link.Op {
	ms := (life + time.Millisecond - 1).Milliseconds()
	return link.Op{Call: &s.finish, Keys: key.redis[:], Args: []any{hint.FormatIDs(key.ID), token, string(outcome), ms, entry}}
}

// Refused reports whether a Finish found its grant gone.
func Refused(op *link.Op) bool { return op.Reply == int64(0) }
