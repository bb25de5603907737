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

	product loader.Func[int64, Product] // db.product, cached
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

// list returns those of the products that exist, in the order asked for.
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

// setPrice, like discount, does not leave it to the follower, so that the writer reads
// its own write. It invalidates even if the update fails: a statement whose reply was
// lost may have committed.
func (c *catalog) setPrice(ctx context.Context, id, cents int64) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	err := c.db.setPrice(ctx, id, cents)
	warnIfDelayed(c.cache.Delete(ctx, id))
	return err
}

func (c *catalog) discount(ctx context.Context, category string, percent int64) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	err := c.db.discount(ctx, category, percent)
	warnIfDelayed(c.cache.DeleteTags(ctx, category))
	return err
}

// uninterrupted keeps a customer who hangs up from ending the wait for an update,
// which could then commit after its invalidation.
func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
}

// warnIfDelayed does not fail the request: the update stands, and the cache
// delivers the invalidation when Redis is back.
func warnIfDelayed(err error) {
	if err != nil {
		slog.Warn("other copies may show an old price for now", "error", err)
	}
}
