package db

import (
	"context"
	"database/sql"
	"fmt"
)

// An Engine is a kind of database server.
type Engine string

// These engines can hold a Versions table. MySQL includes MariaDB.
const (
	PostgreSQL Engine = "PostgreSQL"
	MySQL      Engine = "MySQL"
)

// A VersionsAddress tells an instance where a Versions table is. It is sent as JSON, and may hold a
// password.
type VersionsAddress struct {
	Engine Engine
	DSN    string
	Name   string // The schema, the publication and the follower all have this name.
}

// Table returns the table's name, as a follow.Rule takes it.
func (a VersionsAddress) Table() string { return a.Name + ".versions" }

// Queries reads and changes the rows of a Versions table.
type Queries interface {
	// Read returns the versions of ids.
	Read(ctx context.Context, ids []int) (map[int]int64, error)
	// Raise commits the next version of each of ids in one transaction, and returns those versions.
	// One id takes one round trip. ids must ascend, or two calls could deadlock.
	Raise(ctx context.Context, ids ...int) ([]int64, error)
}

// A versionsPool is one engine's pool of connections to a Versions table.
type versionsPool interface {
	Queries
	// SQL returns a database/sql handle that uses the pool's connections.
	SQL() *sql.DB
	// Description names the server, with the settings that decide how fast it commits.
	Description(ctx context.Context) (string, error)
	// Close closes the connections, and leaves the table in place.
	Close()

	create(ctx context.Context, rows int) error
	drop(ctx context.Context) error
}

// Versions is a table for a follower to follow: a version for each id, in a schema of its own.
type Versions struct {
	VersionsAddress
	versionsPool
}

// CreateVersions makes a table whose ids and versions start at 0. Drop removes it.
func CreateVersions(ctx context.Context, engine Engine, dsn string, rows, conns int) (*Versions, error) {
	v, err := ConnectVersions(ctx, VersionsAddress{engine, dsn, newName()}, conns)
	if err != nil {
		return nil, err
	}
	if err := v.create(ctx, rows); err != nil {
		_ = v.Drop()
		return nil, fmt.Errorf("creating schema %s: %w", v.Name, err)
	}
	return v, nil
}

// ConnectVersions connects an instance, for the rest of its life.
func ConnectVersions(ctx context.Context, addr VersionsAddress, conns int) (*Versions, error) {
	connect := connectPostgresVersions
	if addr.Engine == MySQL {
		connect = connectMySQLVersions
	}
	pool, err := connect(ctx, addr, conns)
	return &Versions{addr, pool}, err
}

// Drop removes the schema and any publication, and closes v. A follower's temporary slot ends with
// the follower.
func (v *Versions) Drop() error {
	defer v.Close()
	ctx, cancel := context.WithTimeout(context.Background(), dropTimeout)
	defer cancel()
	if err := v.drop(ctx); err != nil {
		return fmt.Errorf("dropping schema %s: %w", v.Name, err)
	}
	return nil
}
