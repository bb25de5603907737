package directory

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
)

const scanStep = 2000

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// isRefusal counts a hang-up, which is twemproxy's answer to a command that it does not know.
func isRefusal(err error) bool { return err != nil && (link.IsHangUp(err) || !link.IsPassing(err)) }

// scan returns the names in the keys of the ledgers under prefix. Each step may take timeout, or if
// that is zero, as long as rdb allows.
func scan(ctx context.Context, rdb redis.UniversalClient, prefix string, timeout time.Duration) (names []string, err error) {
	var mu sync.Mutex
	scanNode := func(ctx context.Context, node redis.UniversalClient) error {
		if timeout > 0 {
			node = link.WithDeadlines(node, timeout)
		}
		keys := node.Scan(ctx, 0, ledger.Key(globEscaper.Replace(prefix), "*"), scanStep).Iterator()
		for key := range keys.Vals(ctx) {
			_, tag, _ := strings.Cut(key, "{")
			name, _, _ := strings.Cut(tag, "}")
			mu.Lock()
			names = append(names, name)
			mu.Unlock()
		}
		return keys.Err()
	}
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return scanNode(ctx, node) })
	} else {
		err = scanNode(ctx, rdb)
	}
	return distinctNames(names), err
}
