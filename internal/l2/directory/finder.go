package directory

import (
	"context"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/l2/invalidation"
)

// A Finder lists all caches, with or without tags, for the corral command. It writes nothing.
type Finder struct {
	Redis  redis.UniversalClient
	Prefix string
	NoScan error // the refusal of SCAN, after which only the hash is read
}

// List returns the ledgers that exist, by name.
func (f *Finder) List(ctx context.Context) (found []invalidation.State, err error) {
	var names []string
	if f.NoScan == nil {
		if names, err = scan(ctx, f.Redis, f.Prefix, 0); IsRefusal(err) {
			f.NoScan = err
		} else if err != nil {
			return nil, err
		}
	}
	listed, err := f.Redis.HGetAll(ctx, Key(f.Prefix)).Result()
	if err != nil && (f.NoScan != nil || !IsRefusal(err)) {
		return nil, err
	} else if redis.IsPermissionError(f.NoScan) && len(listed) == 0 {
		return nil, f.NoScan
	}
	names = slices.AppendSeq(names, maps.Keys(listed))
	for _, state := range invalidation.Observe(ctx, f.Redis, f.Prefix, distinctNames(names)...) {
		if state.Err != nil {
			return nil, state.Err
		} else if state.Exists {
			found = append(found, state)
		}
	}
	return found, nil
}
