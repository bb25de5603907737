package l2

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// A value that has read more keys of one cache than it may list, or entries with more tags, depends
// on the whole of that cache.
const (
	maxInputsPerValue = 10_000
	// Each value of a batch lists all the inputs of the batch, so their sum is limited too.
	maxInputsPerBatch = 1_000_000
	// The texts of keys only help an operator, so a set of more keys than this keeps none.
	maxInputTexts = 100
)

// ErrStaleInput says that a loader has been given a stale value, so its result must not be stored.
var ErrStaleInput = errors.New("an input was stale")

// A Read is what one key's read has given to a loader.
type Read struct {
	View *View
	Key  string // Key is the key's text. A Recorder does not keep its memory.
	// Version says that the read reflects every write up to it. It must be from after BeginInput.
	Version   invalidation.TombstoneVersion
	LoadBegan monotime.Time

	Tags   []keyid.ID
	Inputs *Inputs
	// RecheckAt, unless it is 0, says that the result is provisional. What is built from it must
	// expire at that time, or up to RecheckSlack later.
	RecheckAt    monotime.Time
	RecheckSlack time.Duration
}

// A Recorder collects the reads that one call of a loader makes. The zero value is ready for a load
// of one key. It is safe for concurrent use, since a loader may read on several goroutines.
type Recorder struct {
	BatchSize int // BatchSize is the number of keys that are being loaded.

	mu       sync.Mutex
	byCache  map[*View]*recordedSet
	rechecks Rechecks
	stale    bool
	finished bool
}

// A recordedSet is the reads from one cache.
type recordedSet struct {
	// keys and tags have the earliest version at which each was read. They are nil past the limit.
	keys, tags map[keyid.ID]invalidation.TombstoneVersion
	texts      map[keyid.ID]string
	earliest   invalidation.TombstoneVersion
	loadBegan  monotime.Time
}

// Add makes the load depend on a read, and on whatever the value that was read depends on.
func (r *Recorder) Add(read *Read) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished {
		return
	}
	key := store.InputSet{Keys: []keyid.ID{keyid.Of(read.Key)}, Texts: []string{read.Key}, Tags: read.Tags}
	r.addLocked(read.View, &key, read.Version, read.LoadBegan)
	r.inheritLocked(read.Inputs, read.Version)
	if read.RecheckAt != 0 {
		r.rechecks.Add(read.RecheckAt, read.RecheckSlack)
	}
}

// Inherit makes the load depend on the inputs of the value that it replaces.
func (r *Recorder) Inherit(inputs *Inputs) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.finished {
		r.inheritLocked(inputs, 0)
	}
}

// NoteStale records that a read has given the loader a stale value.
func (r *Recorder) NoteStale() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stale = true
}

// inheritLocked adds inputs, which reflect every write up to version.
func (r *Recorder) inheritLocked(inputs *Inputs, version invalidation.TombstoneVersion) {
	if inputs == nil {
		return
	}
	for i := range inputs.sets {
		set := &inputs.sets[i]
		checkedAt := invalidation.TombstoneVersion(set.checkedAt.Load())
		r.addLocked(set.view, &set.InputSet, max(version, checkedAt), set.loadBegan)
	}
}

func (r *Recorder) addLocked(view *View, read *store.InputSet, version invalidation.TombstoneVersion, loadBegan monotime.Time) {
	set := r.byCache[view]
	if set == nil {
		set = newRecordedSet(version, loadBegan)
		if r.byCache == nil {
			r.byCache = make(map[*View]*recordedSet)
		}
		r.byCache[view] = set
	}
	set.earliest = min(set.earliest, version)
	set.loadBegan = min(set.loadBegan, loadBegan)
	if set.keys == nil {
		return
	}

	addEach(set.keys, read.Keys, version)
	addEach(set.tags, read.Tags, version)
	for i, text := range read.Texts {
		if len(set.keys) <= maxInputTexts && len(text) <= store.MaxInputTextSize {
			set.texts[read.Keys[i]] = strings.Clone(text)
		}
	}
	limit := min(maxInputsPerValue, maxInputsPerBatch/max(r.BatchSize, 1))
	if len(read.Keys) == 0 || len(set.keys) > limit || len(set.tags) > limit {
		set.keys = nil
		set.tags = nil
	}
}

