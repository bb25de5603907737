package l2

import (
	"context"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// NoRedis returns the Conn of a Client with no Redis. Its L2s hold nothing, and never fail.
func NoRedis() Conn { return none{} }

type none struct {
	Config
	vouchers *ownVouchers
}

func (none) Open(cfg Config) L2 {
	return &none{cfg, &ownVouchers{byRule: make(map[string]invalidation.Checkpoint)}}
}

func (none) Reachable() bool  { return true }
func (none) Undelivered() int { return 0 }
func (none) Close()           {}

func (none) Wait(_, _ []string) (*cycle.Cycle, func(), error) { return nil, func() {}, nil }

func (*none) ExpectsHits(int, monotime.Time) bool                  { return false }
func (*none) Send(*Fetch, bool)                                    {}
func (*none) Receive(*Fetch, bool) bool                            { return true }
func (*none) Classify(*Fetch, *Attempt, bool) (FetchResult, Entry) { return Skipped, Entry{} }
func (*none) CheckAbsence(*Attempt, Entry) (monotime.Time, bool)   { return 0, true }
func (*none) PollInterval() time.Duration                          { return 0 }
func (*none) HasLocks() bool                                       { return false }
func (*none) Position() invalidation.Position                      { return invalidation.Position{} }
func (*none) CatchUp(monotime.Time) error                          { return nil }
func (*none) Finish(Load) error                                    { return nil }
func (*none) BeginSet(*Write, []*Attempt) invalidation.Position    { return invalidation.Position{} }
func (*none) CommitSet(*Write, Load) int64                         { return invalidation.NoRecord }
func (*none) EndWrite(context.Context, *Write) error               { return nil }
func (*none) Inspect(store.Key) (Inspection, error)                { return Inspection{}, nil }
func (*none) Stats() Stats                                         { return Stats{} }

func (n *none) Delete(_ *Write, keys []store.Key) { n.Local.Drop(idsOf(keys), invalidation.NoRecord) }
func (n *none) Clear(*Write)                      { n.Local.DropAll() }

func (n *none) DeleteTags(_ *Write, tags []keyid.ID) {
	if len(tags) > 0 {
		n.View.Tombstones.Add(tags, invalidation.Position{})
	}
}
