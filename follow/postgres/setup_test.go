package postgres_test

import (
	"fmt"
	"testing"

	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
)

const (
	keyedTable   = "CREATE TABLE t (id int PRIMARY KEY, v int);"
	keylessTable = "CREATE TABLE t (id int NOT NULL, v int);"
	firstLeaf    = "CREATE TABLE leaf PARTITION OF t FOR VALUES FROM (0) TO (10);"
	keyedRoot    = "CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);" + firstLeaf
	keylessRoot  = "CREATE TABLE t (id int, v int) PARTITION BY RANGE (id);" + firstLeaf
	laterLeaf    = "CREATE TABLE later PARTITION OF t FOR VALUES FROM (10) TO (20);"
	storedColumn = "ALTER TABLE t ADD s int GENERATED ALWAYS AS (v) STORED;"
	virtual      = "ALTER TABLE t ADD w int GENERATED ALWAYS AS (v) VIRTUAL;"
	indexed      = "CREATE UNIQUE INDEX u ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX u;"
	columnList   = "CREATE PUBLICATION other FOR TABLE t (id);"
	full         = "ALTER TABLE t REPLICA IDENTITY FULL;"
	writes       = "INSERT INTO t (id, v) VALUES (1, 1); UPDATE t SET v = 2; DELETE FROM t;"
)

// catalogState returns text that changes with any write to the catalogue rows that a set-up can
// touch.
func catalogState(db *testDB) string {
	return value[string](db, `SELECT string_agg(oid || ' ' || xmin, ' ' ORDER BY oid) FROM (
		SELECT oid, xmin FROM pg_class WHERE oid >= 16384 UNION ALL SELECT oid, xmin FROM pg_publication
		UNION ALL SELECT oid, xmin FROM pg_publication_rel) rows`)
}

// Each case runs before, the set-up, after, and then some writes. upTo17 and from18 give the
// outcome by server version: the table's relreplident, or part of the error with which the set-up
// refuses.
func TestSetUpLeavesTablesWritable(t *testing.T) {
	t.Parallel()
	server := pgtest.Server(t)
	const keyless = "has no replica identity"
	for name, c := range map[string]struct {
		before, after  string
		minVersion     int
		upTo17, from18 string
	}{
		"a key":                {before: keyedTable, after: storedColumn, upTo17: "f", from18: "d"},
		"a later virtual":      {before: keyedTable, after: virtual, minVersion: 18, from18: "d"},
		"no key":               {before: keylessTable, upTo17: "f", from18: keyless},
		"no key, already full": {before: keylessTable + full, after: storedColumn, upTo17: "f", from18: "f"},
		"deferrable":           {before: "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v int)", upTo17: "f", from18: keyless},
		"nothing":              {before: keyedTable + "ALTER TABLE t REPLICA IDENTITY NOTHING", upTo17: "f", from18: keyless},
		"an index":             {before: keylessTable + indexed, upTo17: "f", from18: "i"},
		"a dropped index":      {before: keylessTable + indexed + "DROP INDEX u", upTo17: "f", from18: keyless},
		"a shared index":       {before: keylessTable + indexed + "CREATE PUBLICATION other FOR ALL TABLES", upTo17: "i", from18: "i"},
		"a column list":        {before: keyedTable + columnList, minVersion: 15, upTo17: "d", from18: "d"},
		"a list, and full":     {before: keyedTable + columnList + full, minVersion: 15, upTo17: "d", from18: "d"},
		"a list for inserts, and full": {
			before:     keyedTable + full + "CREATE PUBLICATION other FOR TABLE t (id) WITH (publish = 'insert')",
			minVersion: 15, upTo17: "f", from18: "f",
		},
		"a list for inserts, and no key": {
			before:     keylessTable + "CREATE PUBLICATION other FOR TABLE t (id) WITH (publish = 'insert')",
			minVersion: 15, upTo17: "list of columns", from18: "list of columns",
		},
		"a list without the key": {
			before:     keyedTable + "CREATE PUBLICATION other FOR TABLE t (v)",
			minVersion: 15, upTo17: "cannot delete", from18: "cannot delete",
		},
		"a list for the root": {
			before: keyedRoot + "CREATE PUBLICATION other FOR TABLE t (id) WITH (publish_via_partition_root)",
			after:  laterLeaf, minVersion: 15, upTo17: "d", from18: "d",
		},
		"a root with no key": {
			before: keylessRoot + wholeRows("leaf"), after: laterLeaf, upTo17: "f", from18: "f",
		},
		"a root that an earlier set-up published": {
			before: keylessRoot + wholeRows("leaf") + "CREATE PUBLICATION shop FOR TABLE t WITH (publish_via_partition_root)",
			after:  laterLeaf, upTo17: "f", from18: "f",
		},
		"a parent with no key": {
			before: keylessTable + full + "CREATE TABLE leaf () INHERITS (t);" + wholeRows("leaf"),
			after:  "CREATE TABLE later () INHERITS (t)", upTo17: "f", from18: "f",
		},
		"unlogged and foreign partitions": {
			before: keylessRoot + wholeRows("leaf") + `CREATE UNLOGGED TABLE later PARTITION OF t FOR VALUES FROM (10) TO (20);
				CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
				CREATE FOREIGN TABLE far PARTITION OF t FOR VALUES FROM (20) TO (30) SERVER files OPTIONS (filename 'absent')`,
			after: "DROP FOREIGN TABLE far", upTo17: "f", from18: "f",
		},
		"unlogged":   {before: "CREATE UNLOGGED TABLE t (id int PRIMARY KEY, v int)", upTo17: "logged", from18: "logged"},
		"all tables": {before: keyedTable + "CREATE PUBLICATION shop FOR ALL TABLES", upTo17: "f", from18: "d"},
		"a generated key": {
			before: keylessTable + storedColumn + "ALTER TABLE t ADD PRIMARY KEY (s); CREATE PUBLICATION shop",
			upTo17: "f", from18: "d",
		},
		"stored, full and in another's schema": {
			before:     keyedTable + storedColumn + full + "CREATE PUBLICATION other FOR TABLES IN SCHEMA public",
			minVersion: 15, upTo17: "f", from18: "d",
		},
		"virtual and full":         {before: keyedTable + virtual + full, minVersion: 18, from18: "d"},
		"virtual, full and no key": {before: keylessTable + virtual + full, minVersion: 18, from18: "virtual column"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t, server)
			if db.version() < c.minVersion {
				t.Skipf("the case needs PostgreSQL %d", c.minVersion)
			}
			want := c.upTo17
			if db.version() >= 18 {
				want = c.from18
			}
			db.run(c.before)
			state := catalogState(db)
			err := db.exec(postgres.SetupSQL(followerName, "t"))
			if len(want) > 1 {
				wantText(t, err, want)
				Equal(t, "the catalogue after a refusal", catalogState(db), state)
				return
			}
			Must(t, err)
			const leaf = "coalesce(to_regclass('leaf'), 't')"
			Equal(t, "identity", value[string](db, "SELECT relreplident::text FROM pg_class WHERE oid = "+leaf), want)
			Equal(t, "it is published", value[int](db, `SELECT count(*) FROM pg_publication_tables
				WHERE pubname = 'shop' AND tablename = `+leaf+"::text"), 1)
			state = catalogState(db)
			db.run(postgres.SetupSQL(followerName, "t"))
			Equal(t, "the catalogue after a second run", catalogState(db), state)
			db.run(c.after + ";" + writes)
		})
	}
}

