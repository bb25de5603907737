package main

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

// twentyASecond sets up a database that can serve 20 queries a second.
const twentyASecond = "overload -instances 2 -pool 2 -load-time 100ms"

func TestPatientCallersWasteNothing(t *testing.T) {
	t.Parallel()
	f := measured(t, command(t, twentyASecond+" -loads 0.5 -duration 500ms -deadline 1m"))
	redistest.Equal(t, "rows", len(f.Rows), 3)
	for _, row := range f.Rows {
		for column, want := range map[string]float64{"reads": 5, "useful": 5, "queries": 5, "wasted": 0, "refused": 0, "late": 0} {
			f.exactly(t, row.Name, column, want)
		}
		f.between(t, row.Name, "useful_p50_ms", 100, f.Value(row.Name, "useful_p99_ms"))
	}
}

func TestOverloadAccountsForEveryRead(t *testing.T) {
	t.Parallel()
	page := filepath.Join(t.TempDir(), "run.html")
	chart := filepath.Join(t.TempDir(), "run.svg")
	// The run is too short for Corral to find a limit by itself.
	const flags = " -only aside,corral -loads 10 -duration 1s -deadline 1s -max-loads 1"
	f := measured(t, command(t, twentyASecond+flags, "-html", page, "-svg", chart))
	const (
		aside, corral = "cache-aside at 10x", "Corral at 10x"
		reads         = 200
		mostFinished  = 40 // At most this many fit between the first arrival and the last deadline.
	)
	for _, row := range []string{aside, corral} {
		useful := f.Value(row, "useful")
		f.exactly(t, row, "reads", reads)
		f.between(t, row, "useful", 0, mostFinished)
		f.exactly(t, row, "late", reads-useful-f.Value(row, "refused"))
		f.between(t, row, "queries", useful, reads)
		f.exactly(t, row, "wasted", f.Value(row, "queries")-useful)
	}
	f.exactly(t, aside, "refused", 0)
	f.between(t, aside, "wasted", 1, math.Inf(1))
	f.between(t, corral, "refused", 1, reads)
	for _, path := range []string{page, chart} {
		content, err := os.ReadFile(path)
		redistest.Must(t, err)
		contains(t, string(content), "<svg", "Useful answers a second", "Wasted queries", "Corral, p99 of refusals")
		lacks(t, string(content), "NaN")
	}
}
