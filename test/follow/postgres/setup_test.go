package postgres_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

// Each fault is made while the stream runs and hides a change. The SQL in its error must fix it.
func TestWrongSetupNamesItsFix(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		cause, fault string
		version      int
	}{
		{cause: `publication "shop" does not exist`, fault: "DROP PUBLICATION shop"},
		{cause: "leaves out some kinds", fault: "ALTER PUBLICATION shop SET (publish = 'insert')"},
		{cause: "is not in publication", fault: "ALTER PUBLICATION shop DROP TABLE users"},
		{cause: "is not in publication", fault: "ALTER TABLE users RENAME TO old; CREATE TABLE users AS TABLE old"},
		{cause: "is unlogged", fault: "ALTER PUBLICATION shop DROP TABLE users; ALTER TABLE users SET UNLOGGED"},
		{cause: "row filter", fault: "ALTER PUBLICATION shop SET TABLE users WHERE (id > 5)", version: 150000},
		{
			cause: "replica identity",
			fault: "ALTER TABLE users ALTER name SET NOT NULL, ADD CONSTRAINT u UNIQUE (name), REPLICA IDENTITY USING INDEX u",
		},
	} {
		t.Run(c.cause, func(t *testing.T) {
			f := onSharedServer(t)
			if f.Count("SHOW server_version_num") < c.version {
				t.Skip("the server is too old to have the fault")
			}
			a := f.Start()
			a.Want(1, "Ada")
			f.Run(c.fault, "UPDATE users SET name = 'Ada 2' WHERE id = 1")
			f.Run(a.WantWrongSetup(c.cause))
			a.Synced().Want(1, "Ada 2")
			Equal(t, "error", a.Status().Err, nil)
			Equal(t, "it was logged", a.Log.Count(FixPrefix) > 0, true)
		})
	}
}

func TestWrongServerAndRights(t *testing.T) {
	t.Parallel()
	const password = "very-secret"
	server := pgtest.Server(t, "wal_level=replica")
	db, dsn := newDatabase(t, server, nil)
	db.Source = func(addr string) follow.Source {
		return postgres.Source(ChangeURL(t, dsn, addr, "", url.UserPassword("app", password)) + "&pool_max_conns=4")
	}
	f := NewFleet(t, db)
	a := f.Launch().Follow()
	a.AwaitErr("password authentication failed")
	f.Run("CREATE ROLE app LOGIN PASSWORD '" + password + "'")
	Equal(t, "the fix", a.WantWrongSetup("wal_level is replica"), "ALTER SYSTEM SET wal_level = logical;")

	server.ShutDown()
	Must(t, server.Restart("wal_level=logical", "max_replication_slots=21"))
	f.Run("SELECT pg_create_physical_replication_slot('s' || n) FROM generate_series(1, 21) n")
	f.Run(a.WantWrongSetup("publication"))
	f.Run(a.WantWrongSetup("REPLICATION right"))
	Equal(t, "the fix", a.WantWrongSetup("is used up"), "ALTER SYSTEM SET max_replication_slots = 31;")
	f.Run("SELECT pg_drop_replication_slot('s1')")
	a.Synced() // The follower needs no privilege on any table.

	Equal(t, "mentions of the password", a.Log.Count(password), 0)
}

func TestNamesStayText(t *testing.T) {
	f := onSharedServer(t)
	f.Run(`CREATE SCHEMA "Odd.schema"`, `CREATE TABLE "Odd.schema"."x""; DROP TABLE users; --'\ $corral$ %s" ("a b" int)`)
	const table = `"Odd.schema".x"; DROP TABLE users; --'\ $corral$ %s`
	f.Run(`ALTER TABLE "Odd.schema"."x""; DROP TABLE users; --'\ $corral$ %s" ADD PRIMARY KEY ("a b")`)
	f.Run(postgres.SetupSQL(Name, table), postgres.SetupSQL(Name, table, "users"), postgres.SetupSQL(Name))
	a := f.Launch()
	c := NewCache(a, "odd", cache.Options[int, string]{})
	Fill(a.Follow(follow.Keys(c, table, "a b")).Synced(), c, 1, 2)
	f.Run(`INSERT INTO "Odd.schema"."x""; DROP TABLE users; --'\ $corral$ %s" VALUES (1)`)
	WantLeft(a.Synced(), c, "[2]", 1, 2)
	a.Want(1, "Ada")
}

func TestDefaultReplicaIdentity(t *testing.T) {
	f := onSharedServer(t)
	f.Run("ALTER TABLE users REPLICA IDENTITY DEFAULT", "ALTER TABLE items REPLICA IDENTITY DEFAULT", "INSERT INTO items VALUES (1, 1)")
	a := f.Launch()
	lists, rule := Lists(a)
	a.Follow(rule).Synced().SetSentinel()
	a.Want(1, "Ada")
	a.Want(2, "Bob")
	Fill(a, lists, 1)
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1", "UPDATE users SET id = 3 WHERE id = 2", "UPDATE items SET owner_id = 2")
	a.Synced().Want(1, "Ada 2")
	a.Want(2, Absent)
	a.WantCleared(false)
	WantLeft(a, lists, "[]", 1) // The old owner is unknown, so the cache is cleared.
	a.AwaitErr("ALTER TABLE public.items REPLICA IDENTITY FULL")
}

