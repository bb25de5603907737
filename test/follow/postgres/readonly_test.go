package postgres_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

// The two servers have a database of one name, as after an upgrade by logical replication.
func TestSwitchOverLeavesTheOldPrimaryReadOnly(t *testing.T) {
	t.Parallel()
	open := func() *Fleet {
		server := pgtest.Server(t)
		f := NewFleet(t, Database{DB: connect(t, server.URL), Addr: server.Addr})
		f.Run(Schema...)
		f.Run(`CREATE ROLE app LOGIN REPLICATION PASSWORD 'app'; GRANT ALL ON users TO app;
			CREATE ROLE reader LOGIN REPLICATION PASSWORD 'reader'; ALTER ROLE reader SET default_transaction_read_only = on;
			GRANT SELECT ON pg_file_settings TO reader; GRANT EXECUTE ON FUNCTION pg_show_all_file_settings TO reader`)
		publish(t, f.Database)
		return f
	}
	old, next := open(), open()
	admin, err := old.Conn(t.Context())
	Must(t, err)
	defer admin.Close()
	run := func(t *testing.T, statement string) {
		for _, step := range []string{"SET default_transaction_read_only = off", statement, "SELECT pg_reload_conf()"} {
			_, err := admin.ExecContext(t.Context(), step)
			Must(t, err)
		}
	}

	for _, c := range []struct{ scope, follower string }{
		{"SYSTEM", "app"},
		{"DATABASE postgres", "app"},
		{"ROLE app", "app"},
		{"ROLE ALL", "reader"},
		{"ROLE app IN DATABASE postgres", "reader"},
		{"SYSTEM", "reader"},
	} {
		t.Run(c.scope+" as "+c.follower, func(t *testing.T) {
			f := NewFleet(t, next.Database) // The loaders read the new primary.
			f.MaxLag = ShortLag
			f.Source = func(string) follow.Source {
				return postgres.Source(fmt.Sprintf("postgres://%s:%[1]s@%s,%s/postgres?sslmode=disable", c.follower, old.Addr, next.Addr))
			}
			a := f.Launch().FollowWith(follow.Options{MaxLag: -1}).Synced()
			Equal(t, "slots on the new primary", slots(next), 0)
			a.Read(1)

			run(t, "ALTER "+c.scope+" SET default_transaction_read_only = on")
			Eventually(t, "new connections have the setting", func() bool {
				return c.scope != "SYSTEM" || text(old, "SHOW default_transaction_read_only") == "on"
			})
			next.Run("UPDATE users SET name = '" + t.Name() + "' WHERE id = 1")
			a.Synced().Want(1, t.Name())

			Must(t, a.Close())
			run(t, "ALTER "+c.scope+" RESET default_transaction_read_only")
			Eventually(t, "all is as it was", func() bool {
				return slots(old)+slots(next) == 0 && text(old, "SHOW default_transaction_read_only") == "off"
			})
		})
	}
}

func TestReadOnlyDatabaseIsNotFollowed(t *testing.T) {
	f, dsn := withDSN(t)
	alter := "ALTER DATABASE " + text(f, "SELECT current_database()")
	f.Run(alter + " SET default_transaction_read_only = true")
	a := f.Launch().Follow()
	a.AwaitErr("the database is read-only")

	// A database that is read-only by default, for all but the application, is still in use.
	admin := connect(t, dsn+"&default_transaction_read_only=off")
	role := strings.Fields(alter)[2]
	_, err := admin.Exec("CREATE ROLE " + role + " LOGIN; GRANT UPDATE ON users TO " + role +
		"; ALTER ROLE " + role + " SET default_transaction_read_only = off")
	Must(t, err)
	a.Synced()
}

func TestRoleThatIsReadOnlyByDesign(t *testing.T) {
	f, dsn := withDSN(t)
	role := newRole(f)
	f.Run("GRANT ALL ON users TO "+role, "ALTER ROLE "+role+" SET default_transaction_read_only = on")
	followAs(f, dsn, role, "&options=-c%20default_transaction_read_only%3Don")
	a := f.Start()
	a.Want(1, "Ada")
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced().Want(1, "Ada 2")
}
