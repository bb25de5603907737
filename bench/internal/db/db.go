// Package db is the database behind the caches: a simulated one, or PostgreSQL.
// Either keeps its own log of queries, so no count depends on a cache's word.
package db

import (
	"context"
	"time"

	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/loader"
)

// Config describes a database.
type Config struct {
	DSN       string        // of PostgreSQL; empty: a simulated database
	Rows      int           // their ids start at 0
	RowSize   int           // see row.New
	Latency   time.Duration // of each query, once it has a connection
	Pool      int           // connections, for all instances together
	Instances int
}

// A Query is an entry of the database's log.
type Query struct {
	At   time.Duration // when it began to run, counted from the last Drain
	Rows int
}

// A Database is the server's side, which the parent process holds.
type Database interface {
	// Address tells an instance how to connect.
	Address() Address
	// Drain returns the queries that ran since it was last called, in order.
	Drain(ctx context.Context) ([]Query, error)
	// Begun returns how many queries have begun since Open, those that were then cancelled
	// included.
	Begun(ctx context.Context) (int, error)
	// Description names the product, its pool and its latency.
	Description() string
	// Close removes all that Open made.
	Close() error
}

// An Address travels to an instance as JSON. It may hold a password.
type Address struct {
	Config
	Simulated string // host and port
	Table     string
}

// A Conn is an instance's side. It is safe for concurrent use.
type Conn interface {
	// Rows runs one query. At ctx's deadline it leaves the queue for a connection,
	// or is cancelled in the database.
	Rows(ctx context.Context, ids []int64) (map[int64]row.Row, error)
}

// Loader returns the loader that asks conn for one row.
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
