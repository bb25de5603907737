package postgres_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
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

func withoutSetUp(t *testing.T) *Fleet {
	t.Parallel()
	db, _ := newDatabase(t, sharedServer(t), postgres.Source)
	return NewFleet(t, db)
}

// catalogState changes with any write to the rows that a set-up can touch.
func catalogState(f *Fleet) string {
	return text(f, `SELECT string_agg(oid || ' ' || xmin, ' ' ORDER BY oid) FROM (
		SELECT oid, xmin FROM pg_class WHERE oid >= 16384 UNION ALL SELECT oid, xmin FROM pg_publication
		UNION ALL SELECT oid, xmin FROM pg_publication_rel) rows`)
}

// Each outcome is the replica identity that the table is left with, or else part of a refusal.
func TestSetUpLeavesTablesWritable(t *testing.T) {
	t.Parallel()
	const keyless = "has no replica identity"
	for name, c := range map[string]struct {
		before, after  string
		least          int
		upTo17, from18 string
	}{
		"a key":                {before: keyedTable, after: storedColumn, upTo17: "f", from18: "d"},
		"a later virtual":      {before: keyedTable, after: virtual, least: 18, from18: "d"},
		"no key":               {before: keylessTable, upTo17: "f", from18: keyless},
		"no key, already full": {before: keylessTable + full, after: storedColumn, upTo17: "f", from18: "f"},
		"deferrable":           {before: "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v int)", upTo17: "f", from18: keyless},
		"nothing":              {before: keyedTable + "ALTER TABLE t REPLICA IDENTITY NOTHING", upTo17: "f", from18: keyless},
		"an index":             {before: keylessTable + indexed, upTo17: "f", from18: "i"},
		"a dropped index":      {before: keylessTable + indexed + "DROP INDEX u", upTo17: "f", from18: keyless},
		"a shared index":       {before: keylessTable + indexed + "CREATE PUBLICATION other FOR ALL TABLES", upTo17: "i", from18: "i"},
		"a column list":        {before: keyedTable + columnList, least: 15, upTo17: "d", from18: "d"},
		"a list, and full":     {before: keyedTable + columnList + full, least: 15, upTo17: "d", from18: "d"},
		"a list for inserts, and full": {
			before: keyedTable + full + "CREATE PUBLICATION other FOR TABLE t (id) WITH (publish = 'insert')",
			least:  15, upTo17: "f", from18: "f",
		},
		"a list for inserts, and no key": {
			before: keylessTable + "CREATE PUBLICATION other FOR TABLE t (id) WITH (publish = 'insert')",
			least:  15, upTo17: "list of columns", from18: "list of columns",
		},
		"a list without the key": {
			before: keyedTable + "CREATE PUBLICATION other FOR TABLE t (v)",
			least:  15, upTo17: "cannot delete", from18: "cannot delete",
		},
		"a list for the root": {
			before: keyedRoot + "CREATE PUBLICATION other FOR TABLE t (id) WITH (publish_via_partition_root)",
			after:  laterLeaf, least: 15, upTo17: "d", from18: "d",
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
			before: keyedTable + storedColumn + full + "CREATE PUBLICATION other FOR TABLES IN SCHEMA public",
			least:  15, upTo17: "f", from18: "d",
		},
		"virtual and full":         {before: keyedTable + virtual + full, least: 18, from18: "d"},
		"virtual, full and no key": {before: keylessTable + virtual + full, least: 18, from18: "virtual column"},
	} {
		t.Run(name, func(t *testing.T) {
			f := withoutSetUp(t)
			needVersion(f, c.least)
			want := c.upTo17
			if version(f) >= 18 {
				want = c.from18
			}
			f.Run(c.before)
			state := catalogState(f)
			_, err := f.Exec(postgres.SetupSQL(Name, "t"))
			if len(want) > 1 {
				wantText(t, err, want)
				Equal(t, "the catalogue after a refusal", catalogState(f), state)
				return
			}
			Must(t, err)
			const leaf = "coalesce(to_regclass('leaf'), 't')"
			Equal(t, "identity", text(f, "SELECT relreplident::text FROM pg_class WHERE oid = "+leaf), want)
			Equal(t, "it is published", f.Count(`SELECT count(*) FROM pg_publication_tables
				WHERE pubname = 'shop' AND tablename = `+leaf+"::text"), 1)
			state = catalogState(f)
			f.Run(postgres.SetupSQL(Name, "t"))
			Equal(t, "the catalogue after a second run", catalogState(f), state)
			f.Run(c.after + ";" + writes)
		})
	}
}

