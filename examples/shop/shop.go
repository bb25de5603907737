package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/loader"
	"github.com/corral/corral/lock"
)

// A shop is one instance of the service.
type shop struct {
	db      database
	caches  *cache.Client
	locks   *lock.Client
	catalog *catalog
	bundle  loader.Func[int64, Bundle]
}

// newShop creates the cache and lock clients. It succeeds even while Redis is down.
func newShop(db database, rdb redis.UniversalClient, redisTimeout time.Duration) (*shop, error) {
	caches, err := cache.NewClient(rdb, cache.ClientOptions{Prefix: "shop", Timeout: redisTimeout})
	if err != nil {
		return nil, err
	}
	catalog, err := newCatalog(caches, db)
	if err != nil {
		return nil, errors.Join(err, caches.Close())
	}
	bundle, err := cachedBundles(caches, catalog)
	if err != nil {
		return nil, errors.Join(err, caches.Close())
	}
	locks, err := lock.NewClient(rdb, lock.Options{Timeout: redisTimeout})
	if err != nil {
		return nil, errors.Join(err, caches.Close())
	}
	return &shop{db: db, caches: caches, locks: locks, catalog: catalog, bundle: bundle}, nil
}

// shutdown delivers any invalidations that are still pending, and closes the clients. Call it after
// the last request has finished.
func (s *shop) shutdown(ctx context.Context) error {
	return errors.Join(s.caches.Shutdown(ctx), s.locks.Close())
}
