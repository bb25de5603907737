package transactions

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func withPgxTx(ctx context.Context, pool *pgxpool.Pool, fn func(context.Context) error) error {
	return cache.InTransaction(ctx, func(ctx context.Context) error {
		return pgx.BeginFunc(context.WithoutCancel(ctx), pool, func(tx pgx.Tx) error {
			return fn(context.WithValue(ctx, txKey{}, tx))
		})
	})
}

type pgxStore struct{ pool *pgxpool.Pool }

type pgxQuerier interface {
	QueryRow(context.Context, string, ...any) pgx.Row
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
}

func (s pgxStore) querier(ctx context.Context) pgxQuerier {
	if tx, ok := ctx.Value(txKey{}).(pgx.Tx); ok {
		return tx
	}
	return s.pool
}

func (s pgxStore) transact(ctx context.Context, fn func(context.Context) error) error {
	return withPgxTx(ctx, s.pool, fn)
}

func (s pgxStore) name(ctx context.Context, id int64) (name string, err error) {
	err = s.querier(ctx).QueryRow(ctx, selectName, id).Scan(&name)
	return name, err
}

func (s pgxStore) rename(ctx context.Context, id int64, name string) error {
	_, err := s.querier(ctx).Exec(ctx, updateName, id, name)
	return err
}

func TestPgx(t *testing.T) {
	testRecipe(t, func(url string) store {
		pool, err := pgxpool.New(t.Context(), url)
		Must(t, err)
		t.Cleanup(pool.Close)
		return pgxStore{pool}
	})
}
