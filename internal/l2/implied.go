package l2

import (
	"slices"
	"strings"
	"unicode"

	"github.com/corral/corral/internal/keys/fold"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
)

// Absence is a tag on all that may stand for "no row" in a cache with tags, which a follower's Tags
// rule deletes when a row comes. It is implied, and not stored.
const Absence = "\x00absence"

// AbsenceTag is the tags of an entry that has no others. It must not be written to.
var AbsenceTag = []keyid.ID{keyid.Of(Absence)}

const formPrefix = "\x00form:"

// FormTag returns the tag that stands for every spelling of a canonical form but the form itself.
// A follower deletes it when a row changes that a query finds under any of them.
func FormTag(form string) string { return formPrefix + form }

// tagID returns the ID of any tag that a Removal may list.
func tagID(tag string) keyid.ID {
	if strings.HasPrefix(tag, formPrefix) {
		return invalidation.FormID(keyid.Of(tag))
	}
	return keyid.Of(tag)
}

// AppendFormTags appends the FormTags of a tag's text. A canonical text has none.
func AppendFormTags(tags []keyid.ID, text string) []keyid.ID {
	for _, form := range fold.OtherForms(text) {
		tags = append(tags, tagID(FormTag(form)))
	}
	return tags
}

// A Tagging says which tags a cache's entries can have.
type Tagging struct {
	Tagged   bool // The cache has Options.Tags.
	TextKeys bool // Its keys have strings in them, so a row can be cached under several spellings.
}

// Implied returns all the tags of a key's entry, given those that are stored with it. Each reader
// implies the rest, so they hold whichever instance or release stored the entry.
//
// An entry with no tags of its own gets Absence, since a Tags rule could not remove it otherwise.
// That covers cached absence, and an empty list whose tags would have come from its items.
func (t Tagging) Implied(key string, stored []keyid.ID) []keyid.ID {
	tags := stored
	if t.Tagged && len(stored) == 0 {
		tags = AbsenceTag
	}
	if t.TextKeys {
		tags = appendKeyFormTags(slices.Clip(tags), key)
	}
	return tags
}

// PlainKeys returns the spellings of a canonical form that a follower deletes by key: the form,
// and the form in capitals, as a ULID is. Their entries need no FormTag, which spares them from
// being dropped when old tag deletes are forgotten.
func PlainKeys(form string) [2]string { return [...]string{form, strings.ToUpper(form)} }

// appendKeyFormTags appends the FormTags of those forms of key whose PlainKeys lack it.
func appendKeyFormTags(tags []keyid.ID, key string) []keyid.ID {
	for _, form := range fold.OtherForms(key) {
		if strings.ContainsFunc(key, unicode.IsLower) || key != PlainKeys(form)[1] {
			tags = append(tags, tagID(FormTag(form)))
		}
	}
	return tags
}

// ImpliedSoFar is Implied, but it leaves out the FormTags of key while they cannot matter, and then
// reports that they are deferred. So a cache that nobody follows never folds a key.
func (t Tagging) ImpliedSoFar(view *View, key string, stored []keyid.ID) (_ []keyid.ID, deferred bool) {
	if t.TextKeys && !view.formsMatter() {
		return Tagging{Tagged: t.Tagged}.Implied(key, stored), true
	}
	return t.Implied(key, stored), false
}

// WithDeferred returns tags with the FormTags that ImpliedSoFar has left out, once any FormTag has
// been deleted.
func WithDeferred(marks *invalidation.Tombstones, key string, tags []keyid.ID) []keyid.ID {
	if !marks.HasForms() {
		return tags
	}
	return appendKeyFormTags(slices.Clip(tags), key)
}

// formsMatter reports whether the cache has had a follower here, or shows signs of one elsewhere.
func (v *View) formsMatter() bool { return v.Follower.EverFollowed() || v.Tombstones.HasForms() }

// watchesTags reports whether a read of L2 is to look for tag deletes that this instance has yet
// to hear of. That costs Redis a little, so a cache whose only tags are FormTags goes without until
// those matter.
func (c *Config) watchesTags() bool { return c.Tagged || c.TextKeys && c.View.formsMatter() }
