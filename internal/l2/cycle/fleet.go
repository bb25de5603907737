package cycle

import (
	_ "embed" // The script is embedded.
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

// A FleetDetector finds cycles among the loaders of all instances that share a key prefix. It is
// safe for concurrent use.
type FleetDetector struct {
	executor *redisx.Executor
	waits    *leaseset.Set
	call     *redisx.Call
}

// NewFleetDetector returns a FleetDetector. A dead instance's waits expire after lease.
func NewFleetDetector(e *redisx.Executor, w *watchdog.Watchdog, prefix string, lease time.Duration) *FleetDetector {
	// No cache has an empty name, so this key cannot be one of a cache's entries.
	waits := leaseset.New(prefix+":{:waits}", lease, w)
	return &FleetDetector{executor: e, waits: waits, call: waits.Call(waitScript)}
}

// Wait records that the loader of the keys in loading waits for the keys in wants, until done is
// called. If the wait would close a cycle, Wait records nothing and returns the Cycle. The caller
// must always call done, because the wait may have been recorded despite an error.
func (f *FleetDetector) Wait(loading, wants []string) (_ *Cycle, done func(), err error) {
	waitID := f.waits.NewMember()
	sent := monotime.Now()
	op := redisx.Op{Call: f.call, Args: []any{waitID, quotedLines(loading), quotedLines(wants)}}
	f.executor.Do(&op)
	if reply, _ := op.Reply.([]any); len(reply) > 0 {
		return parseCycle(reply), func() {}, nil
	}

	lease := f.waits.KeepAlive(waitID, sent)
	return nil, func() {
		lease.Stop()
		f.executor.Do(&redisx.Op{Call: f.call, Args: []any{waitID}}) // If this fails, the wait expires.
	}, op.Err
}

func parseCycle(reply []any) *Cycle {
	found := &Cycle{Batched: reply[0] == int64(1)}
	for _, line := range reply[1:] {
		quoted, _ := line.(string)
		name, _ := strconv.Unquote(quoted)
		found.Keys = append(found.Keys, name)
	}
	return found
}

func quotedLines(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = strconv.Quote(name)
	}
	return strings.Join(quoted, "\n")
}
