package l2

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// Why an entry would not be served.
var (
	ErrStale      = errors.New("the entry is past its TTL")
	ErrCleared    = errors.New("the cache has been cleared since the entry was loaded")
	ErrTagDeleted = errors.New("one of the entry's tags has been deleted since it was loaded")
)

// An Inspection is what L2 has of a key.
type Inspection struct {
	store.Snapshot
	Entries    []InspectedEntry // the newest first
	Unreadable error            // why what follows them cannot be read, if anything does
}

// An InspectedEntry is one version's entry.
type InspectedEntry struct {
	store.Variant
	Age, TTL time.Duration // since its load began; until it goes stale, or negative
	Removed  error         // by a write that leaves its bytes: ErrCleared, ErrTagDeleted, or one that is pending
}

// Entry returns what a fetch at now would find of e, apart from its tags.
func (e *InspectedEntry) Entry(now monotime.Time) Entry {
	return Entry{
		Value: e.Value, Checked: e.Checked, Absent: e.Absent,
		LoadBegan: now.Add(-e.Age), Expires: now.Add(e.TTL), at: e.At,
	}
}

// NotServed returns why a cache with e's fingerprint would not serve it as fresh, or nil.
func (e *InspectedEntry) NotServed() error {
	if e.TTL <= 0 {
		return cmp.Or(e.Removed, ErrStale)
	}
	return e.Removed
}

func (r *redisL2) Inspect(key store.Key) (in Inspection, err error) {
	op := r.store.Inspect(&key)
	r.conn.link.Do(&op)
	r.conn.link.DoPostponed(&op)
	if in.Snapshot, err = store.ParseSnapshot(&op); err != nil || !in.Exists {
		return in, err
	}
	if err := r.ledger.CatchUp(monotime.Now()); err != nil {
		return in, err
	}
	variants, err := store.Variants(in.Stored, &key, r.Fingerprints)
	in.Unreadable = err
	if len(in.Stored) == 0 {
		in.Unreadable = store.ErrDamaged
	}
	for _, v := range variants {
		if v.Own {
			r.adopt(&v.Header)
		}
		removed := r.removal(&key, &v)
		v.Tags = slices.DeleteFunc(v.Tags, invalidation.IsFormID) // They would pass for the value's own.
		in.Entries = append(in.Entries, InspectedEntry{v, in.Now.Sub(v.Loaded), v.Expires.Sub(in.Now), removed})
	}
	return in, nil
}

func (r *redisL2) removal(key *store.Key, v *store.Variant) error {
	tags := r.Implied(key.Text, v.Tags)
	if !v.Own && len(v.Tags) == 0 {
		// The entry's cache may imply no tags, so only one that is known to be deleted counts.
		unknown := func(tag keyid.ID) bool { return !r.View.Tombstones.Remembers(tag) }
		tags = slices.DeleteFunc(slices.Clone(tags), unknown)
	}
	switch {
	case r.ledger.Superseded(v.At, nil, true):
		return ErrCleared
	case r.ledger.Superseded(v.At, tags, true):
		return ErrTagDeleted
	case r.pending.covers(key.Text):
		return errUndelivered
	}
	return nil
}
