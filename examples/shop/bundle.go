package main

import (
	"context"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/loader"
)

// A Bundle is a page that offers a product together with the next two in the catalogue.
type Bundle struct {
	Names []string `json:"names"`
	Cents int64    `json:"cents"`
}

// cachedBundles returns catalog.buildBundle with a cache in front of it.
//
// Nothing in the shop invalidates that cache. The loader reads cached products with its context, so
// whatever removes one of those products also removes the bundle, on every instance.
func cachedBundles(client *cache.Client, catalog *catalog) (loader.Func[int64, Bundle], error) {
	bundles, err := cache.New(client, "bundles", cache.Options[int64, Bundle]{TTL: 10 * time.Minute})
	if err != nil {
		return nil, err
	}
	return bundles.Wrap(catalog.buildBundle), nil
}

func (c *catalog) buildBundle(ctx context.Context, id int64) (Bundle, error) {
	products, err := c.list(ctx, []int64{id, id + 1, id + 2})
	if err != nil {
		return Bundle{}, err
	}
	if len(products) == 0 || products[0].ID != id {
		return Bundle{}, cache.ErrNotFound
	}
	var bundle Bundle
	for _, p := range products {
		bundle.Names = append(bundle.Names, p.Name)
		bundle.Cents += p.Cents
	}
	return bundle, nil
}
