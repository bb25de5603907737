package remote

import (
	"context"
	"time"

	"github.com/corral/corral/internal/cycle"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// None returns the Conn of a Client with no Redis. Its L2s hold nothing, and never fail.
func None() Conn { return none{} }

type none struct {
	Config
	vouchers *ownVouchers
}

func (none) Open(cfg Config) L2 {
	return &none{cfg, &ownVouchers{byRule: make(map[string]ledger.Voucher)}}
}

func (none) Reachable() bool  { return true }
func (none) Undelivered() int { return 0 }
func (none) Close()           {}

func (none) Wait(_, _ []string) (*cycle.Cycle, func(), error) { return nil, func() {}, nil }

func (*none) ExpectsHits(int, mono.Time) bool                  { return false }
func (*none) Send(*Fetch, bool)                                {}
func (*none) Receive(*Fetch, bool) bool                        { return true }
func (*none) Judge(*Fetch, *Attempt, bool) (Verdict, Entry)    { return Skipped, Entry{} }
func (*none) JudgeAsAbsence(*Attempt, Entry) (mono.Time, bool) { return 0, true }
func (*none) PollInterval() time.Duration                      { return 0 }
func (*none) HasLocks() bool                                   { return false }
func (*none) Position() ledger.Position                        { return ledger.Position{} }
func (*none) CatchUp(mono.Time) error                          { return nil }
func (*none) Finish(Load) error                                { return nil }
func (*none) Seize(*Write, []*Attempt) ledger.Position         { return ledger.Position{} }
func (*none) Replace(*Write, Load) int64                       { return flight.Unrecorded }
func (*none) EndWrite(context.Context, *Write) error           { return nil }
func (*none) Inspect(store.Key) (Inspection, error)            { return Inspection{}, nil }
func (*none) Stats() Stats                                     { return Stats{} }

func (n *none) Delete(_ *Write, keys []store.Key) { n.Local.Drop(idsOf(keys), flight.Unrecorded) }
func (n *none) Clear(*Write)                      { n.Local.DropAll() }

func (n *none) DeleteTags(_ *Write, tags []hint.ID) {
	if len(tags) > 0 {
		n.View.Marks.Add(tags, ledger.Position{})
	}
}
