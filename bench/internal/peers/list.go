package peers

import (
	"context"
	"fmt"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/rueidis/rueidisaside"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/bench/internal/strategy"
	"github.com/corral/corral/cache"
	"github.com/corral/corral/loader"
)

const (
	listLength = 50
	listKeys   = 200 // These lists hold hitKeys rows in all.
)

// A listCache puts a cache of lists in front of load. Its Redis keys start with prefix.
type listCache func(prefix string, load listLoader) (listLoader, error)

type listLoader = loader.Func[string, []row.Row]

// listHits measures L1 hits on lists of rows. Corral copies a list for each caller, and the two
// peers decode it.
func (b *bench) listHits(ctx context.Context) error {
	keys := b.scale(listKeys)
	o := newOrder(zipf(1, keys))
	table := &report.Table{
		ID: "l1-list", Title: fmt.Sprintf("L1 hit, a list of %d", listLength), Chart: "ns",
		Columns: []report.Column{nanosColumn, allocsColumn},
		Note:    fmt.Sprintf("%d zipf keys, all in L1, read by 1 goroutine.", keys),
	}
	err := b.runRounds(ctx, table, []contender{
		b.listContender(corral.name, b.corralOfLists(false), keys, o),
		b.listContender(corralShared, b.corralOfLists(true), keys, o),
		b.listContender(goRedisCache.name, b.goRedisCacheOfLists, keys, o),
		b.listContender(aside.name, b.asideOfLists, keys, o),
	})
	if err == nil {
		wantCopyFasterThanDecoding(table)
	}
	return err
}

// wantCopyFasterThanDecoding compares Corral with the peers that also give each caller its own
// value.
func wantCopyFasterThanDecoding(table *report.Table) {
	for _, peer := range []library{goRedisCache, aside} {
		table.WantRatio(peer.name, corral.name, "ns", report.AtLeast, 8)
	}
}

func (b *bench) listContender(name string, open listCache, count int, o *readOrder) contender {
	return contender{name, func(ctx context.Context) (turn, error) {
		var src source
		prefix := b.Redis.NewPrefix()
		get, err := open(prefix, src.listByKey)
		if err != nil {
			return nil, err
		}
		keys := client{keyPrefix: prefix + ":"}.keys(count)
		read := func(id int) error {
			list, err := get(ctx, keys[id])
			if err != nil {
				return err
			}
			return list[listLength-1].Check(int64(id + listLength - 1))
		}
		err = src.fill(func() error {
			_, err := measure.Each(ctx, 16, count, read)
			return err
		})
		return b.loopTurn(1, 1, func(n int) error { return read(int(o[n&(len(o)-1)])) }), err
	}}
}

// listByKey loads listLength rows, starting at the key's ID.
func (s *source) listByKey(ctx context.Context, key string) (list []row.Row, err error) {
	list = make([]row.Row, listLength)
	for i := range list {
		if list[i], err = s.byID(ctx, idOf(key)+int64(i)); err != nil {
			return nil, err
		}
	}
	return list, nil
}

func (b *bench) corralOfLists(shared bool) listCache {
	return func(prefix string, load listLoader) (listLoader, error) {
		opts := cache.Options[string, []row.Row]{TTL: ttl, Shared: shared}
		c, err := strategy.NewCorral(b.goRedis(nil), cache.ClientOptions{Prefix: prefix, Timeout: b.timeout}, opts)
		if err != nil {
			return nil, err
		}
		b.closeLater(c.Close)
		return c.Wrap(load), nil
	}
}

func (b *bench) goRedisCacheOfLists(_ string, load listLoader) (listLoader, error) {
	return onceOf(&rediscache.Options{Redis: b.goRedis(nil), LocalCache: rediscache.NewTinyLFU(ampleCapacity, ttl)}, load), nil
}

func (b *bench) asideOfLists(_ string, load listLoader) (listLoader, error) {
	c, err := newTypedAside[[]row.Row](b, rueidisaside.ClientOption{ClientOption: b.rueidisOptions(nil)})
	return asideGetter(c, load), err
}
