package telemetry

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/corral/corral/internal/redistest"
)

func TestAProgramLinksOnlyTheSDKItAsksFor(t *testing.T) {
	for pkg, want := range map[string]struct{ prometheus, otel bool }{
		"../cache": {},
		"../lock":  {},
		"./prom":   {prometheus: true},
		"./otel":   {otel: true},
	} {
		out, err := exec.Command("go", "list", "-deps", pkg).CombinedOutput()
		if err != nil {
			t.Fatalf("go list: %v: %s", err, out)
		}
		redistest.Equal(t, pkg+" links Prometheus", strings.Contains(string(out), "github.com/prometheus/"), want.prometheus)
		redistest.Equal(t, pkg+" links OpenTelemetry", strings.Contains(string(out), "go.opentelemetry.io/"), want.otel)
	}
}
