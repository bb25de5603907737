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

// A query can find one row under many variants of a value, as when a column ignores case, and each
// variant is cached as an entry of its own. All the variants share a canonical form. Each entry is
// either stored under one of the form's l2.PlainKeys or has its l2.FormTag, so removing those keys
// and that tag removes every variant.

// removeKey adds a key to the removal of a call, with all of the key's variants.
func removeKey[K comparable](c cacheaccess.KeyedCache[K], key K, call *ruleCall) error {
	text, err := c.TextOf(key)
	if err != nil {
		return err
	}
	removeText(c.Cache, text, call)
	if !c.TextKeys || len(call.inexact) == 0 {
		return nil
	}

	forms := fold.Forms(text)
	for _, form := range forms {
		for _, plain := range l2.PlainKeys(form) {
			if plain != text {
				removeText(c.Cache, plain, call)
			}
		}
		call.removal.Tags = append(call.removal.Tags, l2.FormTag(form))
	}
	if c.HasKeyFunc {
		return checkKeyFunc(c, key, forms, call.inexact)
	}
	return nil
}

func removeText(c cacheaccess.Cache, text string, call *ruleCall) {
	if ref, err := c.KeyOfText(text); err == nil { // A key that is too long has no entry.
		call.removal.Keys = append(call.removal.Keys, ref)
	}
}

// checkKeyFunc fails if the KeyFunc gives a variant of key a text that shares no form with the
// key's own text, as a hash does. No rule can find the entry of such a variant.
func checkKeyFunc[K comparable](c cacheaccess.KeyedCache[K], key K, forms []string, read []inexactValue) error {
	isForm := func(form string) bool { return slices.Contains(forms, form) }
	for _, value := range read {
		variant, changed := keytext.MapStrings(key, value.changeCaseIn)
		if !changed {
			continue
		}
		text, err := c.TextOf(variant)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(fold.Forms(text), isForm) {
			return fmt.Errorf("a query finds column %q under several variants, and the cache's KeyFunc "+
				"hides that they are one key. Change the cache's Version, and use a KeyFunc that leaves "+
				"the text readable, or else one that folds case before it hashes or encodes, such as "+
				"func(key string) string { return hash(strings.ToLower(key)) }", value.column)
		}
	}
	return nil
}

// An inexactValue is a value that a rule has read from a column whose values have variants.
type inexactValue struct{ column, text string }

// changeCaseIn changes the case of each occurrence of v in s, which is a string in a key.
func (v inexactValue) changeCaseIn(s string) string {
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

// removeTags adds tags to the removal of a call, with all of their variants.
func removeTags(c cacheaccess.Cache, tags []string, call *ruleCall) {
	call.removal.Tags = append(call.removal.Tags, tags...)

	// An integer has variants only if callers can give it as a string.
	hasVariants := func(v inexactValue) bool { return c.TextKeys || !isPlainInteger(v.text) }
	if !slices.ContainsFunc(call.inexact, hasVariants) {
		return
	}
	for _, tag := range tags {
		for _, form := range fold.Forms(tag) {
			if form != tag {
				call.removal.Tags = append(call.removal.Tags, form)
			}
			call.removal.Tags = append(call.removal.Tags, l2.FormTag(form))
		}
	}
}

func isPlainInteger(text string) bool {
	n, err := strconv.ParseInt(text, 10, 64)
	return err == nil && strconv.FormatInt(n, 10) == text
}
