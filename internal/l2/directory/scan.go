package directory

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/redisx"
)

const scanCount = 2000

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// IsRefusal reports whether err means that a command will fail however often it is tried. That
// includes a closed connection, which is how twemproxy rejects a command that it does not know.
func IsRefusal(err error) bool {
	return err != nil && (redisx.IsHangUp(err) || !redisx.IsTransient(err))
}

// ScanKeys scans every primary for keys that consist of prefix and a match of pattern, and returns
// them sorted and without duplicates. timeout limits each SCAN command. If it is zero, rdb's own
// timeouts apply.
func ScanKeys(ctx context.Context, rdb redis.UniversalClient, prefix, pattern string, timeout time.Duration) ([]string, error) {
	var mu sync.Mutex
	var keys []string
	scanNode := func(ctx context.Context, node redis.UniversalClient) error {
		if timeout > 0 {
			node = redisx.WithDeadlines(node, timeout)
		}
		found := node.Scan(ctx, 0, globEscaper.Replace(prefix)+pattern, scanCount).Iterator()
		for key := range found.Vals(ctx) {
			mu.Lock()
			keys = append(keys, key)
			mu.Unlock()
		}
		return found.Err()
	}

	var err error
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return scanNode(ctx, node) })
	} else {
		err = scanNode(ctx, rdb)
	}
	slices.Sort(keys)
	return slices.Compact(keys), err
}

// scanNames returns the names of the caches that have an invalidation log under prefix.
func scanNames(ctx context.Context, rdb redis.UniversalClient, prefix string, timeout time.Duration) ([]string, error) {
	keys, err := ScanKeys(ctx, rdb, prefix, invalidation.Key("", "*"), timeout)
	var names []string
	for _, key := range keys {
		_, tag, _ := strings.Cut(key, "{")
		name, _, _ := strings.Cut(tag, "}")
		names = append(names, name)
	}
	return distinctNames(names), err
}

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
