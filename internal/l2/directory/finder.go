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
	NoScan error // NoScan is set once Redis refuses SCAN. After that, List reads only the hash.
}

// List returns the state of each invalidation log that exists, sorted by cache name.
func (f *Finder) List(ctx context.Context) (found []invalidation.State, err error) {
	var names []string
	if f.NoScan == nil {
		names, err = scanNames(ctx, f.Redis, f.Prefix, 0)
		if IsRefusal(err) {
			f.NoScan = err
		} else if err != nil {
			return nil, err
		}
	}

	listed, err := f.Redis.HGetAll(ctx, Key(f.Prefix)).Result()
	scanIsEnough := f.NoScan == nil && IsRefusal(err)
	if err != nil && !scanIsEnough {
		return nil, err
	}
	if redis.IsPermissionError(f.NoScan) && len(listed) == 0 {
		return nil, f.NoScan // An empty list would hide that the ACL is the cause.
	}

	names = slices.AppendSeq(names, maps.Keys(listed))
	for _, state := range invalidation.Observe(ctx, f.Redis, f.Prefix, distinctNames(names)...) {
		if state.Err != nil {
			return nil, state.Err
		}
		if state.Exists {
			found = append(found, state)
		}
	}
	return found, nil
}
