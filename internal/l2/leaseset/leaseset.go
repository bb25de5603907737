// Package leaseset is a set in Redis whose members each hold a lease, so that those of a dead
// instance leave by themselves. Its user's script keeps what it needs on them in a second key.
package leaseset

import (
	"crypto/rand"
	_ "embed" // for the scripts
	"strconv"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

var (
	//go:embed roster.lua
	helpersLua string
	//go:embed stay.lua
	stayLua string

	stayScript = NewScript("stay", stayLua)
)

// NewScript returns a script that may use what roster.lua defines, and announce.
func NewScript(name, source string) *redisx.Script {
	return redisx.NewPublishingScript(name, helpersLua, source)
}

// A Set prepares one instance's calls on a roster. It is safe for concurrent use.
type Set struct {
	ID string // starts the name of each of this instance's members

	watchdog *watchdog.Watchdog
	lease    time.Duration
	stay     redisx.Call
	members  atomic.Uint64
}

// New returns the Roster at key, which must have a hash tag.
func New(key string, lease time.Duration, w *watchdog.Watchdog) *Set {
	return &Set{
		ID: rand.Text()[:16], watchdog: w, lease: lease,
		stay: redisx.Call{Script: stayScript, Keys: []string{key, key + ":expiry"}, Args: []any{lease.Milliseconds()}, Merge: true},
	}
}

// Call returns a call of script with the roster's keys, the lease, and args.
func (r *Set) Call(script *redisx.Script, args ...any) *redisx.Call {
	return &redisx.Call{Script: script, Keys: r.stay.Keys, Args: append([]any{r.lease.Milliseconds()}, args...)}
}

// NewMember returns a name, of letters and digits, that no other in the fleet has.
func (r *Set) NewMember() string { return r.ID + strconv.FormatUint(r.members.Add(1), 36) }

// Keep renews the lease of a member that a call, sent at sent, has added.
func (r *Set) Keep(member string, sent monotime.Time) *watchdog.Lease {
	return r.watchdog.Watch(r.lease, sent, redisx.Op{Call: &r.stay, Args: []any{member}}, nil)
}