// The set-up has the server plan a write, which can fail for reasons that the application lacks.
func TestSetUpBesideAPolicyThatNeedsASetting(t *testing.T) {
	f, dsn := withDSN(t)
	role := newRole(f)
	f.Run(keyedTable+`ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY tenants ON t USING (id = current_setting('app.tenant')::int);
		CREATE PUBLICATION other FOR ALL TABLES`,
		"ALTER TABLE t OWNER TO "+role, "ALTER PUBLICATION shop OWNER TO "+role)
	owner := connect(t, ChangeURL(t, dsn, "", "", url.UserPassword(role, role)))
	for _, statement := range []string{postgres.SetupSQL(Name, "t"), "SET app.tenant = 1;" + writes} {
		_, err := owner.Exec(statement)
		Must(t, err)
	}
}

// followT returns an instance that follows table t too.
func followT(f *Fleet, column string) (*Instance, *cache.Cache[int, string]) {
	in := f.Launch()
	c := NewCache(in, "t", cache.Options[int, string]{})
	return in.Follow(follow.Keys(c, "t", column)), c
}

func TestLaterPartitionOfARootWithNoKey(t *testing.T) {
	f := onSharedServer(t)
	f.Run(keylessRoot + wholeRows("leaf") + "ALTER PUBLICATION shop ADD TABLE t")
	a, c := followT(f, "v")
	a.Synced().Synced()
	Equal(t, "warnings", a.Log.Count("run postgres.SetupSQL again"), 1)

	f.Run(postgres.SetupSQL(Name, "t"), laterLeaf, "CREATE TABLE last PARTITION OF t DEFAULT", writes)
	f.Run(a.WantWrongSetup("public.later is not in publication"))
	Fill(a.Synced(), c, 1, 2, 3)
	f.Run("INSERT INTO t VALUES (11, 1)", "UPDATE t SET v = 2")
	WantLeft(a.Synced(), c, "[3]", 1, 2, 3)
}

// A migration breaks the writes of a table with whole old rows, and the follower's SQL mends them.
func TestUnwritableTableIsReported(t *testing.T) {
	t.Parallel()
	for cause, c := range map[string]struct {
		before, migration string
		least             int
	}{
		"publication other has a list of columns":    {keyedTable, columnList, 15},
		"publication other leaves out its generated": {keyedTable + storedColumn, "CREATE PUBLICATION other FOR ALL TABLES", 18},
		"has a virtual column":                       {keyedTable, virtual, 18},
		"take it out of the publication":             {keylessTable, virtual, 18},
		"has no replica identity":                    {keyedTable, "ALTER TABLE t REPLICA IDENTITY NOTHING", 14},
	} {
		t.Run(cause, func(t *testing.T) {
			f := onSharedServer(t)
			needVersion(f, c.least)
			f.Run(c.before+full, postgres.SetupSQL(Name, "t"))
			a, _ := followT(f, "id")
			a.Synced()
			f.Run(c.migration)
			_, err := f.Exec(writes)
			wantText(t, err, "cannot update")
			f.Run(a.WantWrongSetup(cause), writes)
		})
	}
}

