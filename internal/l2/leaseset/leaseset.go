// Package leaseset keeps a set in Redis whose members each hold a lease, so that the members of a
// dead instance leave by themselves. Packages fleetlimit and cycle build on it. Each has a script
// of its own, which adds and removes members through the helpers in leaseset.lua, and stores its
// data about them in a second key. This package names the members and renews their leases.
package leaseset

import (
	"crypto/rand"
	_ "embed" // The scripts are embedded.
	"strconv"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/lua"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

var (
	//go:embed leaseset.lua
	helpersLua string
	//go:embed renew_members.lua
	renewLua string

	renewScript = NewScript("renew_members", renewLua)
)

// NewScript returns a script that may use the helpers in leaseset.lua, and may publish.
func NewScript(name, source string) *redisx.Script {
	return redisx.NewPublishingScript(name, lua.Clock, helpersLua, source)
}

// A Set is one instance's handle on a lease set. It is safe for concurrent use.
type Set struct {
	// ID is the random prefix of the names of this instance's members.
	ID string

	watchdog   *watchdog.Watchdog
	lease      time.Duration
	keys       []string
	renew      *redisx.Call
	lastMember atomic.Uint64
}

// New returns a handle on the set at key, which must have a hash tag.
func New(key string, lease time.Duration, w *watchdog.Watchdog) *Set {
	s := &Set{ID: rand.Text()[:16], watchdog: w, lease: lease, keys: []string{key, key + ":expiry"}}
	s.renew = s.Call(renewScript)
	s.renew.Merge = true
	return s
}

// Call returns a call of script on the set's keys. Its arguments are the lease, and then args.
func (s *Set) Call(script *redisx.Script, args ...any) *redisx.Call {
	return &redisx.Call{Script: script, Keys: s.keys, Args: append([]any{s.lease.Milliseconds()}, args...)}
}

// NewMember returns a name, of letters and digits, that no other member in the fleet has.
func (s *Set) NewMember() string { return s.ID + strconv.FormatUint(s.lastMember.Add(1), 36) }

// KeepAlive renews member's lease until the returned Lease is stopped. sent is when the script that
// added the member was sent.
func (s *Set) KeepAlive(member string, sent monotime.Time) *watchdog.Lease {
	return s.watchdog.Watch(s.lease, sent, redisx.Op{Call: s.renew, Args: []any{member}}, nil)
}
