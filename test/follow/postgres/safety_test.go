package postgres_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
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
	columnList   = "CREATE PUBLICATION other FOR TABLE t (id);"
	full         = "ALTER TABLE t REPLICA IDENTITY FULL;"
	writes       = "INSERT INTO t (id, v) VALUES (1, 1); UPDATE t SET v = 2; DELETE FROM t;"
)

// followT returns an instance that also follows table t, and the cache whose keys are values of
// column.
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

// A migration breaks the writes of a table with whole old rows, and the SQL in the follower's error
// fixes them.
func TestUnwritableTableIsReported(t *testing.T) {
	t.Parallel()
	for cause, c := range map[string]struct {
		before, migration string
		minVersion        int
	}{
		"publication other has a list of columns":    {keyedTable, columnList, 15},
		"publication other leaves out its generated": {keyedTable + storedColumn, "CREATE PUBLICATION other FOR ALL TABLES", 18},
		"has a virtual column":                       {keyedTable, virtual, 18},
		"take it out of the publication":             {keylessTable, virtual, 18},
		"has no replica identity":                    {keyedTable, "ALTER TABLE t REPLICA IDENTITY NOTHING", 14},
	} {
		t.Run(cause, func(t *testing.T) {
			f := onSharedServer(t)
			needVersion(f, c.minVersion)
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

func TestNoFixBreaksWrites(t *testing.T) {
	f := onSharedServer(t)
	f.Run(keyedTable, "ALTER PUBLICATION shop ADD TABLE t")
	a, _ := followT(f, "v")
	wantText(t, a.WantWrongSetup("leaves out column"), "REPLICA IDENTITY FULL")
	if version(f) >= 18 {
		wantText(t, a.TrySync(), "virtual generated column")
	}
	if version(f) >= 15 {
		f.Run(columnList)
		Equal(t, "the fix beside a list of columns", a.WantWrongSetup("cannot log whole old rows"), "")
	}
	f.Run("ALTER PUBLICATION shop SET (publish = 'insert')", "CREATE TABLE log (line text)", "ALTER PUBLICATION shop ADD TABLE log")
	Equal(t, "the fix beside a table with no key", a.WantWrongSetup("updates of table log fail"), "")
}

func TestFixGivesWayToAReader(t *testing.T) {
	f := onSharedServer(t)
	f.Run(keyedTable, "ALTER PUBLICATION shop ADD TABLE t")
	a, _ := followT(f, "v")
	fix := a.WantWrongSetup("leaves out column")
	reader := f.Open("SELECT FROM t")
	wantText(t, Receive(t, start(f, fix)), "lock timeout")
	Must(t, reader.Commit())
	f.Run(fix)
	a.Synced()
}

func start(f *Fleet, statement string) <-chan error {
	return Go(func() error {
		_, err := f.Exec(statement)
		return err
	})
}

func TestSetUpsAtOnce(t *testing.T) {
	t.Parallel()
	for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead} {
		t.Run(level.String(), func(t *testing.T) {
			t.Parallel()
			db, _ := newDatabase(t, sharedServer(t), postgres.Source)
			f := NewFleet(t, db)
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
