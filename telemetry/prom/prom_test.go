package prom_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/telemetry/internal/telemetrytest"
	"github.com/corral/corral/telemetry/prom"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func start(t *testing.T) (*telemetrytest.Workload, *prometheus.Registry) {
	w := telemetrytest.Start(t)
	registry := prometheus.NewPedanticRegistry()
	redistest.Must(t, registry.Register(prom.NewCollector(w.Caches, w.Locks)))
	return w, registry
}

func scrape(t *testing.T, registry *prometheus.Registry) string {
	t.Helper()
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest("GET", "/metrics", nil))
	redistest.Equal(t, "status of "+page.Body.String(), page.Code, http.StatusOK)
	return page.Body.String()
}

// expectLines checks that the page has each line of want.
func expectLines(t *testing.T, page, want string) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(want)) {
		if line = strings.TrimSpace(line); !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
	if t.Failed() {
		t.Log(page)
	}
}

func TestReportsTheWorkload(t *testing.T) {
	w, registry := start(t)
	w.Read(t.Context(), t, func(context.Context) {})
	w.Lock(t.Context(), t)

	page := scrape(t, registry)
	expectLines(t, page, `
		# TYPE corral_cache_reads_total counter
		# TYPE corral_cache_local_size_bytes gauge
		# TYPE corral_cache_lag_seconds gauge
		# TYPE corral_cache_redis_duration_seconds histogram
		corral_cache_reads_total{cache="users",result="local_hit"} 3
		corral_cache_reads_total{cache="users",result="remote_hit"} 1
		corral_cache_reads_total{cache="users",result="miss"} 2
		corral_cache_loads_total{cache="users"} 2
		corral_cache_load_errors_total{cache="users"} 1
		corral_cache_bad_entries_total{cache="users"} 1
		corral_cache_background_errors_total{cache="users"} 1
		corral_cache_local_entries{cache="users"} 2
		corral_cache_redis_up 1
		corral_follow_leader{follower="shop"} 1
		corral_follow_lag_seconds{follower="shop"} 2
		corral_cache_load_duration_seconds_count{cache="users",outcome="ok"} 1
		corral_cache_load_duration_seconds_count{cache="users",outcome="error"} 1
		corral_lock_acquisitions_total 2
		corral_lock_refusals_total 1
		corral_lock_losses_total 1
		corral_lock_held 0
		# TYPE corral_lock_redis_duration_seconds histogram
		corral_lock_wait_duration_seconds_count{kind="fenced",outcome="ok"} 1
		corral_lock_wait_duration_seconds_count{kind="fenced",outcome="not_acquired"} 1
		corral_lock_hold_duration_seconds_count{kind="fenced",outcome="ok"} 1
		corral_lock_hold_duration_seconds_count{kind="simple",outcome="lost"} 1`)
	redistest.Equal(t, "keys, lock names and error texts", strings.Count(page, telemetrytest.Private), 0)

	problems, err := testutil.GatherAndLint(registry)
	redistest.Must(t, err)
	for _, p := range problems {
		t.Errorf("%s: %s", p.Metric, p.Text)
	}

	manual, err := os.ReadFile("../../docs/telemetry.md")
	redistest.Must(t, err)
	families, err := registry.Gather()
	redistest.Must(t, err)
	for _, family := range families {
		redistest.Equal(t, family.GetName()+" is in the manual", strings.Contains(string(manual), "`"+family.GetName()+"`"), true)
	}
}

func TestReportsAnOutage(t *testing.T) {
	w, registry := start(t)
	users := telemetrytest.NewUsers(t, w.Caches)
	w.Redis.Servers[0].Kill()
	redistest.Eventually(t, "Redis is reported down", func() bool {
		_ = users.Delete(t.Context(), "ann")
		return strings.Contains(scrape(t, registry), "\ncorral_cache_redis_up 0\n")
	})
	expectLines(t, scrape(t, registry), `corral_cache_pending_invalidations{cache="users"} 1`)
}

func TestClientsShareARegistry(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, name := range []string{"east", "west"} {
		client := cache.NewLocalClient()
		defer client.Close()
		telemetrytest.NewUsers(t, client)
		labelled := prometheus.WrapRegistererWith(prometheus.Labels{"client": name}, registry)
		redistest.Must(t, labelled.Register(prom.NewCollector(client, nil)))
	}
	redistest.Must(t, registry.Register(prom.NewCollector(nil, telemetrytest.Start(t).Locks)))
	expectLines(t, scrape(t, registry), `
		corral_cache_loads_total{cache="users",client="east"} 0
		corral_cache_loads_total{cache="users",client="west"} 0
		corral_lock_held 0`)
}

func TestClosingRemovesTheSeries(t *testing.T) {
	w, registry := start(t)
	w.Read(t.Context(), t, func(context.Context) {})
	w.OpenAndClose(t, 500)
	page := scrape(t, registry)
	redistest.Equal(t, "series of closed caches", strings.Count(page, `cache="tenant`), 0)
	expectLines(t, page, `corral_cache_load_duration_seconds_count{cache="users",outcome="ok"} 1`)

	redistest.Must(t, w.Caches.Close())
	page = scrape(t, registry)
	redistest.Equal(t, "series of a closed Client", strings.Count(page, "corral_cache_")+strings.Count(page, "corral_follow_"), 0)
	expectLines(t, page, "corral_lock_held 0")
}

func TestAReusedNameStartsFromZero(t *testing.T) {
	w, registry := start(t)
	load := func(context.Context, string) (string, error) { return "Ann", nil }
	first := telemetrytest.NewUsers(t, w.Caches)
	redistest.Must(t, w.Redis.Servers[0].Admin.Set(t.Context(), "corral:{users:1}", "not an entry", 0).Err())
	_, err := first.GetOrLoad(t.Context(), "1", load)
	redistest.Must(t, err)
	expectLines(t, scrape(t, registry), `corral_cache_background_errors_total{cache="users"} 1`)

	// This load ends only because its cache closes.
	_, err = first.GetOrLoad(t.Context(), "2", func(ctx context.Context, _ string) (string, error) {
		go first.Close()
		<-ctx.Done()
		return "", ctx.Err()
	})
	redistest.Equal(t, "the load failed", err != nil, true)

	_, err = telemetrytest.NewUsers(t, w.Caches).GetOrLoad(t.Context(), "3", load)
	redistest.Must(t, err)
	page := scrape(t, registry)
	expectLines(t, page, `
		corral_cache_background_errors_total{cache="users"} 0
		corral_cache_load_duration_seconds_count{cache="users",outcome="ok"} 1`)
	redistest.Equal(t, "outcomes of loads", strings.Count(page, "corral_cache_load_duration_seconds_count"), 1)
}

func TestWritesPendingInNoOpenCacheAreReported(t *testing.T) {
	w, registry := start(t)
	users := telemetrytest.NewUsers(t, w.Caches)
	w.Redis.Servers[0].Kill()
	_ = users.Delete(t.Context(), "ann")
	redistest.Must(t, users.Close())
	_ = w.Caches.DeleteTags(t.Context(), "team:red")
	expectLines(t, scrape(t, registry), `corral_cache_pending_invalidations{cache=""} 2`)
}
