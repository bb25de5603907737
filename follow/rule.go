package follow

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/keys/keytext"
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

	remove         func(Row) error // remove is nil for a rule that clears the cache.
	removesAbsence bool            // A new row also removes all cached absence.
	ignored        []string        // The ignored columns are sorted and distinct.
	warnOnce       *sync.Once      // warnOnce logs that the source cannot tell what has changed.
	err            error           // Start refuses a Rule that has an error.
}

func newRule[K comparable, V any](c *cache.Cache[K, V], table string) (Rule, cacheaccess.KeyedCache[K]) {
	if c == nil {
		return Rule{}, cacheaccess.KeyedCache[K]{} // Start refuses a Rule with no cache.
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
	r.err = cmp.Or(r.err, err)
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
	r.remove = func(row Row) error {
		found, err := keys(row)
		for _, key := range found {
			if err := removeKey(keyed, key, row.call); err != nil {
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
	r.remove = func(row Row) error {
		removeTags(keyed.Cache, tags(row), row.call)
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

// Ignore returns a rule like r, for which an update that changes only these columns removes
// nothing. Use it for columns that the cached values lack or need not keep up with, such as a view
// counter or the time of the last login. Repeated calls add columns, and r is not modified.
//
// An update that gives the row other keys or tags still removes them, and Start refuses to ignore
// a column that Keys reads. If the source cannot tell which columns an update has changed, the rule
// removes as usual, and logs once why, with any SQL that fixes it.
func (r Rule) Ignore(columns ...string) Rule {
	r.ignored = slices.Concat(r.ignored, columns)
	slices.Sort(r.ignored)
	r.ignored = slices.Compact(r.ignored)
	r.warnOnce = new(sync.Once)
	for _, key := range r.columns {
		if r.err == nil && slices.Contains(columns, key.Name) {
			r.err = fmt.Errorf("it cannot ignore column %q, which its keys are made from", key.Name)
		}
	}
	return r
}

func (r *Rule) fingerprintWithIgnored() string {
	if len(r.ignored) == 0 {
		return r.fingerprint
	}
	return fmt.Sprintf("ignore %q %s", r.ignored, r.fingerprint)
}

func (r *Rule) describe() string {
	return fmt.Sprintf("the rule for cache %q and table %q", r.cache.Name, r.table)
}
