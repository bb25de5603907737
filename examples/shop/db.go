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
	// Released is a DATE, which the driver returns as midnight UTC. Converted to another zone, it
	// could show the day before.
	Released time.Time `json:"released"`
}

// A database has the shop's queries. It does not use the cache. Each write has committed by the
// time it returns.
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

// publish sets up the products table for logical replication. An advisory lock makes instances do
// so one at a time. This step is separate from the schema, because the shop also runs under a role
// that is not allowed to do it.
func (db database) publish(ctx context.Context) error {
	const takeTurns = "SELECT pg_advisory_xact_lock(hashtext('shop schema'));"
	_, err := db.pool.Exec(ctx, takeTurns+postgres.SetupSQL(followerName, "shop.products"))
	return err
}

const selectProducts = "SELECT id, name, category, cents, released FROM shop.products "

func (db database) product(ctx context.Context, id int64) (Product, error) {
	rows, _ := db.pool.Query(ctx, selectProducts+"WHERE id = $1", id) // CollectOneRow returns Query's error.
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

// claimSale raises a sale's fence to token, so that placeOrder refuses every lower token. It
// returns the sale's stock and the highest token that the sale has seen.
func (db database) claimSale(ctx context.Context, product, token int64) (stock, highest int64, err error) {
	const claim = "UPDATE shop.sales SET fence = greatest(fence, $2) WHERE product = $1 RETURNING stock, fence"
	err = db.pool.QueryRow(ctx, claim, product, token).Scan(&stock, &highest)
	return stock, highest, err
}

// placeOrder records an order and the remaining stock. It returns pgx.ErrNoRows if a higher token
// has claimed the sale.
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
