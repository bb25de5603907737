package l2

// This file has the tags that users never see, which let a database's follower reach entries whose
// keys it cannot name.
//
// The tag Absence is on every entry that may stand for "no row". A form tag is on every entry whose
// key or tag is a variant of a canonical form, as "Ann" is of "ann". Most of these tags are
// implied: each reader works them out, so they apply whoever has stored the entry.

import (
	"slices"
	"strings"
	"unicode"

	"github.com/corral/corral/internal/keys/fold"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
)

// Absence is the tag that a follower's Tags rule deletes when a row is inserted.
const Absence = "\x00absence"

// AbsenceTag is a list of tags with only Absence in it. It must not be changed.
var AbsenceTag = []keyid.ID{keyid.Of(Absence)}

const formPrefix = "\x00form:"

// FormTag returns the tag that stands for the variants of a canonical form, apart from the form
// itself. A follower deletes it when a row changes that a query would find under any of them.
func FormTag(form string) string { return formPrefix + form }

// tagID returns the ID of a user's tag or of a FormTag.
func tagID(tag string) keyid.ID {
	if strings.HasPrefix(tag, formPrefix) {
		return invalidation.FormID(keyid.Of(tag))
	}
	return keyid.Of(tag)
}

// StoredTags returns the IDs to store for a value's tags. They include the tags' form tags, which a
// reader could not work out, since it sees only IDs.
func StoredTags(tags []string) (ids []keyid.ID) {
	for _, tag := range tags {
		ids = append(ids, keyid.Of(tag))
	}
	for _, tag := range tags {
		for _, form := range fold.OtherForms(tag) {
			ids = append(ids, tagID(FormTag(form)))
		}
	}
	return ids
}

// A Tagging says which tags a cache's entries can have.
type Tagging struct {
	Tagged   bool // The cache has Options.Tags.
	TextKeys bool // The cache's keys contain strings, so one row can be cached under several keys.
}

// Implied returns all the tags of key's entry, given those that are stored with it.
//
// An entry with no tags of its own gets Absence, since a Tags rule could not remove it otherwise.
// That covers cached absence, and an empty list whose tags would have come from its items.
func (t Tagging) Implied(key string, stored []keyid.ID) []keyid.ID {
	tags := stored
	if t.Tagged && len(stored) == 0 {
		tags = AbsenceTag
	}
	if t.TextKeys {
		tags = withKeyFormTags(tags, key)
	}
	return tags
}

// ImpliedSoFar is Implied, but it leaves out key's form tags while nobody follows the cache, and
// then reports that they are deferred. That saves most caches the work of folding each key.
func (t Tagging) ImpliedSoFar(view *View, key string, stored []keyid.ID) (_ []keyid.ID, deferred bool) {
	if t.TextKeys && !view.formsMatter() {
		return Tagging{Tagged: t.Tagged}.Implied(key, stored), true
	}
	return t.Implied(key, stored), false
}

// WithDeferred adds the form tags that ImpliedSoFar has left out, if any form tag has been deleted.
func WithDeferred(tombstones *invalidation.Tombstones, key string, tags []keyid.ID) []keyid.ID {
	if !tombstones.HasForms() {
		return tags
	}
	return withKeyFormTags(tags, key)
}

// PlainKeys returns the two variants of a canonical form that a follower deletes by key: the form
// itself, and the form in capitals, as a ULID is written. Their entries need no form tag, so they
// are not dropped when old tombstones are forgotten.
func PlainKeys(form string) [2]string { return [...]string{form, strings.ToUpper(form)} }

// withKeyFormTags returns tags, plus the tag of each form of key whose PlainKeys lack key.
func withKeyFormTags(tags []keyid.ID, key string) []keyid.ID {
	tags = slices.Clip(tags) // The array may be shared, so append must copy it.
	for _, form := range fold.OtherForms(key) {
		if strings.ContainsFunc(key, unicode.IsLower) || key != PlainKeys(form)[1] {
			tags = append(tags, tagID(FormTag(form)))
		}
	}
	return tags
}

// formsMatter reports whether the cache has had a follower here, or shows signs of one elsewhere.
func (v *View) formsMatter() bool { return v.Follower.EverFollowed() || v.Tombstones.HasForms() }

// watchesTags reports whether a fetch also looks in the log for tag deletes that this instance has
// not applied. That costs Redis a little, so a cache whose only tags are form tags does not look
// until those matter.
func (c *Config) watchesTags() bool { return c.Tagged || c.TextKeys && c.View.formsMatter() }
