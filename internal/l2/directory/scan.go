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

const scanStep = 2000

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// IsRefusal reports whether a command will fail however often it is tried. It counts a hang-up,
// which is twemproxy's answer to a command that it does not know.
func IsRefusal(err error) bool {
	return err != nil && (redisx.IsHangUp(err) || !redisx.IsTransient(err))
}

// ScanKeys returns the distinct keys on every primary that are prefix and then a match of pattern,
// in sorted order. Each step may take timeout, or if that is zero, as long as rdb allows.
func ScanKeys(ctx context.Context, rdb redis.UniversalClient, prefix, pattern string, timeout time.Duration) (keys []string, err error) {
	var mu sync.Mutex
	scanNode := func(ctx context.Context, node redis.UniversalClient) error {
		if timeout > 0 {
			node = redisx.WithDeadlines(node, timeout)
		}
		found := node.Scan(ctx, 0, globEscaper.Replace(prefix)+pattern, scanStep).Iterator()
		for key := range found.Vals(ctx) {
			mu.Lock()
			keys = append(keys, key)
			mu.Unlock()
		}
		return found.Err()
	}
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return scanNode(ctx, node) })
	} else {
		err = scanNode(ctx, rdb)
	}
	slices.Sort(keys)
	return slices.Compact(keys), err
}

// scan returns the names in the keys of the ledgers under prefix.
func scan(ctx context.Context, rdb redis.UniversalClient, prefix string, timeout time.Duration) ([]string, error) {
	keys, err := ScanKeys(ctx, rdb, prefix, invalidation.Key("", "*"), timeout)
	var names []string
	for _, key := range keys {
		_, tag, _ := strings.Cut(key, "{")
		name, _, _ := strings.Cut(tag, "}")
		names = append(names, name)
	}
	return distinctNames(names), err
}
