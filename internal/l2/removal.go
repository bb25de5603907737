package l2

import (
	"cmp"
	"slices"
	"strings"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/store"
)

// A Removal is what is to leave one cache. The zero value is nothing.
type Removal struct {
	All  bool
	Keys []store.Key
	Tags []string

	compacted int // It is the Len that the last Compact left.
}

// Len returns how many keys and tags r lists.
func (r *Removal) Len() int { return len(r.Keys) + len(r.Tags) }

// Add adds other to r, which becomes All if it would list more than limit different things.
func (r *Removal) Add(other *Removal, limit int) {
	r.All = r.All || other.All
	if !r.All {
		r.Keys, r.Tags = append(r.Keys, other.Keys...), append(r.Tags, other.Tags...)
	}
	if r.Len() > 2*max(limit, r.compacted) { // only now, so that each sort is paid for by as many additions
		r.Compact(limit)
	}
	if r.All {
		r.Keys = nil
		r.Tags = nil
	}
}

// Compact drops what r lists twice, and makes it All if more than limit things are left.
func (r *Removal) Compact(limit int) {
	slices.SortFunc(r.Keys, func(a, b store.Key) int { return cmp.Or(cmp.Compare(a.ID, b.ID), strings.Compare(a.Text, b.Text)) })
	slices.Sort(r.Tags)
	r.Keys = slices.Compact(r.Keys)
	r.Tags = slices.Compact(r.Tags)
	r.compacted = r.Len()
	if r.lenWithoutSpellings() > limit {
		*r = Removal{All: true}
	}
}

// lenWithoutSpellings counts a key or a tag and its other spellings as one thing. It can err low,
// but Len is at most four times as much.
func (r *Removal) lenWithoutSpellings() int {
	const mostPerForm = 3 // They are its FormTag and its PlainKeys.
	forms := 0
	for _, tag := range r.Tags {
		if strings.HasPrefix(tag, formPrefix) {
			forms++
		}
	}
	return max(r.Len()-mostPerForm*forms, forms)
}

// ApplyTo carries r out, as part of w.
func (r *Removal) ApplyTo(l2 L2, w *Write) {
	if r.All {
		l2.Clear(w)
		return
	}
	l2.Delete(w, r.Keys)
	ids := make([]keyid.ID, len(r.Tags))
	for i, tag := range r.Tags {
		ids[i] = tagID(tag)
	}
	l2.DeleteTags(w, ids)
}
