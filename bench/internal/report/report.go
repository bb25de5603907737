// Package report holds a benchmark's results, and writes them as text, JSON or a page.
package report

import (
	"encoding/json"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
)

// A Report is the outcome of one command.
type Report struct {
	Command  string   `json:"command"` // URLs and DSNs are hidden.
	CPU      string   `json:"cpu"`
	Cores    int      `json:"cores"`
	Go       string   `json:"go"`
	Redis    string   `json:"redis,omitempty"`
	Database string   `json:"database,omitempty"`
	Tables   []*Table `json:"tables"`
	Stampede []Series `json:"stampede,omitempty"`

	Overload *Overload `json:"-"` // A table has the same figures.
}

// New returns an empty Report that describes this machine.
func New(command string) *Report {
	return &Report{
		Command: command, CPU: cpuModel(), Cores: runtime.GOMAXPROCS(0),
		Go: runtime.Version() + " " + runtime.GOOS + "/" + runtime.GOARCH,
	}
}

func cpuModel() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // The file exists only on Linux.
	for line := range strings.Lines(string(info)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			return strings.TrimSpace(value)
		}
	}
	return runtime.GOARCH
}

// Add appends tables.
func (r *Report) Add(tables ...*Table) { r.Tables = append(r.Tables, tables...) }

// WriteJSON writes r as one JSON document.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

// A Series is one strategy's database queries during a stampede.
type Series struct {
	Name    string    `json:"name"`
	Queries []float64 `json:"queries_at_ms"` // Each query began this long after the herd's release.
	End     float64   `json:"end_ms"`        // The last caller had its result at this time.
}

// A Table has a row for each thing that was measured.
type Table struct {
	ID      string   `json:"id"`
	Title   string   `json:"title"`
	Note    string   `json:"note,omitempty"` // Note describes the work.
	Columns []Column `json:"columns"`
	Rows    []Row    `json:"rows"`
	Targets []Target `json:"targets,omitempty"`
	Chart   string   `json:"-"` // The HTML page draws the column with this key, if any.
}

// A Column is one kind of figure.
type Column struct {
	Key   string `json:"key"`
	Title string `json:"title"` // Title includes the unit.
}

// Col returns a Column.
func Col(key, title string) Column { return Column{key, title} }

// Values are figures by the key of their column.
type Values map[string]float64

// A Row is one thing's figures. It need not have one for every column.
type Row struct {
	Name   string `json:"name"`
	Values Values `json:"values"`
}

// Add appends a row, without the figures that a division by zero left undefined.
func (t *Table) Add(name string, values Values) {
	for key, v := range values {
		if math.IsNaN(v) || math.IsInf(v, 0) {
			delete(values, key)
		}
	}
	t.Rows = append(t.Rows, Row{name, values})
}

// Value returns a figure, or NaN if there is none.
func (t *Table) Value(row, column string) float64 {
	if i := slices.IndexFunc(t.Rows, func(r Row) bool { return r.Name == row }); i >= 0 {
		if v, ok := t.Rows[i].Values[column]; ok {
			return v
		}
	}
	return math.NaN()
}
