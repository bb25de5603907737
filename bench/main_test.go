package main

import (
	"fmt"
	"math"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/pgtest"
	"github.com/corral/corral/internal/testenv/redistest"
)

const (
	// coldHerd has 24 callers on 2 keys. Its loads are slow enough to overlap on a busy machine.
	coldHerd = "-instances 3 -callers 8 -keys 2 -waves 1 -ttl 1m -load-time 400ms -pool 24"
	// brief is about the smallest possible run.
	brief = "-instances 1 -callers 2 -keys 1 -waves 1 -ttl 1m -load-time 1ms"
)

func checkColdHerd(t *testing.T, f figures) {
	t.Helper()
	f.exactly(t, "no cache", "queries", 24)
	f.between(t, "cache-aside", "queries", 3, 24)
	f.between(t, "singleflight", "queries", 3, 6)
	f.exactly(t, "polled SET NX lock", "queries", 2)
	f.exactly(t, "Corral", "queries", 2)

	f.between(t, "no cache", "p50_ms", 400, math.Inf(1))
	f.exactly(t, "no cache", "redis_sent", 0)
	f.exactly(t, "cache-aside", "redis_sent", 24+f.Value("cache-aside", "queries")) // GETs and SETs
	f.between(t, "Corral", "redis_sent", 3, f.Value("Corral", "redis_executed"))
}

func TestStampede(t *testing.T) {
	t.Parallel()
	checkColdHerd(t, measured(t, command(t, coldHerd)))
}

func TestStampedeOnMiniredis(t *testing.T) {
	t.Parallel()
	cmd := command(t, coldHerd)
	cmd.Env = append(cmd.Env, "PATH="+t.TempDir(), "CORRAL_REDIS_SERVER=")
	f := measured(t, cmd)
	contains(t, f.report.Redis, "miniredis")
	checkColdHerd(t, f)
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	dsn := pgtest.Start(t)
	f := measured(t, command(t, coldHerd, "-postgres", dsn))
	contains(t, f.report.Database, "PostgreSQL")
	checkColdHerd(t, f)
	checkPages(t, measured(t, command(t, smallPages, "-postgres", dsn)))

	u, err := url.Parse(dsn)
	redistest.Must(t, err)
	password, _ := u.User.Password()
	lacks(t, f.stdout+f.stderr, password)
	u.User = url.UserPassword(u.User.Username(), "sesame")
	refused(t, command(t, brief, "-postgres", u.String()), 1, "password authentication failed")

	conn, err := pgx.Connect(t.Context(), dsn)
	redistest.Must(t, err)
	defer conn.Close(t.Context())
	var tables int
	redistest.Must(t, conn.QueryRow(t.Context(), "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").Scan(&tables))
	redistest.Equal(t, "tables left behind", tables, 0)
}

func TestLaterWavesFindTheKeysExpired(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t) // miniredis's clock can fall behind.
	f := measured(t, command(t, "-only corral -instances 2 -callers 4 -keys 2 -waves 2 -ttl 1s -redis redis://"+server.Servers[0].Addr))
	most := 4.0
	if strings.Contains(f.stderr, "outlasted -ttl") {
		most = 16
	}
	f.between(t, "Corral", "queries", 4, most)
}

func TestInstancesShareThePool(t *testing.T) {
	t.Parallel()
	f := measured(t, command(t, "-only none -instances 2 -callers 2 -waves 1 -pool 1 -load-time 50ms"))
	began := f.report.Stampede[0].Queries
	redistest.Equal(t, "queries", len(began), 4)
	for i := 1; i < len(began); i++ {
		if began[i]-began[i-1] < 49.9 {
			t.Fatalf("queries on one connection overlap: they began at %v ms", began)
		}
	}
}

// smallPages has 12 callers, each reading 10 of 30 rows.
const smallPages = "pages -instances 3 -callers 4 -keys 30 -page 10 -load-time 400ms"

func checkPages(t *testing.T, f figures) {
	t.Helper()
	var distinct float64
	_, count, _ := strings.Cut(f.Note, "on all pages: ")
	_, err := fmt.Sscanf(strings.TrimSuffix(count, "."), "%g", &distinct)
	redistest.Must(t, err)
	f.exactly(t, "no cache", "rows", 120)
	f.exactly(t, "no cache", "queries", 12)
	f.between(t, "cache-aside", "rows", distinct+1, 120)
	f.exactly(t, "Corral", "rows", distinct)
	f.between(t, "Corral", "queries", 1, distinct)
}

func TestPages(t *testing.T) {
	t.Parallel()
	checkPages(t, measured(t, command(t, smallPages)))
}

func TestHotKey(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t) // miniredis's clock can fall behind.
	f := measured(t, command(t, "hotkey -instances 2 -rate 100 -ttl 200ms -expiries 3 -load-time 10ms",
		"-redis", "redis://"+server.Servers[0].Addr))
	redistest.Equal(t, "strategies", len(f.Rows), 6)
	for _, row := range f.Rows {
		f.exactly(t, row.Name, "reads", 120)
		f.between(t, row.Name, "p999_ms", f.Value(row.Name, "p50_ms"), f.Value(row.Name, "max_ms"))
	}
	// How many expiries the reads meet depends on the machine's load.
	for _, name := range []string{"cache-aside", "singleflight", "polled SET NX lock", "Corral"} {
		f.between(t, name, "queries", 1, 120)
	}
}

