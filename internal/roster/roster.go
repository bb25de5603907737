// Package roster is a set in Redis whose members each hold a lease, so that those of a dead
// instance leave by themselves. Its user's script keeps what it needs on them in a second key.
package roster

import (
	"crypto/rand"
	_ "embed" // for the scripts
	"strconv"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/watchdog"
)

var (
	//go:embed roster.lua
	helpersLua string
	//go:embed stay.lua
	stayLua string

	stayScript = NewScript("stay", stayLua)
)

// NewScript returns a script that may use what roster.lua defines, and announce.
func NewScript(name, source string) *link.Script {
	return link.NewAnnouncingScript(name, helpersLua, source)
}

// A Roster prepares one instance's calls on a roster. It is safe for concurrent use.
type Roster struct {
	ID string // starts the name of each of this instance's members

	watchdog *watchdog.Watchdog
	lease    time.Duration
	stay     link.Call
	members  atomic.Uint64
}

// New returns the Roster at key, which must have a hash tag.
func New(key string, lease time.Duration, w *watchdog.Watchdog) *Roster {
	return &Roster{
		ID: rand.Text()[:16], watchdog: w, lease: lease,
		stay: link.Call{Script: stayScript, Keys: []string{key, key + ":expiry"}, Args: []any{lease.Milliseconds()}, Merge: true},
	}
}

// Call returns a call of script with the roster's keys, the lease, and args.
func (r *Roster) Call(script *link.Script, args ...any) *link.Call {
	return &link.Call{Script: script, Keys: r.stay.Keys, Args: append([]any{r.lease.Milliseconds()}, args...)}
}

// NewMember returns a name, of letters and digits, that no other in the fleet has.
func (r *Roster) NewMember() string { return r.ID + strconv.FormatUint(r.members.Add(1), 36) }

// Keep renews the lease of a member that a call, sent at sent, has added.
func (r *Roster) Keep(member string, sent mono.Time) *watchdog.Hold {
	return r.watchdog.Watch(r.lease, sent, link.Op{Call: &r.stay, Args: []any{member}}, nil)
}
