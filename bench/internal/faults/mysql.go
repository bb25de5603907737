package faults

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/binary"
	"fmt"
	"net"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/mysqlproc"
)

// The follower has only the rights that its source asks for. The service is no administrator
// either, because read_only would not stop one from writing.
const accountsSQL = `CREATE USER service IDENTIFIED BY '%[1]s', follower IDENTIFIED BY '%[1]s';
	GRANT SELECT, UPDATE ON %[2]s.* TO service;
	GRANT SELECT ON %[2]s.* TO follower;
	GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO follower`

// A mysqlDialect has the statements in which MySQL and MariaDB differ.
type mysqlDialect struct {
	replicate     string // This takes the primary's host and port, a user and a password.
	position      string
	awaitPosition string
	logStatus     string
}

func dialect() mysqlDialect {
	if mysqlproc.IsMariaDB() {
		return mysqlDialect{
			replicate: `SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos; CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %s,
				MASTER_USER = '%s', MASTER_PASSWORD = '%s', MASTER_USE_GTID = slave_pos; START REPLICA`,
			position:      "SELECT @@gtid_binlog_pos",
			awaitPosition: "SELECT MASTER_GTID_WAIT('%s')",
			logStatus:     "SHOW MASTER STATUS",
		}
	}
	return mysqlDialect{
		replicate: `CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, SOURCE_USER = '%s',
			SOURCE_PASSWORD = '%s', SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1; START REPLICA`,
		position:      "SELECT @@gtid_executed",
		awaitPosition: "SELECT WAIT_FOR_EXECUTED_GTID_SET('%s')",
		logStatus:     "SHOW BINARY LOG STATUS",
	}
}

// mysqlServer is the databaseServer for MySQL and MariaDB.
type mysqlServer struct{ *mysqlproc.Server }

func startMySQL() (databaseServer, error) {
	server, err := mysqlproc.Start(mysqlproc.BinaryLog()...)
	return mysqlServer{server}, err
}

func (s mysqlServer) addr() string { return s.Addr }

func (s mysqlServer) restart() error { return s.Restart() }

func (s mysqlServer) createTable(ctx context.Context, _ db.Feed) (service, follower db.VersionsAddress, _ error) {
	table, err := db.CreateVersions(ctx, db.MySQL, s.DSN("", ""), allKeys, 1)
	if err != nil {
		return service, follower, err
	}
	defer table.Close()
	password := rand.Text()
	as := func(user string) db.VersionsAddress {
		dsn := fmt.Sprintf("%s:%s@tcp(%s)/", user, password, s.Addr)
		return db.VersionsAddress{Engine: db.MySQL, DSN: dsn, Name: table.Name}
	}
	return as("service"), as("follower"), s.exec(ctx, fmt.Sprintf(accountsSQL, password, table.Name))
}

// streamGreeting returns part of the server's greeting to the newest reader of the binary log: the
// server's version, and the number of that connection.
func (s mysqlServer) streamGreeting() (string, error) {
	const query = "SELECT @@version, MAX(id) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'"
	var version string
	var id uint32
	err := child.Await("a reader of the binary log", func(ctx context.Context) bool {
		return s.queryRow(ctx, query, &version, &id) == nil
	})
	return string(binary.LittleEndian.AppendUint32([]byte(version+"\x00"), id)), err
}

func (s mysqlServer) promoteStandby(ctx context.Context) (databaseServer, error) {
	clone, err := s.Clone()
	if err != nil {
		return nil, err
	}
	standby := mysqlServer{clone}
	if err := standby.takeOver(ctx, s); err != nil {
		standby.Stop()
		return nil, err
	}
	return standby, nil
}

// takeOver has s replicate from old, of which it is a clone, until old is read-only and s has all
// its commits.
func (s mysqlServer) takeOver(ctx context.Context, old mysqlServer) error {
	host, port, err := net.SplitHostPort(old.Addr)
	if err != nil {
		return err
	}
	if err := s.exec(ctx, fmt.Sprintf(dialect().replicate, host, port, mysqlproc.Admin, old.Password)); err != nil {
		return err
	}
	// The statement waits for the commits that are under way, and later ones fail.
	if err := old.exec(ctx, "SET GLOBAL read_only = ON"); err != nil {
		return err
	}
	var position string
	if err := old.queryRow(ctx, dialect().position, &position); err != nil {
		return err
	}
	return s.exec(ctx, fmt.Sprintf(dialect().awaitPosition, position)+"; STOP REPLICA; RESET REPLICA ALL")
}

// exec runs statements as the administrator, on a new connection.
func (s mysqlServer) exec(ctx context.Context, statements string) error {
	return s.connected(func(pool *sql.DB) error {
		_, err := pool.ExecContext(ctx, statements)
		return err
	})
}

// queryRow runs a query as the administrator, on a new connection, and scans the leading columns of
// its first row into dest. It ignores further columns, whose number in a SHOW statement varies.
func (s mysqlServer) queryRow(ctx context.Context, query string, dest ...any) error {
	return s.connected(func(pool *sql.DB) error {
		rows, err := pool.QueryContext(ctx, query)
		if err != nil {
			return err
		}
		defer rows.Close()
		columns, err := rows.Columns()
		if err != nil || !rows.Next() {
			return cmp.Or(err, rows.Err(), sql.ErrNoRows)
		}
		for len(dest) < len(columns) {
			dest = append(dest, new(any))
		}
		return rows.Scan(dest...)
	})
}

func (s mysqlServer) connected(use func(*sql.DB) error) error {
	pool, err := sql.Open("mysql", s.DSN("", ""))
	if err != nil {
		return err
	}
	defer pool.Close()
	return use(pool)
}
