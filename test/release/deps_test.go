package release

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

func TestAProgramLinksOnlyWhatItAsksFor(t *testing.T) {
	owners := map[string]string{
		"github.com/prometheus/":        "telemetry/prom",
		"go.opentelemetry.io/":          "telemetry/otel",
		"github.com/jackc/":             "follow/postgres",
		"github.com/go-mysql-org/":      "follow/binlog",
		"github.com/go-sql-driver/":     "follow/binlog",
		"github.com/alicebob/miniredis": "cache/cachetest",
	}
	for _, pkg := range packages {
		out, err := exec.Command("go", "list", "-deps", root+"/"+pkg).CombinedOutput()
		if err != nil {
			t.Fatalf("go list: %v: %s", err, out)
		}
		for module, owner := range owners {
			redistest.Equal(t, pkg+" links "+module, strings.Contains(string(out), module), pkg == owner)
		}
	}
}
