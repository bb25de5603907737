package growth

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/internal/testenv/redisproc"
	"github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestEveryPartAtTinySize(t *testing.T) {
	if _, err := redisproc.Binary(); err != nil {
		redistest.Missing(t, err)
	}
	var stdout strings.Builder
	args := strings.Fields("-json -instances 1,3 -time 50ms -scale 0.002 -redis-timeout 1m")
	redistest.Must(t, Run(t.Context(), args, &stdout, io.Discard))
	var r report.Report
	redistest.Must(t, json.Unmarshal([]byte(stdout.String()), &r))

	tables := make(map[string]*report.Table)
	rows := 0
	for _, table := range r.Tables {
		tables[table.ID] = table
		rows += len(table.Rows)
	}
	redistest.Equal(t, "tables", len(tables), 8)
	redistest.Equal(t, "rows", rows, 17)
	redistest.Equal(t, "loads in a herd", tables["instances-herd"].Value("3 instances", "loads"), 1)
	redistest.Equal(t, "a write runs commands", tables["instances-write"].Value("3 instances", "commands") >= 2, true)
	redistest.Equal(t, "a Client sends and subscribes", tables["caches"].Value("2 caches", "connections") >= 2, true)
	redistest.Equal(t, "a Cluster serves hits", tables["shards"].Value("3 shards", "per_second") > 0, true)
	redistest.Equal(t, "L1 evicts", tables["entries-heap"].Value("2,000 entries", "resident") < 2000, true)
	redistest.Equal(t, "Redis holds a whole value", tables["values"].Value("values of 1 MB", "redis_bytes") >= 1e6, true)
}
