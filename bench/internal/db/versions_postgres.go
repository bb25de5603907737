package db

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

// In each statement, %[1]s is the schema.
const (
	createVersionsSQL = `CREATE SCHEMA %[1]s;
		CREATE TABLE %[1]s.versions (id int PRIMARY KEY, version bigint NOT NULL);
		INSERT INTO %[1]s.versions SELECT generate_series(0, %[2]d - 1), 0;
		ANALYZE %[1]s.versions`
	dropVersionsSQL = `DROP PUBLICATION IF EXISTS %[1]s; DROP SCHEMA IF EXISTS %[1]s CASCADE`
)

// postgresVersions is PostgreSQL's versionsPool.
type postgresVersions struct {
	schema string
	pool   *pgxpool.Pool
	db     *sql.DB
}

func connectPostgresVersions(ctx context.Context, addr VersionsAddress, conns int) (versionsPool, error) {
	pool, err := newPool(ctx, addr.DSN, addr.Name, conns)
	if err != nil {
		return nil, err
	}
	return postgresVersions{addr.Name, pool, stdlib.OpenDBFromPool(pool)}, nil
}

func (v postgresVersions) create(ctx context.Context, rows int) error {
	_, err := v.pool.Exec(ctx, fmt.Sprintf(createVersionsSQL, v.schema, rows))
	return err
}

func (v postgresVersions) drop(ctx context.Context) error {
	_, err := v.pool.Exec(ctx, fmt.Sprintf(dropVersionsSQL, v.schema))
	return err
}

func (v postgresVersions) SQL() *sql.DB { return v.db }

func (v postgresVersions) Close() {
	_ = v.db.Close()
	v.pool.Close()
}

func (v postgresVersions) Description(ctx context.Context) (text string, err error) {
	err = v.pool.QueryRow(ctx, `SELECT format('PostgreSQL %s, fsync %s, synchronous_commit %s',
		split_part(current_setting('server_version'), ' ', 1), current_setting('fsync'),
		 current_setting('synchronous_commit'))`).Scan(&text)
	return text, err
}

func (v postgresVersions) Read(ctx context.Context, ids []int) (map[int]int64, error) {
	return readVersions(ctx, v.pool, ids)
}

func (v postgresVersions) Raise(ctx context.Context, ids ...int) ([]int64, error) {
	return raiseVersions(ctx, v.pool, ids)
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

func raiseVersions(ctx context.Context, q querier, ids []int) ([]int64, error) {
	var batch pgx.Batch
	versions := make([]int64, len(ids))
	for i, id := range ids {
		batch.Queue("UPDATE versions SET version = version + 1 WHERE id = $1 RETURNING version", id).
			QueryRow(func(r pgx.Row) error { return r.Scan(&versions[i]) })
	}
	return versions, q.SendBatch(ctx, &batch).Close()
}
