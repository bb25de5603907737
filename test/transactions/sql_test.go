package transactions

import (
	"context"
	"database/sql"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // It registers the driver "pgx".

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func withSQLTx(ctx context.Context, db *sql.DB, fn func(context.Context) error) error {
	return cache.InTransaction(ctx, func(ctx context.Context) error {
		tx, err := db.BeginTx(context.WithoutCancel(ctx), nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := fn(context.WithValue(ctx, txKey{}, tx)); err != nil {
			return err
		}
		return tx.Commit()
	})
}

type sqlStore struct{ db *sql.DB }

type sqlQuerier interface {
	QueryRowContext(context.Context, string, ...any) *sql.Row
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

func (s sqlStore) querier(ctx context.Context) sqlQuerier {
	if tx, ok := ctx.Value(txKey{}).(*sql.Tx); ok {
		return tx
	}
	return s.db
}

func (s sqlStore) transact(ctx context.Context, fn func(context.Context) error) error {
	return withSQLTx(ctx, s.db, fn)
}

func (s sqlStore) name(ctx context.Context, id int64) (name string, err error) {
	err = s.querier(ctx).QueryRowContext(ctx, selectName, id).Scan(&name)
	return name, err
}

func (s sqlStore) rename(ctx context.Context, id int64, name string) error {
	_, err := s.querier(ctx).ExecContext(ctx, updateName, id, name)
	return err
}

func openSQL(t *testing.T, url string) *sql.DB {
	db, err := sql.Open("pgx", url)
	Must(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func TestDatabaseSQL(t *testing.T) {
	testRecipe(t, func(url string) store { return sqlStore{openSQL(t, url)} })
}
