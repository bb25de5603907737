package l2

// This file takes a derived value's inputs to Redis and back. In Redis, they name each cache, and a
// position in its log. A reader checks them against the writes that came after that position.

import (
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

var (
	errInputPending    = errors.New("a write to it has yet to reach Redis")
	errInputNotCurrent = errors.New("this instance has not read its invalidation log for MaxLag")
)

// CheckShareable returns an error if other instances could not check these inputs of a value in
// view's cache. The value must then stay out of Redis.
func (in *Inputs) CheckShareable(view *View) error {
	if view.conn == nil {
		return nil
	}
	if len(in.sets) > store.MaxInputSets {
		return fmt.Errorf("its loader has read %d caches, over the limit of %d", len(in.sets), store.MaxInputSets)
	}
	for i := range in.sets {
		if set := &in.sets[i]; set.view.conn != view.conn {
			return fmt.Errorf("its loader has read cache %q, which belongs to another Client", set.Cache)
		}
	}
	return nil
}

// FirstNotStrict returns the name of an input's cache that is not Strict, or "" if there is none.
func (in *Inputs) FirstNotStrict() string {
	for i := range in.sets {
		if view := in.sets[i].view; view.log != nil && !view.Strict {
			return view.name
		}
	}
	return ""
}

// FirstWhole returns the name of a cache that the value depends on as a whole, or "" if none.
func (in *Inputs) FirstWhole() string {
	for i := range in.sets {
		if set := &in.sets[i]; len(set.Keys) == 0 {
			return set.Cache
		}
	}
	return ""
}

// KeepKeyFormatsListed keeps the key formats of the inputs' caches listed for the life of the
// derived value. The value names its inputs in those formats, and may outlive their entries.
func (in *Inputs) KeepKeyFormatsListed(life time.Duration) {
	for i := range in.sets {
		if log := in.sets[i].view.log; log != nil {
			log.NoteLoaded(life)
		}
	}
}

// toStore returns in as it is stored with an entry that was loaded under lock.
func (in *Inputs) toStore(lock *heldLock) []store.InputSet {
	sets := in.Sets()
	for i := range sets {
		sets[i].Loaded = lock.acquiredAt.Add(in.sets[i].loadBegan.Sub(lock.received))
	}
	return sets
}

// prepareFetchedInputs reads the logs that are needed to check the inputs of the entries in f's
// replies. Unless mayBlock, it only reports whether that is done.
func (r *redisL2) prepareFetchedInputs(f *Fetch, mayBlock bool) (done bool) {
	if f.pollFailed || f.inputPollFailed {
		return true
	}
	for _, a := range f.attempts {
		if a.reply.Status != store.Found || !store.MayBeDerived(a.reply.Entry) {
			continue
		}
		header, _, _ := store.Open(a.reply.Entry, a.Key.ID, r.Fingerprints) // Classify gets any error.
		for i := range header.Inputs {
			set := &header.Inputs[i]
			input := r.conn.openCache(set.Cache)
			if input == nil || input.canCheck(set.At) {
				continue
			}
			if !mayBlock {
				return false
			}
			if err := input.prepareToCheck(set.At); err != nil {
				f.inputPollFailed = true
				return true
			}
		}
	}
	return true
}

// canCheck reports whether this instance knows all that it can of the writes to r after p.
func (r *redisL2) canCheck(p invalidation.Position) bool {
	r.View.BeginInput()
	return !r.needsPollToCheck(p) && !r.log.NeedsReplay(p)
}

func (r *redisL2) needsPollToCheck(p invalidation.Position) bool {
	now := monotime.Now()
	isCurrent := r.View.Current(r.log.Watermark(), now) && !r.log.FollowerNeedsPoll(now)
	return !isCurrent || max(p.Epoch, r.log.LatestPosition().Epoch) > r.log.Position().Epoch
}

// prepareToCheck makes the round trips after which canCheck is true.
func (r *redisL2) prepareToCheck(p invalidation.Position) (err error) {
	r.View.BeginInput()
	if r.needsPollToCheck(p) {
		err = r.log.CatchUp(monotime.Now())
	}
	if err == nil {
		err = r.log.Replay(p)
	}
	if err != nil {
		r.OnError(err)
	}
	return err
}

// openInputs checks the inputs of an entry, and returns them in the form that this process keeps.
// Redis's clock showed now at some time after sent. If pollFailed, no watermark is relied on.
func (c *conn) openInputs(stored []store.InputSet, now store.RedisTime, sent monotime.Time, pollFailed bool) (*Inputs, error) {
	if len(stored) == 0 {
		return nil, nil
	}
	inputs := &Inputs{sets: make([]inputSet, len(stored))}
	for i := range stored {
		set := &inputs.sets[i]
		set.InputSet = stored[i]
		set.loadBegan = sent.Add(-max(now.Sub(set.Loaded), 0))
		if err := c.openInputSet(set, sent, pollFailed); err != nil {
			return nil, &InputError{&set.InputSet, err}
		}
	}
	return inputs, nil
}

func (c *conn) openInputSet(set *inputSet, sent monotime.Time, pollFailed bool) error {
	r := c.openCache(set.Cache)
	if r == nil {
		return invalidation.ErrClosed
	}
	set.view = r.View
	r.View.BeginInput()

	// The watermark and the version are read first, so that the checks cover every write that they
	// do. A failed write becomes pending before it gets a version, and is in the History with its
	// position before it stops being pending.
	watermark, _ := r.View.BeginLookup()
	if pollFailed {
		watermark = monotime.Never
	}
	set.checkedAt.Store(uint64(invalidation.CurrentVersion()))
	if c.pending.total.Load() > 0 && c.pending.count(set.Cache) > 0 {
		return errInputPending
	}
	if err := r.log.CheckHistory(set.At, set.Keys, set.Tags); err != nil {
		return err
	}
	if !r.View.Fresh(set.loadBegan, watermark, sent) {
		return errInputNotCurrent
	}
	return nil
}
