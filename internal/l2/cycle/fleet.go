package cycle

import (
	_ "embed" // for the script
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/leaseset"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

var (
	//go:embed wait.lua
	waitLua    string
	waitScript = leaseset.NewScript("wait", waitLua)
)

// A FleetDetector is the waits of all the loaders under one key prefix. It is safe for concurrent
// use.
type FleetDetector struct {
	link   *redisx.Executor
	roster *leaseset.Set
	wait   *redisx.Call
}

// NewFleetDetector returns a Fleet in which the waits of a dead instance last for lease.
func NewFleetDetector(l *redisx.Executor, w *watchdog.Watchdog, prefix string, lease time.Duration) *FleetDetector {
	r := leaseset.New(prefix+":{:waits}", lease, w) // no cache's name is empty
	return &FleetDetector{link: l, roster: r, wait: r.Call(waitScript)}
}

// Wait notes that the loader of has waits for wants, until done is called, or else returns the
// Cycle that this would close. done must be called in any case.
func (f *FleetDetector) Wait(has, wants []string) (_ *Cycle, done func(), err error) {
	member, sent := f.roster.NewMember(), monotime.Now()
	op := redisx.Op{Call: f.wait, Args: []any{member, lines(has), lines(wants)}}
	f.link.Do(&op)
	reply, _ := op.Reply.([]any)
	if len(reply) == 0 {
		hold := f.roster.Keep(member, sent)
		return nil, func() {
			hold.Stop()
			f.link.Do(&redisx.Op{Call: f.wait, Args: []any{member}}) // failing that, its lease ends
		}, op.Err
	}
	found := &Cycle{Batched: reply[0] == int64(1)}
	for _, line := range reply[1:] {
		quoted, _ := line.(string)
		name, _ := strconv.Unquote(quoted)
		found.Keys = append(found.Keys, name)
	}
	return found, func() {}, nil
}

func lines(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = strconv.Quote(name)
	}
	return strings.Join(quoted, "\n")
}