// The set-up's trial writes can fail for reasons that do not apply to the application's writes.
func TestSetUpBesideAPolicyThatNeedsASetting(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgtest.Server(t)).publish()
	role := db.newRole()
	db.run(keyedTable+`ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY tenants ON t USING (id = current_setting('app.tenant')::int);
		CREATE PUBLICATION other FOR ALL TABLES`,
		"ALTER TABLE t OWNER TO "+role, "ALTER PUBLICATION shop OWNER TO "+role)
	owner := db.connectAs(role)
	for _, statement := range []string{postgres.SetupSQL(followerName, "t"), "SET app.tenant = 1;" + writes} {
		_, err := owner.Exec(t.Context(), statement)
		Must(t, err)
	}
}

func TestSetUpGivesWay(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgtest.Server(t))
	setup := postgres.SetupSQL(followerName, "users", "items")
	lock := "SELECT FROM items"
	if db.version() >= 18 { // From version 18 on, the set-up waits for no reader.
		lock = "LOCK items IN SHARE MODE"
	}

	// The application causes a deadlock while the set-up has locked one table and waits for the
	// other. With the shorter timeout, it does so only after the set-up's own deadlock check has
	// passed.
	for _, c := range []struct{ deadlockTimeout, waited string }{{"1s", "0"}, {"100ms", "110ms"}} {
		db.set("deadlock_timeout", c.deadlockTimeout)
		app := db.begin(lock)
		var pid int
		Must(t, app.QueryRow(t.Context(), "SELECT pg_backend_pid()").Scan(&pid))
		state := catalogState(db)
		done := Go(func() error { return db.exec(setup) })
		_, err := app.Exec(t.Context(), `DO $$ BEGIN
			FOR i IN 1..300 LOOP
				EXIT WHEN EXISTS (SELECT FROM pg_locks WHERE waitstart < clock_timestamp() - interval '`+c.waited+`');
				PERFORM pg_sleep(0.002);
			END LOOP;
			LOCK users IN SHARE MODE;
		END $$`)
		Must(t, err)
		wantText(t, Receive(t, done), "changed nothing", fmt.Sprintf("process %d on table items", pid))
		Equal(t, "the catalogue", catalogState(db), state)
		Must(t, app.Commit(t.Context()))
	}

	db.set("deadlock_timeout", "1s")
	db.run(setup)
	db.begin("LOCK users, items")
	db.run(setup) // With nothing to change, it takes no lock.
}
