package l2

// A derived value is one whose loader has read other cached values, which are its inputs. A write
// to an input invalidates the derived value, although the writer knows nothing of it: each read
// checks the value's inputs against the writes that this instance has applied to their caches.
//
// This file has that check for a value in this process. recorder.go collects a load's inputs, and
// stored_inputs.go takes them to Redis and back.

import (
	"sync/atomic"
	"unsafe"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// Inputs are all that a derived value was built from, including the inputs of its inputs. A nil
// *Inputs stands for a value that is not derived, and the methods in this file accept it. Inputs
// are safe for concurrent use.
type Inputs struct {
	sets []inputSet
}

// An inputSet is the inputs from one cache.
type inputSet struct {
	view      *View
	checkedAt atomic.Uint64 // No input was written up to this invalidation.TombstoneVersion.
	loadBegan monotime.Time // This is the earliest time at which an input's load began.
	store.InputSet
}

// Fresh applies to each input the rules by which its own cache would serve it at now, except for
// its TTL. It counts as a read of those caches, so that they do not go idle. It takes no lock
// unless one of the caches has had a write.
func (in *Inputs) Fresh(now monotime.Time) bool {
	if in == nil {
		return true
	}
	for i := range in.sets {
		set := &in.sets[i]
		watermark, followerStaleAt := set.view.BeginLookup()
		if !set.view.Fresh(set.loadBegan, watermark, now) || !set.view.WithinFollowerLag(set.loadBegan, followerStaleAt, now) {
			return false
		}
	}
	return in.CheckWrites() == nil
}

// CanServeStale is Fresh for a value that StaleIfError is to serve. See View.WatermarkForStale.
func (in *Inputs) CanServeStale(now monotime.Time) bool {
	return in.freshBy((*View).WatermarkForStale, now) && in.CheckWrites() == nil
}

// AreCurrent is View.Fresh for each input. Unlike Fresh, it does not count as a read.
func (in *Inputs) AreCurrent(now monotime.Time) bool { return in.freshBy((*View).Watermark, now) }

func (in *Inputs) freshBy(watermark func(*View) monotime.Time, now monotime.Time) bool {
	if in == nil {
		return true
	}
	for i := range in.sets {
		if set := &in.sets[i]; !set.view.Fresh(set.loadBegan, watermark(set.view), now) {
			return false
		}
	}
	return true
}

// CheckWrites returns an *InputError if this instance has applied a write to an input, or can no
// longer tell because the input's cache is closed or has forgotten too much.
func (in *Inputs) CheckWrites() error {
	if in == nil {
		return nil
	}
	for i := range in.sets {
		set := &in.sets[i]
		if err := set.checkWrites(); err != nil {
			return &InputError{&set.InputSet, err}
		}
	}
	return nil
}

func (s *inputSet) checkWrites() error {
	checkedAt := invalidation.TombstoneVersion(s.checkedAt.Load())
	if s.view.History.Version() <= checkedAt {
		return nil
	}
	version := invalidation.CurrentVersion()
	err := s.view.History.Check(checkedAt, s.Keys, s.Tags)
	if err == nil {
		// The next hit need not look again, and the value survives when old writes are forgotten.
		s.checkedAt.Store(uint64(version))
	}
	return err
}

// FollowerStaleAt returns the time at which the value goes stale because the follower of an input's
// cache has stalled, unless that follower advances.
func (in *Inputs) FollowerStaleAt() monotime.Time {
	staleAt := monotime.Forever
	if in == nil {
		return staleAt
	}
	for i := range in.sets {
		staleAt = min(staleAt, in.sets[i].view.FollowerStaleAt(in.sets[i].loadBegan))
	}
	return staleAt
}

// Size estimates the heap bytes that the inputs hold.
func (in *Inputs) Size() (bytes int) {
	if in == nil {
		return 0
	}
	for i := range in.sets {
		set := &in.sets[i]
		bytes += int(unsafe.Sizeof(*set)) + int(unsafe.Sizeof(keyid.ID(0)))*(cap(set.Keys)+cap(set.Tags))
		for _, text := range set.Texts {
			bytes += int(unsafe.Sizeof(text)) + len(text)
		}
	}
	return bytes
}

// Sets lists the inputs by cache.
func (in *Inputs) Sets() (sets []store.InputSet) {
	if in == nil {
		return nil
	}
	for i := range in.sets {
		sets = append(sets, in.sets[i].InputSet)
	}
	return sets
}
