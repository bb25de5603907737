package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// number formats an integer in full, and any other number to about three digits.
func number(v float64) string {
	switch size := math.Abs(v); {
	case size >= 100 || v == math.Trunc(v):
		return humanize.Comma(int64(math.Round(v)))
	case size >= 10:
		return strconv.FormatFloat(v, 'f', 1, 64)
	default:
		return strconv.FormatFloat(v, 'f', 2, 64)
	}
}

// Cells returns a row's figures as text, in the order of the columns.
func (t *Table) Cells(row Row) []string {
	cells := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		cells[i] = "-"
		if v, ok := row.Values[c.Key]; ok {
			cells[i] = number(v)
		}
	}
	return cells
}

// Facts returns the circumstances of the run, as pairs of a name and a text.
func (r *Report) Facts() [][2]string {
	return slices.DeleteFunc([][2]string{
		{"Command", r.Command},
		{"Machine", fmt.Sprintf("%s, %d cores, %s", r.CPU, r.Cores, r.Go)},
		{"Redis", r.Redis},
		{"Database", r.Database},
	}, func(fact [2]string) bool { return fact[1] == "" })
}

// WriteText writes r for a terminal.
func (r *Report) WriteText(w io.Writer) error {
	var text strings.Builder
	for _, fact := range r.Facts() {
		fmt.Fprintf(&text, "%-9s %s\n", fact[0], fact[1])
	}
	for _, t := range r.Tables {
		fmt.Fprintf(&text, "\n%s\n\n", strings.TrimSpace(t.Title+"\n"+t.Note))
		t.writeRows(&text)
		t.writeTargets(&text)
	}
	if score := r.Score(); score != "" {
		fmt.Fprintf(&text, "\n%s\n", score)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (t *Table) writeRows(text *strings.Builder) {
	width := 0 // Names are padded here, because the grid aligns to the right.
	for _, row := range t.Rows {
		width = max(width, utf8.RuneCountInString(row.Name))
	}
	grid := tabwriter.NewWriter(text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(grid, "%-*s\t", width, "")
	for _, c := range t.Columns {
		fmt.Fprintf(grid, "%s\t", c.Title)
	}
	for _, row := range t.Rows {
		fmt.Fprintf(grid, "\n%-*s\t%s\t", width, row.Name, strings.Join(t.Cells(row), "\t"))
	}
	fmt.Fprintln(grid)
	_ = grid.Flush()
}

func (t *Table) writeTargets(text *strings.Builder) {
	if len(t.Targets) == 0 {
		return
	}
	text.WriteByte('\n')
	grid := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	for _, target := range t.Targets {
		fmt.Fprintf(grid, "  %-6s\t%s\t%s\ttarget: %s\n", target.Verdict(), target.What, target.Figure(), target.Goal())
	}
	_ = grid.Flush()
}
