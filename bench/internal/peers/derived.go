package peers

// This file measures reads of a derived value, whose loader reads rows from another cache.

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/bench/internal/strategy"
	"github.com/corral/corral/cache"
	"github.com/corral/corral/loader"
)

const (
	derivedInputs = 20

	corralDerived       = "Corral, derived"
	corralDerivedShared = "Corral, derived, Shared"
	rebuilding          = "rebuilding from L1"
)

// derivedHits compares L1 hits on derived values with those on plain ones, while nobody writes.
func (b *bench) derivedHits(ctx context.Context) error {
	w := b.onStrings(1)
	derived := func(name string, shared bool) contender {
		return contender{name, func(ctx context.Context) (turn, error) {
			rig, err := b.newDerivedRig(ctx, shared)
			if err != nil {
				return nil, err
			}
			return b.loopTurn(1, 1, readOp(ctx, rig.get, w.keys, w.readOrder)), nil
		}}
	}
	table := w.table("derived", fmt.Sprintf("L1 hit, derived from %d inputs", derivedInputs))
	err := b.runRounds(ctx, table, []contender{
		w.contender(corral.name, corralWith(b, cache.Options[string, row.Row]{})),
		derived(corralDerived, false),
		w.contender(corralShared, corralWith(b, cache.Options[string, row.Row]{Shared: true})),
		derived(corralDerivedShared, true),
	})
	if err != nil {
		return err
	}
	table.WantRatio(corralDerived, corral.name, "ns", report.AtMost, 1.5)
	table.WantRatio(corralDerivedShared, corralShared, "ns", report.AtMost, 1.5)
	return nil
}

// derivedHitsUnderWrites compares L1 hits on derived values with building those values again, while
// another instance writes to the cache that has their inputs.
func (b *bench) derivedHitsUnderWrites(ctx context.Context) error {
	w := b.onStrings(1)
	rig, err := b.newDerivedRig(ctx, false)
	if err != nil {
		return err
	}
	writer, err := b.newUnrelatedWriter(rig.prefix)
	if err != nil {
		return err
	}
	underWrites := func(name string, get loader.Func[string, row.Row]) contender {
		return contender{name, func(ctx context.Context) (turn, error) {
			return writer.during(b.loopTurn(1, 1, readOp(ctx, get, w.keys, w.readOrder))), nil
		}}
	}
	table := w.table("derived-writes", fmt.Sprintf("L1 hit, derived from %d inputs, under writes", derivedInputs))
	table.Note += fmt.Sprintf(" Another instance deletes %d other keys a second from the inputs' cache.", writesPerSecond)
	table.Columns = []report.Column{
		report.Col("ns", "ns per read"), allocsColumn,
		report.Col("writes", "writes per second"), report.Col("rebuilds", "rebuilds in all rounds"),
	}
	err = b.runRounds(ctx, table, []contender{underWrites(corralDerived, rig.get), underWrites(rebuilding, rig.build)})
	if err != nil {
		return err
	}
	table.Rows[0].Values["rebuilds"] = float64(rig.rebuilds.Load()) // A median would hide a rare one.
	table.Want(corralDerived, "rebuilds", report.Exactly, 0)
	table.WantRatio(rebuilding, corralDerived, "ns", report.AtLeast, 5)
	return nil
}

// A derivedRig is an instance with two caches of rows. Each row of the outer cache is built from
// derivedInputs consecutive rows of the inner one, starting at its own ID.
type derivedRig struct {
	prefix    string
	inputKeys []string
	getInput  loader.Func[string, row.Row] // getInput reads the inner cache.
	get       loader.Func[string, row.Row] // get reads the outer cache.
	rebuilds  atomic.Int64                 // rebuilds counts the outer cache's loads since the set-up.
}

// newDerivedRig returns a rig that has every row in L1. shared is the outer cache's option.
func (b *bench) newDerivedRig(ctx context.Context, shared bool) (*derivedRig, error) {
	count := b.scale(hitKeys)
	rig := &derivedRig{prefix: b.Redis.NewPrefix(), inputKeys: client{}.keys(count + derivedInputs - 1)}
	inner, err := strategy.NewCorral(b.goRedis(nil),
		cache.ClientOptions{Prefix: rig.prefix, Timeout: b.timeout}, cache.Options[string, row.Row]{TTL: ttl})
	if err != nil {
		return nil, err
	}
	b.closeLater(inner.Close)
	outer, err := cache.New(inner.Client, "derived", cache.Options[string, row.Row]{TTL: ttl, Shared: shared})
	if err != nil {
		return nil, err
	}

	var src source
	rig.getInput = inner.Wrap(src.byKey)
	rig.get = outer.Wrap(func(ctx context.Context, key string) (row.Row, error) {
		rig.rebuilds.Add(1)
		return rig.build(ctx, key)
	})
	if err := cacheAll(ctx, &src, rig.get, rig.inputKeys[:count]); err != nil {
		return nil, err
	}
	return rig, rig.checkTracking(ctx, inner.Cache)
}

// build reads the inputs of key, and returns the first. It does nothing else, so it is the least
// that a loader of these values could do.
func (r *derivedRig) build(ctx context.Context, key string) (first row.Row, _ error) {
	id := idOf(key)
	for i, inputKey := range r.inputKeys[id : id+derivedInputs] {
		input, err := r.getInput(ctx, inputKey)
		if err != nil {
			return first, err
		}
		if i == 0 {
			first = input
		}
	}
	return first, nil
}

// checkTracking proves that the timed values are derived, by writing an input that only the first
// of them has. It leaves the count of rebuilds at zero.
func (r *derivedRig) checkTracking(ctx context.Context, inner *cache.Cache[string, row.Row]) error {
	key := r.inputKeys[0]
	r.rebuilds.Store(0)
	if err := inner.Set(ctx, key, row.New(0, row.Size)); err != nil {
		return err
	}
	if _, err := r.get(ctx, key); err != nil {
		return err
	}
	if r.rebuilds.Swap(0) == 0 {
		return errors.New("a write to an input did not rebuild the derived value")
	}
	return nil
}
