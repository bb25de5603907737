package cache

// This file records each read that a loader makes, and attaches those reads to the loaded entries
// as their inputs. internal/l2/inputs.go explains derived values, and checks them.

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// Untracked returns a context whose reads do not become inputs of the value that is being loaded.
//
// A loader that reads a cache with its own context depends on what it has read: a write to any of
// that removes the loader's result too. Use Untracked for a read that does not shape the result,
// such as that of an access token. Outside a loader it changes nothing.
func Untracked(ctx context.Context) context.Context {
	return context.WithValue(ctx, callctx.RecorderKey{}, nil)
}

// runningLoaders counts the loaders that are running in this process. While there are none, no read
// can be an input, which saves each hit a context lookup.
var runningLoaders atomic.Int64

// recordersOf returns the Recorders of the loads that depend on a read under ctx. There are several
// only under loader.Coalesce.
func recordersOf(ctx context.Context) (recorders []*l2.Recorder) {
	switch found := ctx.Value(callctx.RecorderKey{}).(type) {
	case *l2.Recorder:
		return []*l2.Recorder{found}
	case callctx.Callers:
		for _, caller := range found {
			recorders = append(recorders, recordersOf(caller)...)
		}
	}
	return recorders
}

// An inputCall is a call that a loader makes, whose results are inputs of that loader's values.
type inputCall struct {
	recorders []*l2.Recorder
	began     monotime.Time
	version   invalidation.TombstoneVersion // The call's results reflect every write up to version.
	bypasses  bool
}

// beginInputCall returns nil unless ctx is a loader's. It must come before the call looks in L1.
// Every hit calls it, so it is kept small enough to inline.
func beginInputCall(ctx context.Context, view *l2.View) *inputCall {
	if runningLoaders.Load() == 0 {
		return nil
	}
	return newInputCall(ctx, view)
}

func newInputCall(ctx context.Context, view *l2.View) *inputCall {
	recorders := recordersOf(ctx)
	if len(recorders) == 0 {
		return nil
	}
	view.BeginInput()
	return &inputCall{recorders, monotime.Now(), invalidation.CurrentVersion(), callctx.Bypasses(ctx)}
}

// endInputCall reports the reads of a call, which may be nil. A read that has found nothing or has
// failed is an input too, since the loader may go on without its value.
func (c *Cache[K, V]) endInputCall(call *inputCall, reads []read[K, V]) {
	if call == nil {
		return
	}
	for i := range reads {
		rd := &reads[i]
		if wasRefused := rd.entry == nil && rd.storeKey == (store.Key{}); wasRefused {
			continue
		}
		input := c.describeInput(call, rd)
		for _, recorder := range call.recorders {
			recorder.Add(&input)
		}
	}
}

// describeInput returns what rd has given to the loader that has made call.
func (c *Cache[K, V]) describeInput(call *inputCall, rd *read[K, V]) l2.Read {
	input := l2.Read{
		View:         c.view,
		Key:          rd.storeKey.Text,
		Version:      max(call.version, rd.entryVersion),
		LoadBegan:    call.began,
		RecheckSlack: c.recheckSlack(),
	}
	e := rd.entry
	if e != nil {
		if isL1Hit := rd.storeKey == (store.Key{}); isL1Hit {
			input.Key = e.key
		}
		input.LoadBegan = e.loadBegan
		input.Tags = e.tags
		input.Inputs = e.inputs
		input.RecheckAt = e.recheck.Latest
	}
	if e == nil || e.formsDeferred {
		input.Tags = c.tagging.Implied(input.Key, input.Tags)
	}

	// Without a cached value, the loader gets the key's data from a database that may lag.
	if e == nil || call.bypasses {
		lastWrite := max(c.view.History.LastWritten(rd.storeKey.ID), c.view.WriteTimes.Clear.Load())
		input.RecheckAt = c.recheckTime(max(lastWrite, c.view.Tombstones.LastDeleted(input.Tags)), call.began)
	}
	return input
}

// attachInputs gives the entries of a load what its loader has read, and decides from that where
// they may be stored and whether they count as stale. It returns the inputs' Rechecks.
func (c *Cache[K, V]) attachInputs(load *l2.Load, flights []*flight[K, V], entries []builtEntry[V], recorder *l2.Recorder) l2.Rechecks {
	if flights[0].attempt.HoldsLock() {
		recorder.FillGaps()
	}
	inputs, rechecks, outdated := recorder.Finish()
	if inputs == nil {
		return rechecks
	}
	load.Inputs = inputs
	unshareable := inputs.CheckShareable(c.view)
	c.warnAboutInputs(inputs, outdated, unshareable)

	for i, f := range flights {
		built, result := &entries[i], &load.Results[i]
		built.item.Value.setInputs(inputs)
		f.stale = errors.Is(outdated, l2.ErrStaleInput)
		switch {
		case !built.isCached():
		case outdated != nil:
			result.Outcome = store.Discarded
		case unshareable != nil:
			c.warnings.keptLocal.Add(1)
			result.Outcome = store.Uncacheable
		default:
			inputs.KeepKeyFormatsListed(result.TTL + result.Grace)
		}
	}
	return rechecks
}

// warnAboutInputs logs, once each, what keeps derived values from being cached as usual.
func (c *Cache[K, V]) warnAboutInputs(inputs *l2.Inputs, outdated, unshareable error) {
	if errors.Is(outdated, invalidation.ErrClosed) && !c.client.tasks.Stopped() {
		c.warnings.logOnce(warnClosedInput, outdated)
	}
	if unshareable != nil {
		c.warnings.logOnce(warnLocalInputs, unshareable)
	}
	if name := inputs.FirstWhole(); name != "" {
		c.warnings.logOnce(warnManyInputs, fmt.Errorf("the limit is reached for cache %q", name))
	}
	if name := inputs.FirstNotStrict(); c.opts.Strict && name != "" {
		c.warnings.logOnce(warnInputNotStrict, fmt.Errorf("cache %q is not Strict", name))
	}
}
