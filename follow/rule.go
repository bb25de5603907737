package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
)

// A Rule says what leaves a cache when a row of a table changes. A table is named exactly as
// in the database, with or without its schema: "users", "shop.users", or `shop."odd.name"`.
//
// A rule that fails, panics or takes over 3 s for a row clears its cache, and shows in Status. A
// call that takes too long is left running, so it can overlap later ones.
//
// Change the cache's Version whenever a rule's function or the cache's KeyFunc changes, so that
// instances with the new function take over as leader.
type Rule struct {
	cache   cacheaccess.Cache
	table   source.TableName
	columns []source.KeyColumn
	// Rules with the same cache, table and fingerprint remove the same entries. The fingerprint is
	// part of the rule's ID in Redis, so its text must never change.
	fingerprint string

	remove         func(Row, *l2.Removal) error // remove is nil for a rule that clears the cache.
	removesAbsence bool                         // A new row also removes all cached absence.
	ignored        *ignoreList                  // ignored is nil unless Ignore was called.
	err            error                        // Start refuses a Rule that has an error.
}

func newRule[K comparable, V any](c *cache.Cache[K, V], table string) (Rule, cacheaccess.KeyedCache[K]) {
	if c == nil {
		return Rule{err: errors.New("its cache is nil")}, cacheaccess.KeyedCache[K]{}
	}
	keyed := cacheaccess.Of[K](c)
	r := Rule{cache: keyed.Cache, table: source.ParseTable(table)}
	if table == "" || strings.ContainsRune(table, 0) {
		r.err = fmt.Errorf("%q is not a table name", table)
	}
	return r, keyed
}

// Keys returns a rule that removes the key made of the given columns. K is a string, an integer, a
// bool, a [16]byte such as a UUID, or a flat struct of those, which takes a column for each field,
// in order. NULL is the zero value.
//
// A query may find a row under several variants of a string, as when the column ignores case,
// accents or trailing spaces, or holds a number or a UUID. The rule then removes all the variants.
// It fails if the cache's KeyFunc hides them, by hashing a key without folding its case first.
func Keys[K comparable, V any](c *cache.Cache[K, V], table string, columns ...string) Rule {
	reader, err := newKeyReader[K](columns)
	r := KeysFunc(c, table, reader.read)
	r.columns = reader.columns
	r.fingerprint = fmt.Sprintf("keys %q %s", columns, keytext.Shape[K]())
	if r.err == nil {
		r.err = err
	}
	if r.cache.HasKeyFunc {
		r.fingerprint += " " + r.cache.Version
	}
	return r
}

// KeysFunc returns a rule that removes the keys which the function returns. If the function reads a
// column whose values have variants, the rule removes all variants of the keys, as [Keys] does.
func KeysFunc[K comparable, V any](c *cache.Cache[K, V], table string, keys func(Row) ([]K, error)) Rule {
	r, keyed := newRule(c, table)
	if keys == nil {
		r.err = errors.New("its function is nil")
	}
	r.fingerprint = "func " + keyed.Version
	r.remove = func(row Row, removal *l2.Removal) error {
		found, err := keys(row)
		for _, key := range found {
			if err := removeKey(keyed, key, row, removal); err != nil {
				return err
			}
		}
		return err
	}
	return r
}

// Tags returns a rule that removes the values with the tags which the function returns. The cache
// must have Options.Tags. If the function reads a column whose values have variants, as [Keys]
// describes, the rule removes all variants of the tags.
//
// An insert or an update also removes every entry that may stand for "no row", since such an entry
// has no tag that names the row: cached absence, nil pointers, empty structs, and untagged values.
func Tags[K comparable, V any](c *cache.Cache[K, V], table string, tags func(Row) []string) Rule {
	r, keyed := newRule(c, table)
	switch {
	case r.err != nil:
	case tags == nil:
		r.err = errors.New("its function is nil")
	case !keyed.Tagged:
		r.err = errors.New("its cache has no Options.Tags")
	}
	r.fingerprint = "tags " + keyed.Version
	r.removesAbsence = true
	r.remove = func(row Row, removal *l2.Removal) error {
		removeTags(keyed.Cache, tags(row), row, removal)
		return nil
	}
	return r
}

// All returns a rule that clears the cache at any change of the table.
func All[K comparable, V any](c *cache.Cache[K, V], table string) Rule {
	r, _ := newRule(c, table)
	r.fingerprint = "all"
	return r
}

func (r *Rule) describe() string {
	return fmt.Sprintf("the rule for cache %q and table %q", r.cache.Name, r.table)
}

// apply returns what r removes for a changed row. If r fails, it removes everything.
func (r *boundRule) apply(ctx context.Context, before, after *source.Row) (l2.Removal, error) {
	if r.remove == nil {
		return l2.Removal{All: !r.ignores(before, after)}, nil
	}
	removal, err := r.guard.call(ctx, func() (l2.Removal, error) {
		return r.removalOf(before, after)
	})
	if err != nil {
		return l2.Removal{All: true}, err
	}
	return removal, nil
}

// removalOf calls r's function on the old and the new row, and merges the results.
func (r *Rule) removalOf(before, after *source.Row) (l2.Removal, error) {
	// The function runs for an ignored update too, because it may read an ignored column.
	removal, err := r.removalOfRow(before)
	if err != nil {
		return removal, err
	}
	ofAfter, err := r.removalOfRow(after)
	if err != nil {
		return removal, err
	}
	if r.ignores(before, after) && sameRemoval(&removal, &ofAfter) {
		return l2.Removal{}, nil
	}

	removal.Keys = append(removal.Keys, ofAfter.Keys...)
	removal.Tags = append(removal.Tags, ofAfter.Tags...)
	if r.removesAbsence && after != nil {
		removal.Tags = append(removal.Tags, l2.Absence)
	}
	return removal, nil
}

func (r *Rule) removalOfRow(row *source.Row) (removal l2.Removal, err error) {
	if row == nil {
		return removal, nil
	}
	var reads rowReads
	err = r.remove(Row{row, &reads}, &removal)
	return removal, cmp.Or(reads.missingErr, err)
}
