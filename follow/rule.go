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

// A Rule says what leaves a cache when a row of a table changes. A table is named as the database
// spells it, with its schema or without: "users", "shop.users", or `shop."odd.name"`.
//
// A rule that fails, panics or takes over 3 s for a row clears its cache, and shows in Status. A
// call that takes too long is left running, so it can overlap later ones.
//
// Change the cache's Version
// when a rule's function or its KeyFunc changes, so that instances with the new one come to lead.
type Rule struct {
	cache   cacheaccess.Cache
	table   source.TableName
	columns []source.KeyColumn
	method  string // rules with one method, cache and table remove the same

	remove     func(Row, *l2.Removal) error // nil to clear the cache
	endsAbsent bool                         // a new row removes all cached absence
	ignoring   *ignoring                    // nil unless Ignore was called
	err        error                        // why it cannot work
}

func newRule[K comparable, V any](c *cache.Cache[K, V], table string) (Rule, cacheaccess.KeyedCache[K]) {
	if c == nil {
		return Rule{err: errors.New("its cache is nil")}, cacheaccess.KeyedCache[K]{}
	}
	in := cacheaccess.Of[K](c)
	r := Rule{cache: in.Cache, table: source.ParseTable(table)}
	if table == "" || strings.ContainsRune(table, 0) {
		r.err = fmt.Errorf("%q is no table's name", table)
	}
	return r, in
}

// Keys removes the key that columns spell. K is a string, an integer, a bool, a [16]byte such as a
// UUID, or a flat struct of those, which takes a column for each field, in order. NULL is the zero
// value.
//
// Where a query finds a row under several spellings of a string, as when its column ignores case,
// accents or trailing spaces, or holds a number or a UUID, all of them are removed. The rule fails
// if the cache's KeyFunc hides them, by hashing a key without folding its case first.
func Keys[K comparable, V any](c *cache.Cache[K, V], table string, columns ...string) Rule {
	reader, err := newKeyReader[K](columns)
	r := KeysFunc(c, table, reader.read)
	r.columns = reader.columns
	r.method = fmt.Sprintf("keys %q %s", columns, keytext.Shape[K]())
	if r.err == nil {
		r.err = err
	}
	if r.cache.HasKeyFunc {
		r.method += " " + r.cache.Version
	}
	return r
}

// KeysFunc removes the keys that keys returns. If that reads a column which a query finds under
// several spellings, they are removed under all their spellings, as by [Keys].
func KeysFunc[K comparable, V any](c *cache.Cache[K, V], table string, keys func(Row) ([]K, error)) Rule {
	r, in := newRule(c, table)
	if keys == nil {
		r.err = errors.New("its function is nil")
	}
	r.method = "func " + in.Version
	r.remove = func(row Row, removal *l2.Removal) error {
		found, err := keys(row)
		for _, key := range found {
			if err := removeKey(in, key, row, removal); err != nil {
				return err
			}
		}
		return err
	}
	return r
}

// Tags removes the values with the tags that tags returns, from a cache with Options.Tags. If tags
// reads a column which a query finds under several spellings, the tags' other spellings count too.
//
// An insert or an update also removes all that may stand for "no row", since no tag of that names
// the row: cached absence, nil pointers, empty structs, and any value that has no tags.
func Tags[K comparable, V any](c *cache.Cache[K, V], table string, tags func(Row) []string) Rule {
	r, in := newRule(c, table)
	switch {
	case r.err != nil:
	case tags == nil:
		r.err = errors.New("its function is nil")
	case !in.Tagged:
		r.err = errors.New("its cache has no Options.Tags")
	}
	r.method = "tags " + in.Version
	r.endsAbsent = true
	r.remove = func(row Row, removal *l2.Removal) error {
		removeTags(in.Cache, tags(row), row, removal)
		return nil
	}
	return r
}

// All clears the cache at any change of the table.
func All[K comparable, V any](c *cache.Cache[K, V], table string) Rule {
	r, _ := newRule(c, table)
	r.method = "all"
	return r
}

func (r *Rule) describe() string {
	return fmt.Sprintf("the rule for cache %q and table %q", r.cache.Name, r.table)
}

// apply returns what a changed row removes. After an error that is all.
func (r *Rule) apply(ctx context.Context, g *guard, before, after *source.Row) (l2.Removal, error) {
	if r.remove == nil {
		return l2.Removal{All: !r.ignores(before, after)}, nil
	}
	removal, err := g.call(ctx, func() (l2.Removal, error) {
		return r.removalOf(before, after)
	})
	if err != nil {
		return l2.Removal{All: true}, err
	}
	return removal, nil
}

func (r *Rule) removalOf(before, after *source.Row) (l2.Removal, error) {
	// The function runs for an ignored update too, because it may read an ignored column.
	removal, err := r.removalOfRow(before)
	if err != nil {
		return removal, err
	}
	ofNew, err := r.removalOfRow(after)
	if err != nil {
		return removal, err
	}
	if r.ignores(before, after) && removeAlike(&removal, &ofNew) {
		return l2.Removal{}, nil
	}

	removal.Keys = append(removal.Keys, ofNew.Keys...)
	removal.Tags = append(removal.Tags, ofNew.Tags...)
	if r.endsAbsent && after != nil {
		removal.Tags = append(removal.Tags, l2.Absence)
	}
	return removal, nil
}

func (r *Rule) removalOfRow(row *source.Row) (removal l2.Removal, err error) {
	if row == nil {
		return removal, nil
	}
	var reading rowReading
	err = r.remove(Row{row, &reading}, &removal)
	return removal, cmp.Or(reading.lacked, err)
}