func TestNoMendBreaksWrites(t *testing.T) {
	f := onSharedServer(t)
	f.Run(keyedTable, "ALTER PUBLICATION shop ADD TABLE t")
	a, _ := followT(f, "v")
	wantText(t, a.WantWrongSetup("leaves out column"), "REPLICA IDENTITY FULL")
	if version(f) >= 18 {
		wantText(t, a.TrySync(), "virtual generated column")
	}
	if version(f) >= 15 {
		f.Run(columnList)
		Equal(t, "the mend beside a list of columns", a.WantWrongSetup("cannot log whole old rows"), "")
	}
	f.Run("ALTER PUBLICATION shop SET (publish = 'insert')", "CREATE TABLE log (line text)", "ALTER PUBLICATION shop ADD TABLE log")
	Equal(t, "the mend beside a table with no key", a.WantWrongSetup("updates of table log fail"), "")
}

func TestMendGivesWayToAReader(t *testing.T) {
	f := onSharedServer(t)
	f.Run(keyedTable, "ALTER PUBLICATION shop ADD TABLE t")
	a, _ := followT(f, "v")
	mend := a.WantWrongSetup("leaves out column")
	reader := f.Open("SELECT FROM t")
	wantText(t, Receive(t, start(f, mend)), "lock timeout")
	Must(t, reader.Commit())
	f.Run(mend)
	a.Synced()
}

func start(f *Fleet, statement string) <-chan error {
	return Go(func() error {
		_, err := f.Exec(statement)
		return err
	})
}

func TestSetUpGivesWay(t *testing.T) {
	t.Parallel()
	db, _ := newDatabase(t, pgtest.Server(t), postgres.Source)
	f := NewFleet(t, db)
	setup := postgres.SetupSQL(Name, "users", "items")
	lock := "SELECT FROM items"
	if version(f) >= 18 { // There the set-up waits for no reader.
		lock = "LOCK items IN SHARE MODE"
	}

	// The application closes a cycle while the set-up has one table and waits for the other. With
	// the shorter timeout, it does so only once the set-up's own check for deadlocks has passed.
	for _, c := range []struct{ deadlockTimeout, waited string }{{"1s", "0"}, {"100ms", "110ms"}} {
		set(f, "deadlock_timeout", c.deadlockTimeout)
		app := f.Open(lock)
		var pid int
		Must(t, app.QueryRow("SELECT pg_backend_pid()").Scan(&pid))
		state := catalogState(f)
		done := start(f, setup)
		_, err := app.Exec(`DO $$ BEGIN
			FOR i IN 1..300 LOOP
				EXIT WHEN EXISTS (SELECT FROM pg_locks WHERE waitstart < clock_timestamp() - interval '` + c.waited + `');
				PERFORM pg_sleep(0.002);
			END LOOP;
			LOCK users IN SHARE MODE;
		END $$`)
		Must(t, err)
		wantText(t, Receive(t, done), "changed nothing", fmt.Sprintf("process %d on table items", pid))
		Equal(t, "the catalogue", catalogState(f), state)
		Must(t, app.Commit())
	}

	set(f, "deadlock_timeout", "1s")
	f.Run(setup)
	f.Open("LOCK users, items")
	f.Run(setup) // With nothing to change, it takes no lock.
}

func TestSetUpsAtOnce(t *testing.T) {
	t.Parallel()
	for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead} {
		t.Run(level.String(), func(t *testing.T) {
			f := withoutSetUp(t)
			run := func() (*sql.Tx, error) {
				tx, err := f.BeginTx(context.Background(), &sql.TxOptions{Isolation: level})
				if err == nil {
					_, err = tx.Exec(postgres.SetupSQL(Name, "users", "items"))
				}
				return tx, err
			}
			first, err := run()
			Must(t, err)
			var others []<-chan error
			for range 2 {
				others = append(others, Go(func() error {
					tx, err := run()
					if err != nil {
						_ = tx.Rollback()
						return err
					}
					return tx.Commit()
				}))
			}
			Eventually(t, "the others wait their turn", func() bool {
				return f.Count("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'") == 2
			})
			Must(t, first.Commit())
			for _, done := range others {
				Must(t, Receive(t, done))
			}
			f.Start()
		})
	}
}
