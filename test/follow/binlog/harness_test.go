package binlog_test

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/binlog"
	"github.com/corral/corral/internal/testenv/mysqlproc"
	"github.com/corral/corral/internal/testenv/mysqltest"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

// followerPassword is the password of every follower's account.
const followerPassword = "s3cret-of-the-follower"

var shared struct {
	sync.Mutex
	server *mysqlproc.Server
}

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(&mysql.NopLogger{})
	Main(m)
	if shared.server != nil {
		shared.server.Stop()
	}
}

// sharedServer returns the server of the tests that keep to a database of their own. A test must
// not use it to change a global setting, or to log a write as text, which clears every cache.
func sharedServer(t *testing.T) *mysqlproc.Server {
	shared.Lock()
	defer shared.Unlock()
	if shared.server == nil {
		shared.server = mysqltest.Start(t, mysqlproc.BinaryLog()...)
	}
	return shared.server
}

// ownServer returns a server that can be followed, and that ends with the test.
func ownServer(t *testing.T, settings ...string) *mysqlproc.Server {
	return mysqltest.Server(t, append(mysqlproc.BinaryLog(), settings...)...)
}

// either returns its first argument on MariaDB, and its second on MySQL.
func either[T any](onMariaDB, onMySQL T) T {
	if mysqlproc.IsMariaDB() {
		return onMariaDB
	}
	return onMySQL
}

func connect(t *testing.T, dsn string) *sql.DB {
	db, err := sql.Open("mysql", dsn)
	Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// A fleet is a followtest.Fleet over a new database, which has the tables of followtest.Schema.
type fleet struct {
	*followtest.Fleet
	server *mysqlproc.Server
	name   string // name is the name of both the database and the follower's account.
}

// newFleet makes a database, and an account that has only the privileges that the docs ask for.
func newFleet(t *testing.T, server *mysqlproc.Server) *fleet {
	f := &fleet{server: server, name: "n" + strings.ToLower(rand.Text()[:8])}
	f.Fleet = followtest.NewFleet(t, f.createDatabase(t))
	return f
}

func (f *fleet) createDatabase(t *testing.T) followtest.Database {
	admin := connect(t, f.server.DSN("", ""))
	_, err := admin.Exec(fmt.Sprintf(`CREATE DATABASE %[1]s CHARACTER SET utf8mb4;
		CREATE USER %[1]s IDENTIFIED BY '%[2]s';
		GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO %[1]s;
		GRANT SELECT ON %[1]s.* TO %[1]s;
		USE %[1]s; %[3]s`, f.name, followerPassword, strings.Join(followtest.Schema, ";")))
	Must(t, err)
	Must(t, admin.Close())

	return followtest.Database{
		DB:     connect(t, f.server.DSN("", f.name)),
		Addr:   f.server.Addr,
		Source: func(addr string) follow.Source { return binlog.Source(f.dsn(addr)) },
		SetUp:  func(...string) error { return nil }, // The binary log needs no set-up.
		Restart: func(meanwhile func()) {
			f.server.Crash()
			meanwhile()
			Must(t, f.server.Restart())
		},
		AwaitForgotten: func() {}, // The server keeps its log, whatever a follower has read.
		Replays:        true,
	}
}

// dsn returns the follower's DSN for a server at addr.
func (f *fleet) dsn(addr string) string {
	return fmt.Sprintf("%s:%s@tcp(%s)/%[1]s", f.name, followerPassword, addr)
}

func TestPromises(t *testing.T) {
	t.Parallel()
	followtest.Promises(t, func(t *testing.T, needsOwnServer bool) followtest.Database {
		if needsOwnServer {
			return newFleet(t, ownServer(t)).Database
		}
		return newFleet(t, sharedServer(t)).Database
	})
}
