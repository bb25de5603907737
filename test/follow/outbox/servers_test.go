package outbox

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/corral/corral/internal/testenv/mysqltest"
	"github.com/corral/corral/internal/testenv/pgproc"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

// A server is a running PostgreSQL, MariaDB or MySQL.
type server struct {
	addr        string
	crash, stop func()
	restart     func() error
	driver      string
	// dsn returns a connection string. user is "" for the superuser, or a user whose password is
	// its name.
	dsn func(addr, database, user string) string
}

// A kind is a database product that the tests run on.
type kind struct {
	name  string
	start func(t *testing.T, settings ...string) *server

	mu     sync.Mutex
	shared *server
}

var (
	onPostgres = &kind{name: "PostgreSQL", start: startPostgres}
	onMySQL    = &kind{name: "MySQL", start: startMySQL}
	kinds      = []*kind{onPostgres, onMySQL}
)

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(&mysql.NopLogger{})
	Main(m)
	for _, k := range kinds {
		if k.shared != nil {
			k.shared.stop()
		}
	}
}

// server returns the kind's shared server, or if own is true a new one that ends with the test.
func (k *kind) server(t *testing.T, own bool, settings ...string) *server {
	if own {
		s := k.start(t, settings...)
		t.Cleanup(s.stop)
		return s
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.shared == nil {
		k.shared = k.start(t)
	}
	return k.shared
}

func startPostgres(t *testing.T, settings ...string) *server {
	pg, err := pgproc.Start(append([]string{"wal_level=replica"}, settings...)...)
	pgtest.Must(t, err)
	return &server{
		addr: pg.Addr, crash: pg.Crash, stop: pg.Stop, restart: func() error { return pg.Restart() },
		driver: "pgx",
		dsn: func(addr, database, user string) string {
			var info *url.Userinfo
			if user != "" {
				info = url.UserPassword(user, user)
			}
			return followtest.ChangeURL(t, pg.URL, addr, database, info)
		},
	}
}

func startMySQL(t *testing.T, settings ...string) *server {
	my := mysqltest.Start(t, append([]string{"--skip-log-bin"}, settings...)...)
	return &server{
		addr: my.Addr, crash: my.Crash, stop: my.Stop, restart: func() error { return my.Restart() },
		driver: "mysql",
		dsn: func(addr, database, user string) string {
			if user == "" {
				return my.DSN(addr, database)
			}
			return fmt.Sprintf("%s:%[1]s@tcp(%s)/%s?multiStatements=true", user, cmp.Or(addr, my.Addr), database)
		},
	}
}

func (s *server) connect(t *testing.T, addr, database, user string) *sql.DB {
	db, err := sql.Open(s.driver, s.dsn(addr, database, user))
	Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func uniqueName() string { return "n" + strings.ToLower(rand.Text()[:8]) }
