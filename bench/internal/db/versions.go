package db

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/corral/corral/follow/outbox"
	followpg "github.com/corral/corral/follow/postgres"
)

// In each statement, %[1]s is the Name.
const (
	createVersionsSQL = `CREATE SCHEMA %[1]s;
		CREATE TABLE %[1]s.versions (id int PRIMARY KEY, version bigint NOT NULL);
		INSERT INTO %[1]s.versions SELECT generate_series(0, %[2]d - 1), 0;
		ANALYZE %[1]s.versions`
	dropVersionsSQL = `DROP PUBLICATION IF EXISTS %[1]s; DROP SCHEMA IF EXISTS %[1]s CASCADE`
)

// A VersionsAddress tells an instance where a Versions table is. It is sent as JSON, and may hold a
// password.
type VersionsAddress struct {
	DSN  string
	Name string // The schema, the publication and the follower all have this name.
}

// Table returns the table's name, as a follow.Rule takes it.
func (a VersionsAddress) Table() string { return a.Name + ".versions" }

// Versions is a table for a follower to follow: a version for each id, in a PostgreSQL schema of
// its own.
type Versions struct {
	VersionsAddress
	pool *pgxpool.Pool
}

// CreateVersions makes a table whose ids and versions start at 0. Drop removes it.
func CreateVersions(ctx context.Context, dsn string, rows, conns int) (*Versions, error) {
	v, err := ConnectVersions(ctx, VersionsAddress{dsn, newName()}, conns)
	if err != nil {
		return nil, err
	}
	if _, err := v.pool.Exec(ctx, fmt.Sprintf(createVersionsSQL, v.Name, rows)); err != nil {
		_ = v.Drop()
		return nil, fmt.Errorf("creating schema %s: %w", v.Name, err)
	}
	return v, nil
}

// ConnectVersions connects an instance, for the rest of its life.
func ConnectVersions(ctx context.Context, addr VersionsAddress, conns int) (*Versions, error) {
	pool, err := newPool(ctx, addr.DSN, addr.Name, conns)
	return &Versions{addr, pool}, err
}

// Publish sets the table up for logical replication.
func (v *Versions) Publish(ctx context.Context) error {
	_, err := v.pool.Exec(ctx, followpg.SetupSQL(v.Name, v.Table()))
	return err
}

// AddOutbox sets up an outbox in the table's schema, and the triggers that fill it.
func (v *Versions) AddOutbox(ctx context.Context) error {
	db := v.SQL()
	defer db.Close()
	setup, err := outbox.SetupSQL(ctx, db, v.Name, outbox.Table{Name: v.Table(), Columns: []string{"id"}})
	if err == nil {
		_, err = v.pool.Exec(ctx, setup)
	}
	return err
}

// SQL returns a database/sql handle that uses v's connections.
func (v *Versions) SQL() *sql.DB { return stdlib.OpenDBFromPool(v.pool) }

// Description names the server, with the settings that decide how fast it commits.
func (v *Versions) Description(ctx context.Context) (text string, err error) {
	err = v.pool.QueryRow(ctx, `SELECT format('PostgreSQL %s, fsync %s, synchronous_commit %s',
		split_part(current_setting('server_version'), ' ', 1), current_setting('fsync'),
		 current_setting('synchronous_commit'))`).Scan(&text)
	return text, err
}

// Read returns the versions of ids.
func (v *Versions) Read(ctx context.Context, ids []int) (map[int]int64, error) {
	return readVersions(ctx, v.pool, ids)
}

// A querier is a pool or one connection.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
}

func readVersions(ctx context.Context, q querier, ids []int) (map[int]int64, error) {
	rows, _ := q.Query(ctx, "SELECT id, version FROM versions WHERE id = ANY($1)", ids) // ForEachRow returns Query's error.
	versions := make(map[int]int64, len(ids))
	var id int
	var version int64
	_, err := pgx.ForEachRow(rows, []any{&id, &version}, func() error {
		versions[id] = version
		return nil
	})
	return versions, err
}

// Raise commits the next version of each of ids, in one transaction and one round trip, and
// returns those versions. ids must ascend, or two calls could deadlock.
func (v *Versions) Raise(ctx context.Context, ids ...int) ([]int64, error) {
	return raiseVersions(ctx, v.pool, ids)
}

func raiseVersions(ctx context.Context, q querier, ids []int) ([]int64, error) {
	var batch pgx.Batch
	versions := make([]int64, len(ids))
	for i, id := range ids {
		batch.Queue("UPDATE versions SET version = version + 1 WHERE id = $1 RETURNING version", id).
			QueryRow(func(r pgx.Row) error { return r.Scan(&versions[i]) })
	}
	return versions, q.SendBatch(ctx, &batch).Close()
}

// Close closes v's connections, and leaves the table in place.
func (v *Versions) Close() { v.pool.Close() }

// Drop removes the schema and the publication, and closes v. A follower's temporary slot ends with
// the follower.
func (v *Versions) Drop() error {
	defer v.Close()
	ctx, cancel := context.WithTimeout(context.Background(), dropTimeout)
	defer cancel()
	if _, err := v.pool.Exec(ctx, fmt.Sprintf(dropVersionsSQL, v.Name)); err != nil {
		return fmt.Errorf("dropping schema %s: %w", v.Name, err)
	}
	return nil
}
