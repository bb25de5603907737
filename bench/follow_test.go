package main

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/mysqlproc"
	"github.com/corral/corral/internal/testenv/mysqltest"
	"github.com/corral/corral/internal/testenv/pgtest"
	"github.com/corral/corral/internal/testenv/redistest"
)

const briefFollow = "follow -instances 2 -commits 5 -writers 2 -duration 300ms -redis-timeout 1m -json"

// finishOnPostgres runs the follow command, which must show no password and leave nothing in the
// database.
func finishOnPostgres(t *testing.T, dsn string) result {
	t.Helper()
	r := finish(t, command(t, briefFollow, "-only", "postgres", "-postgres", dsn))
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

// finishOnMySQL does on MySQL what finishOnPostgres does.
func finishOnMySQL(t *testing.T, server *mysqlproc.Server) result {
	t.Helper()
	dsn := server.DSN("", "")
	admin, err := sql.Open("mysql", dsn)
	redistest.Must(t, err)
	defer admin.Close()
	contents := func() (list string) {
		redistest.Must(t, admin.QueryRow(`SELECT CONCAT_WS(' ',
			(SELECT GROUP_CONCAT(schema_name ORDER BY schema_name) FROM information_schema.schemata),
			(SELECT COUNT(*) FROM information_schema.tables), (SELECT COUNT(*) FROM mysql.user))`).Scan(&list))
		return list
	}

	before := contents()
	r := finish(t, command(t, briefFollow, "-only", "mysql", "-mysql", dsn))
	lacks(t, r.stdout+r.stderr, server.Password)
	redistest.Equal(t, "schemas, tables and accounts", contents(), before)
	return r
}

// checkFollow checks the report of a run on one database.
func checkFollow(t *testing.T, r result, modes ...string) {
	t.Helper()
	if r.code != 0 {
		t.Fatalf("exit code %d: %s", r.code, r.stderr)
	}
	var all report.Report
	redistest.Must(t, json.Unmarshal([]byte(r.stdout), &all))
	quiet := figures{Table: all.Tables[0], result: r}
	flood := figures{Table: all.Tables[1], result: r}
	for _, mode := range modes {
		quiet.exactly(t, mode, "loads", 5)
		flood.exactly(t, mode, "cleared", 0)
	}
	redistest.Equal(t, "targets", len(quiet.Targets)+len(flood.Targets), 4)
	lacks(t, r.stdout, "not measured")
}

func TestFollowPostgres(t *testing.T) {
	t.Parallel()
	checkFollow(t, finishOnPostgres(t, pgtest.Start(t)), "replication", "explicit Delete", "outbox")
}

func TestFollowMySQL(t *testing.T) {
	t.Parallel()
	checkFollow(t, finishOnMySQL(t, mysqltest.Server(t, mysqlproc.BinaryLog()...)), "binlog", "explicit Delete")
}

func TestFollowNamesAWrongSetup(t *testing.T) {
	t.Parallel()
	r := finishOnPostgres(t, pgtest.Server(t, "wal_level=replica").URL)
	redistest.Equal(t, "exit code", r.code, 1)
	contains(t, r.stderr, "corral/follow", "ALTER SYSTEM SET wal_level")
}

func TestFollowNamesAWrongMySQLSetup(t *testing.T) {
	t.Parallel()
	r := finishOnMySQL(t, mysqltest.Server(t, append(mysqlproc.BinaryLog(), "--binlog-format=STATEMENT")...))
	redistest.Equal(t, "exit code", r.code, 1)
	contains(t, r.stderr, "corral/follow", "binlog_format")
}

func TestFollowRefusesAnUnusableMySQL(t *testing.T) {
	t.Parallel()
	port, err := child.FreePort()
	redistest.Must(t, err)
	for format, cause := range map[string]string{
		"u:sesame@tcp(%s)/d":    "cannot use MySQL",
		"u:sesame@tcp(%s)":      "-mysql is not a DSN",
		"u:sesame(%s)/d":        "-mysql is not a DSN",
		"mysql://u:sesame@%s/d": "-mysql is not a DSN",
	} {
		refused(t, command(t, "follow -only mysql -mysql", fmt.Sprintf(format, child.Loopback(port))), 1, cause)
	}
}

func TestFollowSkipsAServerThatIsNotInstalled(t *testing.T) {
	t.Parallel()
	cmd := command(t, "follow -only mysql")
	cmd.Env = append(cmd.Env, "CORRAL_MYSQL_SERVER="+filepath.Join(t.TempDir(), "mysqld"))
	r := finish(t, cmd)
	redistest.Equal(t, "exit code", r.code, 1)
	contains(t, r.stderr, "skipped: ", "give -mysql")
}
