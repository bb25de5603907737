// Package store is a cache's L2: the format of its entries, the load lock beside
// each, and the scripts for both. It prepares ops and reads their replies; the
// caller sends them.
package store

import (
	"crypto/rand"
	_ "embed" // for the scripts
	"strconv"
	"sync/atomic"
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
	//go:embed finish.lua
	finishLua string
	//go:embed renew.lua
	renewLua string
	//go:embed erase.lua
	eraseLua string
	//go:embed seize.lua
	seizeLua string

	fetchScript  = link.NewScript(lockLua, fetchLua)
	finishScript = link.NewScript(lockLua, finishLua)
	renewScript  = link.NewScript(lockLua, renewLua)
	eraseScript  = link.NewScript(eraseLua)
	seizeScript  = link.NewScript(lockLua, seizeLua)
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
	id       string
	owners   atomic.Uint64

	fetch, finish, renew, erase, seize link.Call
}

// New returns the Store of a cache. Unless sharded, a fetch also looks at the ledger.
func New(prefix, cache string, lease time.Duration, sharded bool) *Store {
	ms := lease.Milliseconds()
	s := &Store{
		keyStart: prefix + ":{" + cache + ":",
		id:       rand.Text()[:16],
		fetch:    link.Call{Script: fetchScript, Merge: true, Args: []any{ms}},
		finish:   link.Call{Script: finishScript, Merge: true, Args: []any{hint.Channel(prefix), cache, ms}},
		renew:    link.Call{Script: renewScript, Merge: true, Args: []any{ms}},
		erase:    link.Call{Script: eraseScript, Merge: true},
		seize:    link.Call{Script: seizeScript, Merge: true, Args: []any{ms}},
	}
	if !sharded {
		s.fetch.Keys = []string{ledger.Key(prefix, cache)}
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

// NewOwner returns a name to take locks under, unique in the fleet. An owner
// must load a key once at most.
func (s *Store) NewOwner() string {
	return string(strconv.AppendUint(append(make([]byte, 0, 32), s.id...), s.owners.Add(1), 36))
}

// Terms say how a fetch claims the lock of a missing entry.
type Terms struct {
	Owner        string
	Background   bool  // respect the backoff after a failure
	FailureLimit int64 // give up once the lock counts this many failures; 0: never
	Unwanted     Print // this entry counts as missing
}

// Args returns t as Fetch takes it. Ops may share the result.
func (t Terms) Args() []any {
	mode := "l "
	if t.Background {
		mode = "r "
	}
	return []any{mode + t.Owner + " " + strconv.FormatInt(t.FailureLimit, 10) + " " + t.Unwanted.String()}
}

// ReadOnly is the terms of a fetch that claims nothing.
var ReadOnly = []any{""}

// Fetch reads key's entry, on terms from Terms.Args or ReadOnly.
func (s *Store) Fetch(key *Key, terms []any) link.Op {
	return link.Op{Call: &s.fetch, Keys: key.redis[:], Args: terms}
}

// Erase removes key's entry and revokes its lock.
func (s *Store) Erase(key *Key) link.Op {
	return link.Op{Call: &s.erase, Keys: key.redis[:]}
}

// Seize removes key's entry and grants its lock to owner.
func (s *Store) Seize(key *Key, owner string) link.Op {
	return link.Op{Call: &s.seize, Keys: key.redis[:], Args: []any{owner}}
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
