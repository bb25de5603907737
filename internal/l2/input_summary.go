package l2

import (
	"sync/atomic"
	"unique"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/invalidation"
)

// maxSummarized is the most caches that an InputSummary lists.
const maxSummarized = 4

// An InputSummary is kept inside an L1 entry, and spares most hits a look at the entry's Inputs.
// Those are elsewhere in memory, and reading them made a hit 1.5 times as slow (go run ./bench
// peers -only derived). The zero value is for an entry that is not derived.
type InputSummary struct {
	// caches is shared by all values that are built from the same caches, so it stays in the CPU's
	// cache. It lists none if there are too many.
	caches    unique.Handle[[maxSummarized]*View]
	checkedAt atomic.Uint64 // No input was written up to this invalidation.TombstoneVersion.
}

// Init makes s the summary of in, which may be nil.
func (s *InputSummary) Init(in *Inputs) {
	if in == nil {
		return
	}
	var caches [maxSummarized]*View
	if len(in.sets) <= maxSummarized {
		for i := range in.sets {
			caches[i] = in.sets[i].view
		}
	}
	s.caches = unique.Make(caches)
}

// Fresh is in.Fresh, where in is what s summarizes and is not nil.
func (s *InputSummary) Fresh(in *Inputs, now monotime.Time) bool {
	if s.isQuiet(now) {
		return true
	}
	version := invalidation.CurrentVersion()
	if !in.Fresh(now) {
		return false
	}
	if s.checkedAt.Load() < uint64(version) { // A store on every hit would contend with other hits.
		s.checkedAt.Store(uint64(version))
	}
	return true
}

// isQuiet reports whether each cache is current, and has had no write since the last check.
func (s *InputSummary) isQuiet(now monotime.Time) bool {
	checkedAt := invalidation.TombstoneVersion(s.checkedAt.Load())
	for i, view := range s.caches.Value() {
		if view == nil {
			return i > 0
		}
		watermark, followerStaleAt := view.BeginLookup()
		if !view.Current(watermark, now) || now >= followerStaleAt || view.History.Version() > checkedAt {
			return false
		}
	}
	return true
}
