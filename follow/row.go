package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/l2"
)

var errChangesUnknown = errors.New("the source does not say which columns an update has changed")

// A Row is one row of a table, as it was before a change or is after it. A rule is called for
// both. If the rule reads a column that the Row lacks, the rule's cache is cleared.
type Row struct{ call *ruleCall }

// A ruleCall is one call of a rule's function, for the old or the new row of a change.
type ruleCall struct {
	rule    *boundRule
	row     *source.Row
	removal l2.Removal

	read       []string       // The function has read these columns.
	inexact    []inexactValue // Of the values that it has read, these have variants.
	missingErr error          // missingErr is the error for the first column that the row lacked.
}

// Text returns a column's value as the database prints it, or "" for NULL. The text is the same
// from every source, whatever the writer's settings: a time that has a zone is in UTC, and bytes
// are hexadecimal.
func (r Row) Text(column string) string {
	value := r.value(column)
	if value.Known && !value.Null && slices.Contains(r.call.row.Inexact, column) {
		r.call.inexact = append(r.call.inexact, inexactValue{column, value.Text})
	}
	return value.Text
}

// IsNull reports whether a column is NULL.
func (r Row) IsNull(column string) bool { return r.value(column).Null }

// value returns a column's value, and records the read.
func (r Row) value(column string) source.Value {
	c := r.call
	if c == nil {
		return source.Value{Null: true}
	}
	if i := slices.Index(c.row.Columns, column); i >= 0 {
		if value := c.row.Value(i); value.Known {
			c.read = append(c.read, column)
			return value
		}
	}

	if c.missingErr == nil {
		c.missingErr = c.row.MissingColumnError(column)
		// Suspend the rule now, since its function may panic or hang without the value.
		if c.rule.isRelayed {
			c.rule.suspension.Store(new(fmt.Errorf("%s: %w", c.rule.describe(), c.missingErr)))
		}
	}
	return source.Value{}
}

// A ruleResult is what a rule removes for one change, and which columns it has read from each row.
type ruleResult struct {
	removal               l2.Removal
	readBefore, readAfter []string
}

// apply runs r on a changed row, under r's guard.
func (r *boundRule) apply(ctx context.Context, before, after *source.Row) (ruleResult, error) {
	if r.remove == nil {
		return ruleResult{removal: l2.Removal{All: !r.ignores(before, after)}}, nil
	}
	return r.guard.run(ctx, func() (ruleResult, error) { return r.callForBoth(before, after) })
}

// callForBoth calls r's function for the old and the new row, and merges the results. It does so
// for an ignored update too, because the function may make its keys from an ignored column.
func (r *boundRule) callForBoth(before, after *source.Row) (ruleResult, error) {
	ofBefore := &ruleCall{rule: r, row: before}
	ofAfter := &ruleCall{rule: r, row: after}
	for _, call := range []*ruleCall{ofBefore, ofAfter} {
		if call.row == nil {
			continue
		}
		if err := r.remove(Row{call}); err != nil || call.missingErr != nil {
			return ruleResult{}, cmp.Or(call.missingErr, err)
		}
	}

	result := ruleResult{readBefore: ofBefore.read, readAfter: ofAfter.read}
	if r.ignores(before, after) && sameRemoval(&ofBefore.removal, &ofAfter.removal) {
		return result, nil
	}
	result.removal.Keys = slices.Concat(ofBefore.removal.Keys, ofAfter.removal.Keys)
	result.removal.Tags = slices.Concat(ofBefore.removal.Tags, ofAfter.removal.Tags)
	if r.removesAbsence && after != nil {
		result.removal.Tags = append(result.removal.Tags, l2.Absence)
	}
	return result, nil
}

// ignores reports whether a change is an update that changes only r's ignored columns.
func (r *Rule) ignores(before, after *source.Row) bool {
	if len(r.ignored) == 0 || before == nil || after == nil {
		return false
	}
	var changed []string
	err := errChangesUnknown
	if after.Changed != nil {
		changed, err = after.Changed()
	}
	if err != nil {
		r.warnOnce.Do(func() {
			r.cache.Logger.Warn("corral: a rule cannot tell whether an update is of ignored columns alone, "+
				"so it removes as usual", "cache", r.cache.Name, "table", r.table.String(), "error", err)
		})
		return false
	}
	matters := func(column string) bool { return !slices.Contains(r.ignored, column) }
	return !slices.ContainsFunc(changed, matters)
}

// sameRemoval reports whether a and b list the same keys and tags. It sorts both.
func sameRemoval(a, b *l2.Removal) bool {
	a.Compact(math.MaxInt)
	b.Compact(math.MaxInt)
	return slices.Equal(a.Keys, b.Keys) && slices.Equal(a.Tags, b.Tags)
}
