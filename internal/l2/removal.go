package l2

import (
	"cmp"
	"slices"
	"strings"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/store"
)

// A Removal lists what to remove from one cache. The zero value removes nothing.
type Removal struct {
	All  bool
	Keys []store.Key
	Tags []string

	compactedLen int // This was Len after the last Compact.
}

// Len returns how many keys and tags r lists.
func (r *Removal) Len() int { return len(r.Keys) + len(r.Tags) }

// Add adds other to r. If r would list more than limit different keys and tags, it becomes All.
func (r *Removal) Add(other *Removal, limit int) {
	if r.All || other.All {
		*r = Removal{All: true}
		return
	}
	r.Keys = append(r.Keys, other.Keys...)
	r.Tags = append(r.Tags, other.Tags...)
	// Compacting only when the lists have doubled spreads the cost of the sort over the additions.
	if r.Len() > 2*max(limit, r.compactedLen) {
		r.Compact(limit)
	}
}

// Compact drops duplicates, and makes r All if more than limit keys and tags are left.
func (r *Removal) Compact(limit int) {
	slices.SortFunc(r.Keys, func(a, b store.Key) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), strings.Compare(a.Text, b.Text))
	})
	slices.Sort(r.Tags)
	r.Keys = slices.Compact(r.Keys)
	r.Tags = slices.Compact(r.Tags)
	r.compactedLen = r.Len()
	if r.lenWithoutVariants() > limit {
		*r = Removal{All: true}
	}
}

// lenWithoutVariants is Len, but it counts a key or a tag together with its variants as one. It can
// be too low, but never less than a quarter of Len.
func (r *Removal) lenWithoutVariants() int {
	const mostPerForm = 3 // A form adds its FormTag and its two PlainKeys.
	forms := 0
	for _, tag := range r.Tags {
		if strings.HasPrefix(tag, formPrefix) {
			forms++
		}
	}
	return max(r.Len()-mostPerForm*forms, forms)
}

// ApplyTo carries out r, as part of w. It changes Redis and this instance, notifies the other
// instances, and leaves its error in w.
func (r *Removal) ApplyTo(cache L2, w *Write) { cache.remove(w, r.targets()) }

// targets are a Removal with its tags turned into IDs. If all is set, the lists do not matter.
type targets struct {
	all  bool
	keys []store.Key
	tags []keyid.ID
}

func (r *Removal) targets() targets {
	t := targets{all: r.All, keys: r.Keys}
	for _, tag := range r.Tags {
		t.tags = append(t.tags, tagID(tag))
	}
	return t
}
