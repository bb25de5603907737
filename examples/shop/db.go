package main

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral/follow/postgres"
)

//go:embed schema.sql
var schema string

// A Product is a row of the catalogue, and the value that is cached.
type Product struct {
	ID       int64  `json:"id"`
	Name     string `json:"name"`
	Category string `json:"category"`
	Cents    int64  `json:"cents"`
	// A DATE, which the driver gives as midnight UTC. In another zone it could be the day before.
	Released time.Time `json:"released"`
}

// A database has the shop's queries. It knows nothing of the cache, and each
// write has committed when it returns.
type database struct{ pool *pgxpool.Pool }

func openDatabase(ctx context.Context, url string) (database, error) {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return database{}, fmt.Errorf("-postgres: %w", err)
	}
	if _, err := pool.Exec(ctx, schema); err != nil {
		pool.Close()
		return database{}, fmt.Errorf("creating the tables: %w", err)
	}
	return database{pool}, nil
}

// publish sets the products up to be followed, in turn with other copies. It is apart
// from the schema, because the shop also runs for a role that may not do it.
func (db database) publish(ctx context.Context) error {
	const takeTurns = "SELECT pg_advisory_xact_lock(hashtext('shop schema'));"
	_, err := db.pool.Exec(ctx, takeTurns+postgres.SetupSQL(followerName, "shop.products"))
	return err
}

const selectProducts = "SELECT id, name, category, cents, released FROM shop.products "

func (db database) product(ctx context.Context, id int64) (Product, error) {
	rows, _ := db.pool.Query(ctx, selectProducts+"WHERE id = $1", id) // rows carries the error
	return pgx.CollectOneRow(rows, pgx.RowToStructByPos[Product])
}

func (db database) products(ctx context.Context, ids []int64) ([]Product, error) {
	rows, _ := db.pool.Query(ctx, selectProducts+"WHERE id = ANY($1)", ids)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Product])
}

func (db database) setPrice(ctx context.Context, id, cents int64) error {
	return db.update(ctx, "UPDATE shop.products SET cents = $2 WHERE id = $1", id, cents)
}

func (db database) discount(ctx context.Context, category string, percent int64) error {
	return db.update(ctx, "UPDATE shop.products SET cents = cents - cents * $2 / 100 WHERE category = $1", category, percent)
}

// update returns pgx.ErrNoRows if the statement matched nothing.
func (db database) update(ctx context.Context, sql string, args ...any) error {
	tag, err := db.pool.Exec(ctx, sql, args...)
	if err == nil && tag.RowsAffected() == 0 {
		return pgx.ErrNoRows
	}
	return err
}

// claimSale reads a sale's stock and highest token, and shuts out every token below this one.
func (db database) claimSale(ctx context.Context, product, token int64) (stock, highest int64, err error) {
	const claim = "UPDATE shop.sales SET fence = greatest(fence, $2) WHERE product = $1 RETURNING stock, fence"
	err = db.pool.QueryRow(ctx, claim, product, token).Scan(&stock, &highest)
	return stock, highest, err
}

// placeOrder records an order and the stock that it leaves. It returns
// pgx.ErrNoRows if a higher token has claimed the sale.
func (db database) placeOrder(ctx context.Context, product, token, left int64) (order int64, err error) {
	const place = `
		WITH sold AS (UPDATE shop.sales SET stock = $3 WHERE product = $1 AND fence = $2 RETURNING product)
		INSERT INTO shop.orders (product) SELECT product FROM sold RETURNING id`
	err = db.pool.QueryRow(ctx, place, product, token, left).Scan(&order)
	return order, err
}

func (db database) writeReport(ctx context.Context, due time.Time) error {
	return db.update(ctx, "INSERT INTO shop.reports SELECT $1, count(*) FROM shop.orders", due)
}
