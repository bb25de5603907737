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

// These errors say why an entry would not be served.
var (
	ErrStale      = errors.New("the entry is past its TTL")
	ErrCleared    = errors.New("the cache has been cleared since the entry was loaded")
	ErrTagDeleted = errors.New("one of the entry's tags has been deleted since it was loaded")
)

// An Inspection is what L2 has of a key.
type Inspection struct {
	store.Snapshot
	Entries    []InspectedEntry // Each version of the program has an entry. The newest is first.
	Unreadable error            // Unreadable says why any bytes after those cannot be read.
}

// An InspectedEntry is the entry that one version of the program has stored.
type InspectedEntry struct {
	store.StoredEntry
	// Age is the time since the entry's load began, and TTL the time until it goes stale.
	Age, TTL time.Duration
	// Removed names a write that has invalidated the entry but left its bytes in Redis, if any.
	Removed error

	inputs *Inputs // inputs is nil if the entry is Removed.
}

// Entry returns what a fetch at now would find of e, apart from its tags.
func (e *InspectedEntry) Entry(now monotime.Time) Entry {
	return Entry{
		Value: e.Value, Checked: e.Checked, Absent: e.Absent,
		LoadBegan: now.Add(-e.Age), Expires: now.Add(e.TTL), Inputs: e.inputs, position: e.At,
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
	r.conn.executor.Do(&op)
	r.conn.executor.DoPostponed(&op)
	if in.Snapshot, err = store.ParseSnapshot(&op); err != nil || !in.Exists {
		return in, err
	}
	if err := r.log.CatchUp(monotime.Now()); err != nil {
		return in, err
	}
	variants, err := store.ParseEntries(in.Stored, &key, r.Fingerprints)
	in.Unreadable = err
	if len(in.Stored) == 0 {
		in.Unreadable = store.ErrDamaged
	}
	for _, v := range variants {
		if v.Own {
			r.capTTL(&v.Header)
		}
		e := InspectedEntry{StoredEntry: v, Age: in.Now.Sub(v.Loaded), TTL: v.Expires.Sub(in.Now), Removed: r.removedBy(&key, &v)}
		if e.Removed == nil {
			if err := r.conn.catchUpOnInputs(v.Inputs); err != nil {
				return Inspection{Snapshot: in.Snapshot}, err
			}
			e.inputs, e.Removed = r.conn.openInputs(v.Inputs, in.Now, monotime.Now(), false)
		}
		e.Tags = slices.DeleteFunc(e.Tags, invalidation.IsFormID) // Users never see form tags.
		in.Entries = append(in.Entries, e)
	}
	return in, nil
}

// catchUpOnInputs learns of every write so far to the caches of sets that are open here.
func (c *conn) catchUpOnInputs(sets []store.InputSet) error {
	for _, set := range sets {
		input := c.openCache(set.Cache)
		if input == nil {
			continue
		}
		if err := input.log.CatchUp(monotime.Now()); err != nil {
			return err
		}
		if err := input.prepareToCheck(set.At); err != nil {
			return err
		}
	}
	return nil
}

// removedBy returns the write that has invalidated v, as an error, or nil if none has.
func (r *redisL2) removedBy(key *store.Key, v *store.StoredEntry) error {
	tags := r.Implied(key.Text, v.Tags)
	if !v.Own && len(v.Tags) == 0 {
		// Another version's cache may imply no tags, so only those with their own tombstone count.
		unknown := func(tag keyid.ID) bool { return !r.View.Tombstones.Remembers(tag) }
		tags = slices.DeleteFunc(slices.Clone(tags), unknown)
	}
	switch {
	case r.log.Superseded(v.At, nil, true):
		return ErrCleared
	case r.log.Superseded(v.At, tags, true):
		return ErrTagDeleted
	case r.conn.pending.covers(r.Name, key):
		return errWritePending
	}
	return nil
}
