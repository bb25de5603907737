package l2

// This file describes a derived value's inputs for Inspect and for the corral command.

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// An InputError says which input keeps a derived value from being served. Its text may have a key,
// so it is for Inspect and not for the log.
type InputError struct {
	Set *store.InputSet
	Err error // Err is a statement about the input's cache, such as invalidation.ErrCleared.
}

func (e *InputError) Unwrap() error { return e.Err }

func (e *InputError) Error() string {
	written, ok := errors.AsType[*invalidation.WrittenError](e.Err)
	switch {
	case !ok:
		return fmt.Sprintf("the entry was built from cache %q, and %v", e.Set.Cache, e.Err)
	case written.IsTag && written.ID == AbsenceTag[0]:
		return fmt.Sprintf("the entry was built from a value of cache %q that may stand for a missing row, "+
			"and a follower has seen a new row since", e.Set.Cache)
	case written.IsTag && invalidation.IsFormID(written.ID):
		return fmt.Sprintf("the entry was built from a value of cache %q that has been removed since, "+
			"under another spelling of its key or tag", e.Set.Cache)
	case written.IsTag:
		return fmt.Sprintf("the entry was built from a value of cache %q whose tag %s has been deleted since",
			e.Set.Cache, describeID(written.ID))
	}
	key := describeKey(e.Set, slices.Index(e.Set.Keys, written.ID))
	return fmt.Sprintf("the entry was built from key %s of cache %q, which has been written since", key, e.Set.Cache)
}

// DescribeInputs lists the keys of sets for a person, as in `prices: "7", "8"; users: "ann"`.
func DescribeInputs(sets []store.InputSet) string {
	caches := make([]string, len(sets))
	for i := range sets {
		set := &sets[i]
		keys := make([]string, len(set.Keys))
		for j := range keys {
			keys[j] = describeKey(set, j)
		}
		if len(keys) == 0 {
			keys = []string{"every key"}
		}
		caches[i] = set.Cache + ": " + strings.Join(keys, ", ")
	}
	return strings.Join(caches, "; ")
}

func describeKey(set *store.InputSet, i int) string {
	if text, ok := set.KeyText(i); ok {
		return strconv.Quote(text)
	}
	return describeID(set.Keys[i])
}

// describeID returns the text of a small integer, and for any other key or tag its hash.
func describeID(id keyid.ID) string {
	if n, ok := id.Integer(); ok {
		return strconv.Quote(strconv.FormatInt(n, 10))
	}
	return "#" + keyid.Format(id)
}