func newRecordedSet(version invalidation.TombstoneVersion, loadBegan monotime.Time) *recordedSet {
	return &recordedSet{
		keys:      make(map[keyid.ID]invalidation.TombstoneVersion),
		tags:      make(map[keyid.ID]invalidation.TombstoneVersion),
		texts:     make(map[keyid.ID]string),
		earliest:  version,
		loadBegan: loadBegan,
	}
}

func addEach(versions map[keyid.ID]invalidation.TombstoneVersion, ids []keyid.ID, version invalidation.TombstoneVersion) {
	for _, id := range ids {
		if earlier, found := versions[id]; !found || version < earlier {
			versions[id] = version
		}
	}
}

// Finish ends the recording, once the loader has returned. It returns the inputs of the loader's
// values, or nil if it read nothing, and the times at which provisional inputs expire.
//
// An error means that the values are right for the callers that are waiting, but must not be
// stored. It is ErrStaleInput, or an *InputError as from Inputs.CheckWrites.
func (r *Recorder) Finish() (_ *Inputs, _ Rechecks, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
	if len(r.byCache) == 0 {
		return nil, Rechecks{}, nil
	}
	if r.stale {
		err = ErrStaleInput
	}

	inputs := &Inputs{sets: make([]inputSet, len(r.byCache))}
	byName := func(a, b *View) int { return cmp.Compare(a.name, b.name) }
	for i, view := range slices.SortedFunc(maps.Keys(r.byCache), byName) {
		set := &inputs.sets[i]
		if written := r.byCache[view].finish(view, set); written != nil && err == nil {
			err = &InputError{&set.InputSet, written}
		}
	}
	return inputs, r.rechecks, err
}

// finish fills in set, and returns an error if one of its inputs has been written since its read.
func (s *recordedSet) finish(view *View, set *inputSet) error {
	set.view = view
	set.loadBegan = s.loadBegan
	set.Cache = view.name
	set.Keys = slices.Sorted(maps.Keys(s.keys))
	set.Tags = slices.Sorted(maps.Keys(s.tags))
	if len(set.Keys) <= maxInputTexts {
		for _, id := range set.Keys {
			set.Texts = append(set.Texts, s.texts[id])
		}
	}

	// Every write up to this position and this version is in the History before the check begins.
	// So if the check passes, the inputs reflect them all.
	if view.log != nil {
		set.At = view.log.Offset()
	}
	version := invalidation.CurrentVersion()
	err := s.check(&view.History, set)
	if err != nil {
		version = s.earliest
	}
	set.checkedAt.Store(uint64(version))
	return err
}

// check compares each input with the version of its own read, since a write that came before that
// read is no reason to discard the value.
func (s *recordedSet) check(history *invalidation.History, set *inputSet) error {
	err := history.Check(s.earliest, set.Keys, set.Tags)
	if err == nil || len(set.Keys) == 0 {
		return err
	}
	for _, key := range set.Keys {
		if err := history.Check(s.keys[key], []keyid.ID{key}, nil); err != nil {
			return err
		}
	}
	for _, tag := range set.Tags {
		if err := history.CheckTag(s.tags[tag], tag); err != nil {
			return err
		}
	}
	return nil
}

// FillGaps is View.FillGap for each cache that has been read. Without it, the position that is
// stored with the inputs could be from before a write of this instance's own, which they reflect.
func (r *Recorder) FillGaps() {
	r.mu.Lock()
	views := slices.Collect(maps.Keys(r.byCache))
	r.mu.Unlock()
	for _, view := range views {
		_ = view.FillGap() // At worst, other instances build the value again.
	}
}