func TestPartitions(t *testing.T) {
	t.Parallel()
	for _, viaRoot := range []string{"false", "true"} {
		t.Run("via the root: "+viaRoot, func(t *testing.T) {
			f := onSharedServer(t)
			f.Run(`CREATE TABLE parts (id int PRIMARY KEY, owner int) PARTITION BY RANGE (id);
				CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10);
				CREATE TABLE high PARTITION OF parts FOR VALUES FROM (10) TO (20);
				INSERT INTO parts VALUES (1, 1), (11, 3);
				ALTER PUBLICATION shop SET (publish_via_partition_root = `+viaRoot+")",
				postgres.SetupSQL(Name, "parts"), wholeRows("low", "high"))
			a := f.Launch()
			c := NewCache(a, "owners", cache.Options[int, string]{})
			a.Follow(follow.Keys(c, "parts", "owner")).Synced()
			for _, step := range []struct{ change, left string }{
				{"UPDATE parts SET owner = 2 WHERE id = 1", "[3]"},
				{"UPDATE parts SET id = 12 WHERE id = 1", "[1 3]"},
				{"TRUNCATE low", "[]"},
				{"ALTER TABLE parts DETACH PARTITION high", "[]"},
			} {
				Fill(a, c, 1, 2, 3)
				f.Run(step.change)
				WantLeft(a.Synced(), c, step.left, 1, 2, 3)
			}
			f.Run("ALTER TABLE parts REPLICA IDENTITY FULL", "CREATE TABLE later PARTITION OF parts FOR VALUES FROM (20) TO (30)")
			fix := a.WantWrongSetup("replica identity")
			wantText(t, fix, "ALTER TABLE public.later REPLICA IDENTITY FULL;")
			f.Run(fix)
			a.Synced()
		})
	}
}

func TestRewriteClears(t *testing.T) {
	f := onSharedServer(t)
	a := f.Start()
	a.Want(1, "Ada")
	f.Run("ALTER TABLE users ALTER name TYPE varchar(100) USING upper(name)")
	a.Synced().Want(1, "ADA")

	b := f.Start()
	Must(t, a.Close()) // The next rewrite falls between two leaders.
	f.Run("ALTER TABLE users ALTER name TYPE varchar(100) USING lower(name)")
	b.Synced().Want(1, "ada")
}

func TestValuesOfManyTypes(t *testing.T) {
	type key struct {
		ID     [16]byte
		Raw    [16]byte
		code   string
		Active bool
		Small  uint8
		Day    string
	}
	f := onSharedServer(t)
	large := strings.Repeat("x", 9000)
	f.Run(`CREATE DOMAIN tiny AS smallint;
		CREATE TABLE typed (id uuid, raw bytea, code char(5), active bool, small tiny, day date, at timestamptz, large text, n int,
			twice int GENERATED ALWAYS AS (2 * n) STORED);
		ALTER TABLE typed ALTER large SET STORAGE EXTERNAL;
		INSERT INTO typed VALUES ('01000000-0000-0000-0000-0000000000ff', '\x02000000000000000000000000000000', 'ab', true, 7, '2024-03-01',
			'2024-03-01 12:00+02', '`+large+`', 1)`, wholeRows("typed"), postgres.SetupSQL(Name, "typed"))
	a := f.Launch()
	c := NewCache(a, "typed", cache.Options[key, string]{KeyFunc: func(k key) string { return fmt.Sprint(k) }})
	texts := NewCache(a, "texts", cache.Options[string, string]{})
	seen := make(chan string, 10)
	observe := func(r follow.Row) ([]string, error) {
		seen <- fmt.Sprint(r.Text("at"), " ", r.Text("large") == large)
		return nil, nil
	}
	a.Follow(follow.Keys(c, "typed", "id", "raw", "code", "active", "small", "day"), follow.KeysFunc(texts, "typed", observe)).Synced()

	k := key{[16]byte{0: 1, 15: 0xff}, [16]byte{2}, "ab", true, 7, "2024-03-01"}
	padded, other := k, k
	padded.code = "ab   "
	other.Active = false
	Fill(a, c, k, padded, other)
	f.Run("UPDATE typed SET n = 2")
	WantLeft(a.Synced(), c, fmt.Sprint([]key{other}), k, padded, other)
	for range 2 { // Both rows have the large value, although the stream sends it only with the old.
		Equal(t, "a row", Receive(t, seen), "2024-03-01 10:00:00+00 true")
	}

	f.Run("UPDATE typed SET small = 300")
	WantLeft(a.Synced(), c, "[]", other)
	a.AwaitErr(`column "small" does not fit uint8`)

	b := f.Launch()
	b.Follow(follow.Keys(b.Users, "typed", "twice")).WantWrongSetup("is generated")
}

func TestTablesWithGeneratedColumnsStayWritable(t *testing.T) {
	f := onSharedServer(t)
	if f.Count("SELECT current_setting('server_version_num')::int") < 180000 {
		t.Skip("before PostgreSQL 18 nothing can go wrong")
	}
	a := f.Start()
	f.Run("ALTER PUBLICATION shop SET (publish_generated_columns = none)")
	f.Run("ALTER TABLE users ADD twice bigint GENERATED ALWAYS AS (2 * id) STORED")
	f.Run(a.WantWrongSetup("generated column that is not published"), "UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced().Want(1, "Ada 2")

	f.Run("ALTER TABLE users ADD thrice bigint GENERATED ALWAYS AS (3 * id) VIRTUAL")
	f.Run(a.WantWrongSetup("virtual column"), postgres.SetupSQL(Name, "users"))
	a.Synced().Want(1, "Ada 2")
	f.Run("UPDATE users SET name = 'Ada 3' WHERE id = 1")
	a.Synced().Want(1, "Ada 3")

	f.Run("CREATE TABLE keyless (a int, b int GENERATED ALWAYS AS (a) VIRTUAL)")
	_, err := f.Exec(postgres.SetupSQL(Name, "keyless"))
	Equal(t, "SetupSQL refuses a table that it would make unwritable", err != nil, true)
}
