package main

import (
	"encoding/json"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/internal/testenv/pgtest"
	"github.com/corral/corral/internal/testenv/redistest"
)

const briefFollow = "follow -instances 2 -commits 5 -writers 2 -duration 300ms -redis-timeout 1m -json"

// finishFollow runs the follow command, which must show no password and leave nothing in the
// database.
func finishFollow(t *testing.T, dsn string) result {
	t.Helper()
	r := finish(t, command(t, briefFollow, "-postgres", dsn))
	u, err := url.Parse(dsn)
	redistest.Must(t, err)
	password, _ := u.User.Password()
	lacks(t, r.stdout+r.stderr, password)

	conn, err := pgx.Connect(t.Context(), dsn)
	redistest.Must(t, err)
	defer conn.Close(t.Context())
	var left string
	redistest.Must(t, conn.QueryRow(t.Context(), `SELECT ARRAY(
		SELECT nspname FROM pg_namespace WHERE nspname LIKE 'corral%'
		UNION ALL SELECT tablename FROM pg_tables WHERE schemaname = 'public'
		UNION ALL SELECT pubname FROM pg_publication UNION ALL SELECT slot_name FROM pg_replication_slots)::text`).Scan(&left))
	redistest.Equal(t, "left behind", left, "{}")
	return r
}

func TestFollow(t *testing.T) {
	t.Parallel()
	r := finishFollow(t, pgtest.Start(t))
	if r.code != 0 {
		t.Fatalf("exit code %d: %s", r.code, r.stderr)
	}
	var all report.Report
	redistest.Must(t, json.Unmarshal([]byte(r.stdout), &all))
	quiet := figures{Table: all.Tables[0], result: r}
	flood := figures{Table: all.Tables[1], result: r}
	for _, mode := range []string{"replication", "explicit Delete", "outbox"} {
		quiet.exactly(t, mode, "loads", 5)
		flood.exactly(t, mode, "cleared", 0)
	}
	redistest.Equal(t, "targets", len(quiet.Targets)+len(flood.Targets), 4)
	lacks(t, r.stdout, "not measured")
}

func TestFollowNamesAWrongSetup(t *testing.T) {
	t.Parallel()
	r := finishFollow(t, pgtest.Server(t, "wal_level=replica").URL)
	redistest.Equal(t, "exit code", r.code, 1)
	contains(t, r.stderr, "corral/follow", "ALTER SYSTEM SET wal_level")
}