func TestTextAndFiles(t *testing.T) {
	t.Parallel()
	page := filepath.Join(t.TempDir(), "run.html")
	chart := filepath.Join(t.TempDir(), "run.svg")
	r := finish(t, command(t, brief, "-html", page, "-svg", chart))
	redistest.Equal(t, "exit code", r.code, 0)
	contains(t, r.stdout, "Redis", "simulated", "DB queries", "p50 ms", "p99 ms", "Redis commands", "errors", "polled SET NX lock")
	contains(t, r.stderr, "Corral, wave 1 of 1")
	for _, path := range []string{page, chart} {
		content, err := os.ReadFile(path)
		redistest.Must(t, err)
		contains(t, string(content), "<svg", "Corral")
	}
}

func TestGivenRedisKeepsItsKeys(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t).Servers[0]
	admin, ctx := server.Admin, t.Context()
	redistest.Must(t, admin.MSet(ctx, "session:1", "a", "corral:{rows:0}", "b", "corral-bench-other:1:0", "c").Err())
	f := measured(t, command(t, brief, "-redis", "redis://"+server.Addr))
	contains(t, f.report.Redis, "given by -redis")
	f.exactly(t, "Corral", "queries", 1)
	redistest.Equal(t, "values", fmt.Sprint(admin.MGet(ctx, "session:1", "corral:{rows:0}", "corral-bench-other:1:0").Val()), "[a b c]")
	redistest.Equal(t, "keys", admin.DBSize(ctx).Val(), 3)
}

func TestRedisPassword(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t).Servers[0]
	redistest.Must(t, server.Admin.ConfigSet(t.Context(), "requirepass", "sesame").Err())
	f := measured(t, command(t, brief, "-redis", "redis://:sesame@"+server.Addr))
	lacks(t, f.stdout+f.stderr, "sesame")
	refused(t, command(t, brief, "-redis", "redis://:sesame2@"+server.Addr), 1, "cannot use Redis at "+server.Addr)
}

func TestHelp(t *testing.T) {
	t.Parallel()
	r := finish(t, command(t, "-h"))
	redistest.Equal(t, "exit code", r.code, 0)
	contains(t, r.stdout, "-instances", "-postgres", "pages", "hotkey", "overload")
}

// refused checks that cmd prints one line, without the password "sesame", and nothing else.
func refused(t *testing.T, cmd *exec.Cmd, code int, cause string) {
	t.Helper()
	r := finish(t, cmd)
	if r.code != code || r.stdout != "" || strings.Count(r.stderr, "\n") != 1 {
		t.Errorf("%v: got %+v, want exit code %d and one line", cmd.Args[1:], r, code)
	}
	contains(t, r.stderr, cause)
	lacks(t, r.stderr, "sesame")
}

func TestBadFlags(t *testing.T) {
	t.Parallel()
	for line, cause := range map[string]string{
		"gallop":                             `unknown command "gallop"`,
		"-callerz 5":                         "-callerz",
		"-instances 0":                       "-instances is 0, and must be from 1 to 256",
		"-load-time 20":                      "-load-time",
		"-only coral":                        `"coral"`,
		"-keys 5 pages":                      `unexpected argument "pages"`,
		"-callers 100000 -waves 1000":        "must be at most",
		"pages -keys 10 -page 11":            "-page is 11",
		"hotkey -ttl 1h -rate 100000":        "the number of reads",
		"overload -loads 1,x":                `-loads is "1,x"`,
		"overload -loads NaN":                "must be numbers from",
		"overload -load-time 0":              "-load-time must be at least",
		"overload -pool 6":                   "a multiple of -instances",
		"overload -duration 1h":              "the number of reads",
		"redis://:sesame@127.0.0.1:0":        "unknown command",
		"-keys redis://:sesame@127.0.0.1:0":  "-keys",
		"-postgres port=0 password=sesame x": "unexpected argument",
	} {
		refused(t, command(t, line), 2, cause)
	}
}

func TestUnusableServers(t *testing.T) {
	t.Parallel()
	port, err := child.FreePort()
	redistest.Must(t, err)
	closed := child.Loopback(port)
	for _, c := range []struct{ flag, value, cause string }{
		{"-redis", "redis://:sesame@" + closed, "cannot use Redis at " + closed},
		{"-redis", "redis://:sesame%zz@" + closed, "-redis is not a URL"},
		{"-redis", "redis://" + closed + "#sesame@" + closed, "-redis is not a URL"},
		{"-redis", closed, "-redis is not a URL"},
		{"-postgres", "postgres://u:sesame@" + closed + "/d", "cannot use PostgreSQL"},
		{"-postgres", "postgres://u:sesame%zz@" + closed + "/d", "-postgres is not a DSN"},
		{"-postgres", "postgres://" + closed + "/sesame@" + closed + "/d", "-postgres is not a DSN"},
		{"-postgres", fmt.Sprintf("host=127.0.0.1 port=%d password=sesame", port), "cannot use PostgreSQL"},
	} {
		refused(t, command(t, brief, c.flag, c.value), 1, c.cause)
	}
}
