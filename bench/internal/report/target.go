package report

import (
	"fmt"
	"math"
	"slices"
)

// A Target is a figure, or a ratio of two, and the bound that it should keep.
type Target struct {
	What  string  `json:"what"`
	Value float64 `json:"value"`
	Ratio bool    `json:"ratio"`
	Bound Bound   `json:"bound"`
	Limit float64 `json:"limit"`
	Met   bool    `json:"met"`
}

// A Bound says on which side of its limit a value should lie.
type Bound string

// The bounds.
const (
	AtMost  Bound = "at most"
	AtLeast Bound = "at least"
	Above   Bound = "above"
	Exactly Bound = "exactly"
)

func (b Bound) holds(value, limit float64) bool {
	switch b {
	case AtMost:
		return value <= limit
	case AtLeast:
		return value >= limit
	case Above:
		return value > limit
	default:
		return value == limit
	}
}

// Want sets a target for one figure.
func (t *Table) Want(row, column string, bound Bound, limit float64) {
	t.addTarget(Target{What: t.title(column) + ": " + row, Value: t.Value(row, column), Bound: bound, Limit: limit})
}

// WantRatio sets a target for row's figure divided by other's. Equal figures, even
// zeros, have a ratio of 1.
func (t *Table) WantRatio(row, other, column string, bound Bound, limit float64) {
	ratio := 1.0
	a, b := t.Value(row, column), t.Value(other, column)
	if a != b {
		ratio = a / b
	}
	what := fmt.Sprintf("%s: %s / %s", t.title(column), row, other)
	t.addTarget(Target{What: what, Value: ratio, Ratio: true, Bound: bound, Limit: limit})
}

func (t *Table) addTarget(target Target) {
	target.Met = target.Bound.holds(target.Value, target.Limit)
	if math.IsNaN(target.Value) || math.IsInf(target.Value, 0) {
		target.What += " (not measured)"
		target.Value = 0
		target.Met = false
	}
	t.Targets = append(t.Targets, target)
}

func (t *Table) title(column string) string {
	for _, c := range t.Columns {
		if c.Key == column {
			return c.Title
		}
	}
	return column
}

// Figure returns the measured value as text.
func (t Target) Figure() string {
	if t.Ratio {
		return fmt.Sprintf("%.3fx", t.Value)
	}
	return number(t.Value)
}

// Goal returns the bound as text.
func (t Target) Goal() string {
	if t.Ratio {
		return fmt.Sprintf("%s %gx", t.Bound, t.Limit)
	}
	return fmt.Sprintf("%s %g", t.Bound, t.Limit)
}

// Verdict returns "met" or "missed".
func (t Target) Verdict() string {
	if t.Met {
		return "met"
	}
	return "missed"
}

// Score returns how many of the Report's targets were met, or "" if it has none.
func (r *Report) Score() string {
	met, all := 0, 0
	for _, table := range r.Tables {
		for _, target := range table.Targets {
			all++
			if target.Met {
				met++
			}
		}
	}
	if all == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d targets met", met, all)
}

// Verdict returns "met" if all the table's targets were, else "missed".
func (t *Table) Verdict() string {
	return Target{Met: !slices.ContainsFunc(t.Targets, func(target Target) bool { return !target.Met })}.Verdict()
}
