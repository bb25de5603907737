package directory

import (
	"context"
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
