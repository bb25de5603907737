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
	listKeys   = 200 // These hold as many rows as hitKeys do.
)

// A listCache puts a cache of lists, whose keys have a prefix of their own, in front of load.
type listCache func(prefix string, load loader.Func[string, []row.Row]) (loader.Func[string, []row.Row], error)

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
	err := b.race(ctx, table, []contender{
		b.hittingLists(corral.name, b.corralOfLists(false), keys, o),
		b.hittingLists(corralShared, b.corralOfLists(true), keys, o),
		b.hittingLists(goRedisCache.name, b.goRedisCacheOfLists, keys, o),
		b.hittingLists(aside.name, b.asideOfLists, keys, o),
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

func (b *bench) hittingLists(name string, open listCache, count int, o *order) contender {
	return contender{name, func(ctx context.Context) (turn, error) {
		var src source
		prefix := b.Redis.NewPrefix()
		get, err := open(prefix, src.listByKey)
		if err != nil {
			return nil, err
		}
		keys := client{keyStart: prefix + ":"}.keys(count)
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
		return b.looping(1, 1, func(n int) error { return read(int(o[n&(len(o)-1)])) }), err
	}}
}

// listByKey loads the rows that start at the key's id.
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
	return func(prefix string, load loader.Func[string, []row.Row]) (loader.Func[string, []row.Row], error) {
		opts := cache.Options[string, []row.Row]{TTL: ttl, Shared: shared}
		c, err := strategy.NewCorral(b.goRedis(nil), cache.ClientOptions{Prefix: prefix, Timeout: b.timeout}, opts)
		if err != nil {
			return nil, err
		}
		b.closeLater(c.Close)
		return c.Wrap(load), nil
	}
}

func (b *bench) goRedisCacheOfLists(_ string, load loader.Func[string, []row.Row]) (loader.Func[string, []row.Row], error) {
	return onceOf(&rediscache.Options{Redis: b.goRedis(nil), LocalCache: rediscache.NewTinyLFU(plenty, ttl)}, load), nil
}

func (b *bench) asideOfLists(_ string, load loader.Func[string, []row.Row]) (loader.Func[string, []row.Row], error) {
	c, err := newTypedAside[[]row.Row](b, rueidisaside.ClientOption{ClientOption: b.rueidisOptions(nil)})
	return asideGetter(c, load), err
}
