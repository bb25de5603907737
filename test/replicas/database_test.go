package replicas

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgproc"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

const (
	oldPassword = "old"
	newPassword = "new"
)

// A database is a primary and its standby, with a table of accounts. Tests can share it, since each
// changes only an account of its own.
type database struct {
	primary, standby         *pgproc.Server
	primaryPool, standbyPool *pgxpool.Pool
	lastAccount              atomic.Int64
	replay                   sync.Mutex // replay is held by the test that has paused the standby.
}

func startDatabase(t *testing.T, standbySettings ...string) *database {
	db := &database{primary: pgtest.Server(t)}
	db.primaryPool = connect(t, db.primary)
	const schema = `
		CREATE TABLE accounts (id bigint PRIMARY KEY, password text NOT NULL);
		INSERT INTO accounts SELECT id, '` + oldPassword + `' FROM generate_series(1, 100) id`
	_, err := db.primaryPool.Exec(t.Context(), schema)
	Must(t, err)

	db.standby, err = db.primary.Standby(standbySettings...)
	Must(t, err)
	t.Cleanup(db.standby.Stop)
	db.standbyPool = connect(t, db.standby)
	return db
}

func connect(t *testing.T, server *pgproc.Server) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), server.URL)
	Must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// publish sets the accounts up for the followers with that name.
func (db *database) publish(t *testing.T, name string) {
	_, err := db.primaryPool.Exec(t.Context(), postgres.SetupSQL(name, "accounts"))
	Must(t, err)
}

func (db *database) changePassword(t *testing.T, account int64) {
	_, err := db.primaryPool.Exec(t.Context(), "UPDATE accounts SET password = $2 WHERE id = $1", account, newPassword)
	Must(t, err)
}

// whileBehind calls fn while the standby applies no changes, and returns once it has caught up.
func (db *database) whileBehind(t *testing.T, fn func()) {
	db.replay.Lock()
	defer db.replay.Unlock()
	Must(t, db.standby.PauseReplay(t.Context()))
	defer func() {
		Must(t, db.standby.ResumeReplay(t.Context()))
		Must(t, db.standby.CatchUp(t.Context(), db.primary))
	}()
	fn()
}

func selectPassword(ctx context.Context, pool *pgxpool.Pool, account int64) (password string, err error) {
	err = pool.QueryRow(ctx, "SELECT password FROM accounts WHERE id = $1", account).Scan(&password)
	return password, err
}
