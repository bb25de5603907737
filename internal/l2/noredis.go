package l2

import (
	"context"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/election"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/overload"
	"github.com/corral/corral/internal/l2/store"
)

// NoRedis returns the Conn of a Client that has no Redis. Its L2s store nothing, and never fail.
func NoRedis() Conn { return noConn{} }

type noConn struct{}

func (noConn) Open(cfg Config) L2 {
	cfg.View.name = cfg.Name
	return &noL2{Config: cfg, checkpoints: make(map[string]invalidation.Checkpoint), markers: localMarkers{life: cfg.ReplicaLag}}
}

func (noConn) Reachable() bool { return true }
func (noConn) Pending() int    { return 0 }
func (noConn) Close()          {}

func (noConn) Signal(string, overload.Signal) {}
func (noConn) CanSignal() bool                { return false }

func (noConn) DeleteTagsElsewhere(context.Context, *Removal, map[string]bool, WriteRunner) error {
	return nil
}

func (noConn) RegisterWait(_, _ []string) (*cycle.Cycle, func(), error) { return nil, func() {}, nil }

func (noConn) Election(name string, _ func(string)) (*election.Election, func()) {
	return election.New(nil, "", name), func() {}
}

// A noL2 skips every fetch, and applies each write to this instance alone. It keeps write markers
// and a follower's checkpoints in memory, by this process's clock.
type noL2 struct {
	Config

	mu          sync.Mutex
	checkpoints map[string]invalidation.Checkpoint
	markers     localMarkers
}

func (*noL2) ExpectsHits(int, monotime.Time) bool                  { return false }
func (*noL2) Send(*Fetch, bool)                                    {}
func (*noL2) Receive(*Fetch, bool) bool                            { return true }
func (*noL2) Classify(*Fetch, *Attempt, bool) (FetchResult, Entry) { return Skipped, Entry{} }
func (*noL2) CheckAbsence(*Attempt, Entry) (monotime.Time, bool)   { return 0, true }
func (*noL2) HasLocks() bool                                       { return false }
func (*noL2) LockRetryInterval() time.Duration                     { return 0 }
func (*noL2) Position() invalidation.Position                      { return invalidation.Position{} }
func (*noL2) Finish(Load) error                                    { return nil }
func (*noL2) BeginSet(*Write, []*Attempt) invalidation.Position    { return invalidation.Position{} }
func (*noL2) EndWrite(context.Context, *Write) error               { return nil }
func (*noL2) CatchUp(monotime.Time) error                          { return nil }
func (*noL2) Inspect(store.Key) (Inspection, error)                { return Inspection{}, nil }
func (*noL2) Stats() Stats                                         { return Stats{} }
func (*noL2) Close()                                               {}

func (n *noL2) remove(_ *Write, t targets) {
	n.mark(idsOf(t.keys))
	n.removeLocally(t)
}

func (n *noL2) CommitSet(_ *Write, load Load) int64 {
	for i := range load.Results {
		n.mark([]keyid.ID{load.Results[i].Key.ID})
	}
	return invalidation.NoRecord
}

func (n *noL2) mark(ids []keyid.ID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.markers.add(ids)
}

func (n *noL2) LastKeyWrite(a *Attempt) monotime.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.markers.get(a.Key.ID)
}

func (n *noL2) Checkpoints(rules []string) (now int64, found []invalidation.Checkpoint, _ error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, rule := range rules {
		found = append(found, n.checkpoints[rule])
	}
	return time.Duration(monotime.Now()).Microseconds(), found, nil
}

// SaveCheckpoints also advances the follower's progress, as a poll of the log does with Redis.
func (n *noL2) SaveCheckpoints(checkpoints []invalidation.Checkpoint) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, checkpoint := range checkpoints {
		n.checkpoints[checkpoint.Rule] = checkpoint
	}
	needed := n.View.Follower.Rules()
	if needed == nil {
		return nil
	}
	oldest := monotime.Forever
	for _, rule := range needed.Rules {
		at := monotime.Never
		if checkpoint, ok := n.checkpoints[rule]; ok {
			at = monotime.Time(time.Duration(checkpoint.At) * time.Microsecond)
		}
		oldest = min(oldest, at)
	}
	n.View.Follower.Advance(needed, oldest)
	return nil
}
