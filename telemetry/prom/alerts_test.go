package prom_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

const alertsFile = "../../docs/alerts.yml"

func namesInAlerts(t *testing.T, pattern string) (names []string) {
	text, err := os.ReadFile(alertsFile)
	redistest.Must(t, err)
	for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
		names = append(names, string(match[1]))
	}
	redistest.Equal(t, "there are some", len(names) > 0, true)
	return names
}

const metricName = `\b(corral_\w+)`

func TestAlertsUseMetricsThatExist(t *testing.T) {
	w, registry := start(t)
	w.Read(t.Context(), t, func(context.Context) {})
	page := scrape(t, registry)
	for _, name := range namesInAlerts(t, metricName) {
		redistest.Equal(t, name+" is exported", strings.Contains(page, "# TYPE "+name+" "), true)
	}
}

// The test feeds Prometheus two healthy hours, and then two in which every alert should fire.
func TestPrometheusLoadsTheAlertsAndFiresThem(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		redistest.Missing(t, err)
	}
	rules, err := filepath.Abs(alertsFile)
	redistest.Must(t, err)
	var script strings.Builder
	fmt.Fprintf(&script, "rule_files: [%q]\ntests:\n- interval: 15s\n  input_series:\n", rules)
	for _, name := range namesInAlerts(t, metricName) {
		values := map[string]string{"corral_cache_redis_up": "1+0x480 0+0x480", "corral_cache_loads_total": "0+1x961"}[name]
		if values == "" {
			values = "0+0x480 0+1x480"
		}
		fmt.Fprintf(&script, "  - {series: %s, values: %s}\n", name, values)
	}
	fmt.Fprintf(&script, `  promql_expr_test:
  - {expr: ALERTS, eval_time: 2h, exp_samples: []}
  - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 4h, exp_samples: [{labels: '{}', value: %d}]}
`, len(namesInAlerts(t, `alert: (\w+)`)))

	file := filepath.Join(t.TempDir(), "test.yml")
	redistest.Must(t, os.WriteFile(file, []byte(script.String()), 0o600))
	if out, err := exec.Command(promtool, "test", "rules", file).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}
