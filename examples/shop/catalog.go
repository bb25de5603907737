package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/loader"
)

// A catalog is the products table behind a cache.
type catalog struct {
	db    database
	cache *cache.Cache[int64, Product]

	// product is db.product with the cache in front of it.
	product loader.Func[int64, Product]
}

func newCatalog(client *cache.Client, db database) (*catalog, error) {
	products, err := cache.New(client, "products", cache.Options[int64, Product]{
		TTL:  10 * time.Minute,
		Tags: func(_ int64, p Product) []string { return []string{p.Category} },
	})
	if err != nil {
		return nil, err
	}
	return &catalog{db: db, cache: products, product: products.Wrap(db.product)}, nil
}

// list returns the products with the given IDs, in the same order. It skips IDs that do not exist.
func (c *catalog) list(ctx context.Context, ids []int64) ([]Product, error) {
	found, err := c.cache.GetOrLoadMany(ctx, ids, loader.FromSlice(c.db.products, func(p Product) int64 { return p.ID }))
	if err != nil {
		return nil, err
	}
	list := make([]Product, 0, len(ids))
	for _, id := range ids {
		if p, ok := found[id]; ok {
			list = append(list, p)
		}
	}
	return list, nil
}

// setPrice updates a price, and then invalidates the cached product.
//
// The follower would invalidate it too, but a moment later. Calling Delete here lets the writer
// read its own write at once. Delete runs even if the update reports an error, because a statement
// whose reply was lost may have committed.
func (c *catalog) setPrice(ctx context.Context, id, cents int64) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	err := c.db.setPrice(ctx, id, cents)
	warnIfDelayed(c.cache.Delete(ctx, id))
	return err
}

// discount lowers the prices of a category, and then invalidates its products by tag, for the same
// reasons as setPrice.
func (c *catalog) discount(ctx context.Context, category string, percent int64) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	err := c.db.discount(ctx, category, percent)
	warnIfDelayed(c.cache.DeleteTags(ctx, category))
	return err
}

// uninterrupted returns a context that is not cancelled when the customer disconnects. Otherwise
// the shop could stop waiting for an update, and the update could commit after its invalidation.
func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
}

// warnIfDelayed logs a failed invalidation. The request still succeeds, because the update has
// committed and the cache will deliver the invalidation when Redis is back.
func warnIfDelayed(err error) {
	if err != nil {
		slog.Warn("other instances may show an old price for now", "error", err)
	}
}
