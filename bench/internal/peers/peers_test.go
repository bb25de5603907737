package peers

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/internal/testenv/redisproc"
	"github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func tableOf(r *report.Report, id string) *report.Table {
	return r.Tables[slices.IndexFunc(r.Tables, func(table *report.Table) bool { return table.ID == id })]
}

func TestEveryPartAtTinySize(t *testing.T) {
	if _, err := redisproc.Binary(); err != nil {
		redistest.Missing(t, err)
	}
	page := filepath.Join(t.TempDir(), "page.html")
	chart := filepath.Join(t.TempDir(), "chart.svg")
	args := append(strings.Fields("-json -rounds 1 -time 5ms -scale 0.01 -redis-timeout 1m"), "-html", page, "-svg", chart)
	var stdout strings.Builder
	err := Run(t.Context(), args, &stdout, io.Discard)
	if err != nil && strings.Contains(err.Error(), "needs a real Redis 7") {
		t.Skip(err)
	}
	redistest.Must(t, err)
	var r report.Report
	redistest.Must(t, json.Unmarshal([]byte(stdout.String()), &r))

	redistest.Equal(t, "tables", len(r.Tables), 25)
	targets := 0
	for _, table := range r.Tables {
		targets += len(table.Targets)
	}
	redistest.Equal(t, "targets", targets, 67)

	for _, want := range []struct {
		table, row, column string
		least, most        float64
	}{
		{"stampede", "Corral", "queries", 1, 1},
		{"stampede", "cache-aside", "queries", 1, 2 * instances},
		{"herd", "Corral", "loads", 1, 1},
		{"herd", "rueidisaside", "loads", 1, 1},
		{"cold", "Corral", "round_trips", 2, 2},
		{"cold", "go-redis/cache", "round_trips", 2, 2},
		{"cold", "rueidisaside", "round_trips", 3, 3},
		{"hit-ratio", "floor: plain LRU", "window", 89, 91}, // One read in ten is a key's first.
		{"mixed", "Corral", "loads", 0, 100},                // L2 is full, so only Deletes cause loads.
		{"mixed", corralNoReplicaLag, "loads", 0, 100},
		{"mixed", "rueidisaside", "loads", 0, 100},
		{"derived-writes", corralDerived, "rebuilds", 0, 0},
	} {
		if got := tableOf(&r, want.table).Value(want.row, want.column); !(got >= want.least && got <= want.most) { // NaN fails too.
			t.Errorf("got %v, want %+v", got, want)
		}
	}

	mixed := tableOf(&r, "mixed")
	byDefault := mixed.Value(corral.name, "loads")
	turnedOff := mixed.Value(corralNoReplicaLag, "loads")
	if byDefault <= turnedOff {
		t.Errorf("the mixed table shows no second loads: %v by default, and %v with ReplicaLag off", byDefault, turnedOff)
	}

	for file, charts := range map[string]int{page: 25, chart: 1} {
		content, err := os.ReadFile(file)
		redistest.Must(t, err)
		redistest.Equal(t, "charts in "+filepath.Base(file), strings.Count(string(content), "<svg"), charts)
	}
}
