// Package directory finds the caches under a prefix. SCAN finds their ledgers, except behind a proxy,
// which has no SCAN or shows it one shard. There each Client keeps the names of its caches in a hash.
package directory

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
)

const scanStep = 2000

var (
	validName   = regexp.MustCompile(`^[A-Za-z0-9._-]{1,128}$`)
	globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
)

// Key returns the Redis key of the hash, whose fields are names.
func Key(prefix string) string { return prefix + ":{:caches}" }

// IsName reports whether a cache can have that name.
func IsName(name string) bool { return validName.MatchString(name) }

// A Finder lists caches. It writes nothing.
type Finder struct {
	Redis  redis.UniversalClient
	Prefix string
	NoScan error // the refusal of SCAN, after which only the hash is read
}

// List returns the ledgers that exist, by name.
func (f *Finder) List(ctx context.Context) (found []ledger.State, err error) {
	var names []string
	if f.NoScan == nil {
		if names, err = scan(ctx, f.Redis, f.Prefix); isRefusal(err) {
			f.NoScan = err
		} else if err != nil {
			return nil, err
		}
	}
	listed, err := f.Redis.HGetAll(ctx, Key(f.Prefix)).Result()
	if err != nil && (f.NoScan != nil || !isRefusal(err)) {
		return nil, err
	} else if redis.IsPermissionError(f.NoScan) && len(listed) == 0 {
		return nil, f.NoScan
	}
	names = slices.AppendSeq(names, maps.Keys(listed))
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !IsName(name) })
	for _, state := range ledger.Observe(ctx, f.Redis, f.Prefix, names...) {
		if state.Err != nil {
			return nil, state.Err
		} else if state.Exists {
			found = append(found, state)
		}
	}
	return found, nil
}

// isRefusal counts a hang-up, which is twemproxy's answer to a command that it does not know.
func isRefusal(err error) bool { return err != nil && (link.IsHangUp(err) || !link.IsPassing(err)) }

func scan(ctx context.Context, rdb redis.UniversalClient, prefix string) (names []string, err error) {
	var mu sync.Mutex
	scanNode := func(ctx context.Context, node redis.Cmdable) error {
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
	return names, err
}
