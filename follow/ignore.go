package follow

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/l2"
)

var errChangesUnknown = errors.New("the source does not say which columns an update has changed")

// ignoreList holds the columns that Ignore has added to a Rule.
type ignoreList struct {
	columns         []string  // The columns are sorted and distinct.
	baseFingerprint string    // baseFingerprint is the Rule's fingerprint before any Ignore.
	warnOnce        sync.Once // warnOnce logs that the source cannot tell what has changed.
}

// Ignore returns a rule like r, for which an update that changes only these columns removes
// nothing. Use it for columns that the cached values lack or need not keep up with, such as a view
// counter or the time of the last login. Repeated calls add columns, and r is not modified.
//
// An update that gives the row other keys or tags still removes them, and Start refuses to ignore
// a column that Keys reads. If the source cannot tell which columns an update has changed, the rule
// removes as usual, and logs once why, with any SQL that fixes it.
func (r Rule) Ignore(columns ...string) Rule {
	if len(columns) == 0 {
		return r
	}
	next := &ignoreList{columns: slices.Clone(columns), baseFingerprint: r.fingerprint}
	if r.ignored != nil {
		next.columns = append(next.columns, r.ignored.columns...)
		next.baseFingerprint = r.ignored.baseFingerprint
	}
	slices.Sort(next.columns)
	next.columns = slices.Compact(next.columns)
	r.ignored = next
	r.fingerprint = fmt.Sprintf("ignore %q %s", next.columns, next.baseFingerprint)

	for _, key := range r.columns {
		if r.err == nil && slices.Contains(columns, key.Name) {
			r.err = fmt.Errorf("it cannot ignore column %q, which its keys are made from", key.Name)
		}
	}
	return r
}

// ignores reports whether a change is an update that changes only r's ignored columns.
func (r *Rule) ignores(before, after *source.Row) bool {
	if r.ignored == nil || before == nil || after == nil {
		return false
	}
	changed, err := changedColumns(after)
	if err != nil {
		r.ignored.warnOnce.Do(func() {
			r.cache.Logger.Warn("corral: a rule cannot tell whether an update is of ignored columns alone, "+
				"so it removes as usual", "cache", r.cache.Name, "table", r.table.String(), "error", err)
		})
		return false
	}
	matters := func(column string) bool { return !slices.Contains(r.ignored.columns, column) }
	return !slices.ContainsFunc(changed, matters)
}

func changedColumns(after *source.Row) ([]string, error) {
	if after.Changed == nil {
		return nil, errChangesUnknown
	}
	return after.Changed()
}

// sameRemoval reports whether a and b list the same keys and tags. It sorts both.
func sameRemoval(a, b *l2.Removal) bool {
	a.Compact(math.MaxInt)
	b.Compact(math.MaxInt)
	return slices.Equal(a.Keys, b.Keys) && slices.Equal(a.Tags, b.Tags)
}
