package remote

import (
	"cmp"
	"errors"
	"time"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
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
	Entries    []Inspected // the newest first
	Unreadable error       // why what follows them cannot be read, if anything does
}

// An Inspected is one version's entry.
type Inspected struct {
	store.Variant
	Age, TTL time.Duration // since its load began; until it goes stale, or negative
	Removed  error         // by a write that leaves its bytes: ErrCleared, ErrTagDeleted, or one that is pending
}

// Entry returns what a fetch at now would find of e, apart from its tags.
func (e *Inspected) Entry(now mono.Time) Entry {
	return Entry{
		Value: e.Value, Checked: e.Checked, Absent: e.Absent,
		Since: now.Add(-e.Age), Expires: now.Add(e.TTL), at: e.At,
	}
}

// Refusal returns why a cache with e's fingerprint would not serve it as fresh, or nil.
func (e *Inspected) Refusal() error {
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
	if err := r.ledger.CatchUp(mono.Now()); err != nil {
		return in, err
	}
	variants, err := store.Variants(in.Stored, &key, r.Fingerprints)
	if in.Unreadable = err; len(in.Stored) == 0 {
		in.Unreadable = store.ErrDamaged
	}
	for _, v := range variants {
		if v.Own {
			r.adopt(&v.Header)
		}
		in.Entries = append(in.Entries, Inspected{v, in.Now.Sub(v.Loaded), v.Expires.Sub(in.Now), r.removal(&key, &v.Header)})
	}
	return in, nil
}

func (r *redisL2) removal(key *store.Key, h *store.Header) error {
	tags := r.Implied(key.Text, h.Tags)
	switch {
	case r.ledger.Superseded(h.At, nil, true):
		return ErrCleared
	case r.ledger.Superseded(h.At, tags, true):
		return ErrTagDeleted
	case r.pending.covers(key.Text):
		return errUndelivered
	}
	return nil
}
