// Package db is the database behind the benchmarks' caches: a simulated one, or PostgreSQL. Both
// keep their own log of queries, so no count relies on what a cache reports. Start reading at
// db.go. The table that the follow and faults commands use is in versions.go, and can also be
// in MySQL.
package db

import (
	"context"
	"time"

	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/loader"
)

// Config describes a database.
type Config struct {
	DSN       string        // DSN names a PostgreSQL. If it is empty, the database is simulated.
	Rows      int           // Row IDs start at 0.
	RowSize   int           // RowSize is the size for row.New.
	Latency   time.Duration // Each query takes this long once it has a connection.
	Pool      int           // Pool is the number of connections for all instances together.
	Instances int
}

// A Query is one line of the database's query log.
type Query struct {
	At   time.Duration // At is when the query began, counted from the last Drain.
	Rows int
}

// A Database is the server's side, which the parent process holds.
type Database interface {
	// Address tells an instance how to connect.
	Address() Address
	// Drain returns the queries that ran since it was last called, in order.
	Drain(ctx context.Context) ([]Query, error)
	// Begun returns how many queries have begun since Open, including those that were cancelled.
	Begun(ctx context.Context) (int, error)
	// Description names the product, its pool and its latency.
	Description() string
	// Close removes all that Open made.
	Close() error
}

// An Address tells an instance how to reach the database. It is sent as JSON, and may hold a
// password.
type Address struct {
	Config
	Simulated string // Simulated is the simulated database's host and port.
	Table     string
}

// A Conn is an instance's connection to the database. It is safe for concurrent use.
type Conn interface {
	// Rows runs one query. At ctx's deadline, the query stops waiting for a connection, or is
	// cancelled in the database.
	Rows(ctx context.Context, ids []int64) (map[int64]row.Row, error)
}

// Loader returns a loader that queries conn for one row.
func Loader(conn Conn) loader.Func[int64, row.Row] {
	return func(ctx context.Context, id int64) (row.Row, error) {
		rows, err := conn.Rows(ctx, []int64{id})
		return rows[id], err
	}
}

// Open makes the database that cfg describes.
func Open(ctx context.Context, cfg Config) (Database, error) {
	if cfg.DSN == "" {
		return openSimulated(cfg)
	}
	return openPostgres(ctx, cfg)
}

// Connect connects an instance, for the rest of its life.
func Connect(ctx context.Context, addr Address) (Conn, error) {
	if addr.DSN == "" {
		return connectSimulated(addr)
	}
	return connectPostgres(ctx, addr)
}
