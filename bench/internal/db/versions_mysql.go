package db

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
)

// rowsPerInsert keeps a statement well under the server's limit on a packet.
const rowsPerInsert = 10_000

// mysqlVersions is MySQL's versionsPool. Its schema is what MySQL also calls a database.
type mysqlVersions struct {
	addr VersionsAddress
	db   *sql.DB
}

func connectMySQLVersions(ctx context.Context, addr VersionsAddress, conns int) (versionsPool, error) {
	config, err := parseMySQLDSN(addr.DSN)
	if err != nil {
		return nil, err
	}
	db, err := openMySQL(config, conns)
	if err != nil {
		return nil, err
	}
	if err := dialMySQL(ctx, db, conns); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("cannot use MySQL: %w", err)
	}
	return mysqlVersions{addr, db}, nil
}

func (v mysqlVersions) create(ctx context.Context, rows int) error {
	statements := []string{
		"CREATE SCHEMA " + v.addr.Name,
		"CREATE TABLE " + v.addr.Table() + " (id int PRIMARY KEY, version bigint NOT NULL DEFAULT 0) ENGINE=InnoDB",
	}
	for first := 0; first < rows; first += rowsPerInsert {
		var values []string
		for id := first; id < min(rows, first+rowsPerInsert); id++ {
			values = append(values, fmt.Sprintf("(%d)", id))
		}
		statements = append(statements, "INSERT INTO "+v.addr.Table()+" (id) VALUES "+strings.Join(values, ","))
	}
	for _, statement := range statements {
		// The server would go on with a cancelled statement, and could create the schema after drop
		// has looked for it.
		_, err := v.db.ExecContext(context.WithoutCancel(ctx), statement)
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (v mysqlVersions) drop(ctx context.Context) error {
	_, err := v.db.ExecContext(ctx, "DROP SCHEMA IF EXISTS "+v.addr.Name)
	return err
}

func (v mysqlVersions) SQL() *sql.DB { return v.db }

func (v mysqlVersions) Close() { _ = v.db.Close() }

func (v mysqlVersions) Description(ctx context.Context) (text string, err error) {
	err = v.db.QueryRowContext(ctx, `SELECT CONCAT(IF(@@version LIKE '%MariaDB%', 'MariaDB ', 'MySQL '),
		SUBSTRING_INDEX(@@version, '-', 1), ', sync_binlog ', @@sync_binlog,
		', innodb_flush_log_at_trx_commit ', @@innodb_flush_log_at_trx_commit)`).Scan(&text)
	return text, err
}

func (v mysqlVersions) Read(ctx context.Context, ids []int) (map[int]int64, error) {
	list := make([]string, len(ids))
	for i, id := range ids {
		list[i] = strconv.Itoa(id)
	}
	rows, err := v.db.QueryContext(ctx, "SELECT id, version FROM "+v.addr.Table()+" WHERE id IN ("+strings.Join(list, ",")+")")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	versions := make(map[int]int64, len(ids))
	for rows.Next() {
		var id int
		var version int64
		if err := rows.Scan(&id, &version); err != nil {
			return nil, err
		}
		versions[id] = version
	}
	return versions, rows.Err()
}

func (v mysqlVersions) Raise(ctx context.Context, ids ...int) ([]int64, error) {
	if len(ids) == 1 {
		return v.update(ctx, v.db, ids)
	}
	tx, err := v.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	versions, err := v.update(ctx, tx, ids)
	if err != nil {
		_ = tx.Rollback()
		return nil, err
	}
	return versions, tx.Commit()
}

// An executor is a pool or a transaction.
type executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

func (v mysqlVersions) update(ctx context.Context, e executor, ids []int) ([]int64, error) {
	versions := make([]int64, len(ids))
	for i, id := range ids {
		// An update has no RETURNING clause, but its reply has the argument of LAST_INSERT_ID.
		result, err := e.ExecContext(ctx, "UPDATE "+v.addr.Table()+" SET version = LAST_INSERT_ID(version + 1) WHERE id = ?", id)
		if err != nil {
			return nil, err
		}
		if versions[i], err = result.LastInsertId(); err != nil {
			return nil, err
		}
	}
	return versions, nil
}
