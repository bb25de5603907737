package following

import (
	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/internal/testenv/mysqlproc"
	"github.com/corral/corral/internal/testenv/pgproc"
)

// A mode is how a commit reaches the caches: by an explicit Delete, or through a db.Feed.
type mode string

const (
	byDelete      mode = "explicit Delete"
	byReplication      = mode(db.Replication)
	byOutbox           = mode(db.Outbox)
	byBinaryLog        = mode(db.BinaryLog)
)

// A database is a kind of server that the command measures.
type database struct {
	engine db.Engine
	flag   string // flag is the name of the flag for a DSN, and of the database in -only.
	usage  string

	// The targets are for the mode called preferred. It is measured first, so that a server that is
	// not set up for it fails the run at once.
	preferred mode
	others    []mode

	// start starts a throwaway server. Its error wraps notInstalled if there is none to start.
	start        func() (dsn string, stop func(), _ error)
	notInstalled error
}

var databases = []database{
	{
		engine: db.PostgreSQL, flag: "postgres",
		usage:     "`DSN` of a PostgreSQL with wal_level=logical (default: start one)",
		preferred: byReplication, others: []mode{byDelete, byOutbox},
		start: startPostgres, notInstalled: pgproc.ErrNoServer,
	},
	{
		engine: db.MySQL, flag: "mysql",
		usage:     "`DSN` of a MySQL or MariaDB with a binary log, as user:password@tcp(host:port)/ (default: start one)",
		preferred: byBinaryLog, others: []mode{byDelete},
		start: startMySQL, notInstalled: mysqlproc.ErrNoServer,
	},
}

func startPostgres() (dsn string, stop func(), _ error) {
	server, err := pgproc.Start()
	if err != nil {
		return "", nil, err
	}
	return server.URL, server.Stop, nil
}

// startMySQL starts a server whose commits wait for no disk, so that it commits as fast as it can.
func startMySQL() (dsn string, stop func(), _ error) {
	server, err := mysqlproc.Start(append(mysqlproc.BinaryLog(), "--sync-binlog=0")...)
	if err != nil {
		return "", nil, err
	}
	return server.DSN("", ""), server.Stop, nil
}
