package follow

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/keys/fold"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
)

// A query can find a row under many spellings of a column, as when that ignores case, and each
// spelling has an entry of its own. All of them share a canonical form. An entry is either under
// that form's remote.PlainKeys or has its remote.FormTag, so removing those removes every spelling.

// removeKey adds a key that a rule has made from row, under every spelling that finds the row.
func removeKey[K comparable](c cacheaccess.KeyedCache[K], key K, row Row, removal *l2.Removal) error {
	text, err := c.TextOf(key)
	if err != nil {
		return err
	}
	removeText(c.Cache, text, removal)
	if !c.TextKeys || len(row.reading.inexact) == 0 {
		return nil
	}

	forms := fold.Forms(text)
	for _, form := range forms {
		for _, plain := range l2.PlainKeys(form) {
			if plain != text {
				removeText(c.Cache, plain, removal)
			}
		}
		removal.Tags = append(removal.Tags, l2.FormTag(form))
	}
	if c.HasKeyFunc {
		return checkKeyFunc(c, key, forms, row.reading.inexact)
	}
	return nil
}

func removeText(c cacheaccess.Cache, text string, removal *l2.Removal) {
	if ref, err := c.KeyOfText(text); err == nil { // A key that is too long has no entry.
		removal.Keys = append(removal.Keys, ref)
	}
}

// checkKeyFunc fails if the KeyFunc gives another spelling of key a text that has none of its
// forms, as a hash does. No rule can find the entry of such a spelling.
func checkKeyFunc[K comparable](c cacheaccess.KeyedCache[K], key K, forms []string, read []inexactValue) error {
	isForm := func(form string) bool { return slices.Contains(forms, form) }
	for _, value := range read {
		respelled, changed := keytext.MapStrings(key, value.respellIn)
		if !changed {
			continue
		}
		text, err := c.TextOf(respelled)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(fold.Forms(text), isForm) {
			return fmt.Errorf("a query finds column %q under several spellings, and the cache's KeyFunc "+
				"hides that they are one key. Change the cache's Version, and use a KeyFunc that leaves "+
				"the text readable, or else one that folds case before it hashes or encodes, such as "+
				"func(key string) string { return hash(strings.ToLower(key)) }", value.column)
		}
	}
	return nil
}

// An inexactValue is what a rule has read from a column that a query finds under several spellings.
type inexactValue struct{ column, text string }

// respellIn changes the case of v wherever a string of a key has it.
func (v inexactValue) respellIn(s string) string {
	// A single letter, such as a bool's "t", is part of many strings that were not made from it.
	if len(v.text) <= 1 && s != v.text {
		return s
	}
	other := strings.ToUpper(v.text)
	if other == v.text {
		other = strings.ToLower(v.text)
	}
	return strings.ReplaceAll(s, v.text, other)
}

// removeTags adds the tags that a rule has made from row, under every spelling that finds the row.
func removeTags(c cacheaccess.Cache, tags []string, row Row, removal *l2.Removal) {
	removal.Tags = append(removal.Tags, tags...)

	// An integer has other spellings only where a caller gives it as a string.
	hasSpellings := func(v inexactValue) bool { return c.TextKeys || !isPlainInteger(v.text) }
	if !slices.ContainsFunc(row.reading.inexact, hasSpellings) {
		return
	}
	for _, tag := range tags {
		for _, form := range fold.Forms(tag) {
			if form != tag {
				removal.Tags = append(removal.Tags, form)
			}
			removal.Tags = append(removal.Tags, l2.FormTag(form))
		}
	}
}

func isPlainInteger(text string) bool {
	n, err := strconv.ParseInt(text, 10, 64)
	return err == nil && strconv.FormatInt(n, 10) == text
}
