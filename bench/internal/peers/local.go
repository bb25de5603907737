package peers

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/dustin/go-humanize/english"
	"github.com/maypok86/otter/v2"

	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/cache"
	"github.com/corral/corral/loader"
)

const (
	corralShared  = "Corral, Shared"
	bareRistretto = floor + "bare ristretto"
	bareOtter     = floor + "bare otter"
)

// keyType is what the L1 parts use as keys.
type keyType interface{ string | int64 }

// An opener puts a cache in front of load.
type opener[K keyType] func(load loader.Func[K, row.Row]) (loader.Func[K, row.Row], error)

func corralWith[K keyType](b *bench, opts cache.Options[K, row.Row]) opener[K] {
	return func(load loader.Func[K, row.Row]) (loader.Func[K, row.Row], error) {
		c, err := newCorral(b, setup{prefix: b.Redis.NewPrefix()}, opts)
		return c.Wrap(load), err
	}
}

// ristrettoOf opens a bare ristretto cache. It waits for each Set, so that no hit is lost while a
// Set is in ristretto's queue.
func ristrettoOf[K keyType](b *bench, entries int) opener[K] {
	return func(load loader.Func[K, row.Row]) (loader.Func[K, row.Row], error) {
		c, err := ristretto.NewCache(&ristretto.Config[K, row.Row]{
			NumCounters: 10 * int64(entries), MaxCost: int64(entries), BufferItems: 64, IgnoreInternalCost: true,
		})
		b.closers = append(b.closers, c.Close)
		return func(ctx context.Context, key K) (row.Row, error) {
			if r, ok := c.Get(key); ok {
				return r, nil
			}
			r, err := load(ctx, key)
			c.SetWithTTL(key, r, 1, ttl)
			c.Wait()
			return r, err
		}, err
	}
}

// otterOf opens a bare otter cache. It evicts after each Set, so that the cache never holds more
// than entries.
func otterOf[K keyType](b *bench, entries int) opener[K] {
	return func(load loader.Func[K, row.Row]) (loader.Func[K, row.Row], error) {
		c, err := otter.New(&otter.Options[K, row.Row]{
			MaximumSize: entries, ExpiryCalculator: otter.ExpiryWriting[K, row.Row](ttl),
		})
		if err != nil {
			return nil, err
		}
		b.closers = append(b.closers, func() { c.StopAllGoroutines() })
		return func(ctx context.Context, key K) (row.Row, error) {
			if r, ok := c.GetIfPresent(key); ok {
				return r, nil
			}
			r, err := load(ctx, key)
			c.Set(key, r)
			c.CleanUp()
			return r, err
		}, nil
	}
}

// localWork is a workload of L1 hits on zipf-distributed keys of one type.
type localWork[K keyType] struct {
	*bench
	keys       []K
	loaderOf   func(*source) loader.Func[K, row.Row]
	readOrder  *readOrder
	goroutines int
}

func (b *bench) onStrings(goroutines int) localWork[string] {
	n := b.scale(hitKeys)
	byKey := func(s *source) loader.Func[string, row.Row] { return s.byKey }
	return localWork[string]{b, client{}.keys(n), byKey, newOrder(zipf(1, n)), goroutines}
}

func (b *bench) onIntegers(goroutines int) localWork[int64] {
	n := b.scale(hitKeys)
	byID := func(s *source) loader.Func[int64, row.Row] { return s.byID }
	return localWork[int64]{b, row.IDs(0, n), byID, newOrder(zipf(1, n)), goroutines}
}

func (w localWork[K]) contender(name string, open opener[K]) contender {
	return contender{name, func(ctx context.Context) (turn, error) {
		var src source
		get, err := open(w.loaderOf(&src))
		if err != nil {
			return nil, err
		}
		return w.loopTurn(w.goroutines, 1, readOp(ctx, get, w.keys, w.readOrder)), cacheAll(ctx, &src, get, w.keys)
	}}
}

func (w localWork[K]) table(id, title string) *report.Table {
	return &report.Table{
		ID: id, Title: title, Chart: "ns", Columns: []report.Column{nanosColumn, allocsColumn},
		Note: fmt.Sprintf("%d zipf keys, all in L1, read by %s.", len(w.keys), english.Plural(w.goroutines, "goroutine", "")),
	}
}

// compare adds a table that compares Corral with the floors, and with the given peers, which must
// accept this type of key.
func (w localWork[K]) compare(ctx context.Context, keys, mode string, peers ...library) error {
	contenders := []contender{
		w.contender(corral.name, corralWith(w.bench, cache.Options[K, row.Row]{})),
		w.contender(corralShared, corralWith(w.bench, cache.Options[K, row.Row]{Shared: true})),
	}
	for _, lib := range peers {
		contenders = append(contenders, w.hitContender(ctx, lib, setup{}, w.goroutines, w.readOrder))
	}
	capacity := 2 * len(w.keys)
	contenders = append(contenders,
		w.contender(bareRistretto, ristrettoOf[K](w.bench, capacity)),
		w.contender(bareOtter, otterOf[K](w.bench, capacity)))

	table := w.table("l1-"+keys+"-"+mode, "L1 hit, "+keys+" keys, "+mode)
	if err := w.runRounds(ctx, table, contenders); err != nil {
		return err
	}
	// The floors share their values among callers, so they are compared with Corral's Shared mode.
	table.Want(corralShared, "allocs", report.Exactly, 0)
	table.WantRatio(corralShared, bareRistretto, "ns", report.AtMost, 1)
	table.WantRatio(corralShared, bareOtter, "ns", report.AtMost, 1)
	if len(peers) > 0 {
		wantCopyFasterThanDecoding(table)
	}
	return nil
}

func (b *bench) localHits(ctx context.Context) error {
	for _, mode := range []struct {
		name       string
		goroutines int
	}{{"serial", 1}, {"parallel", runtime.GOMAXPROCS(0)}} {
		if err := b.onStrings(mode.goroutines).compare(ctx, "string", mode.name, goRedisCache, aside, sturdy); err != nil {
			return err
		}
		if err := b.onIntegers(mode.goroutines).compare(ctx, "integer", mode.name); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) localHitsWithOptions(ctx context.Context) error {
	type options = cache.Options[string, row.Row]
	tags := func(_ string, r row.Row) []string { return []string{"users", fmt.Sprint("team:", r.ID%100)} }
	w := b.onStrings(1)
	contenders := []contender{
		w.contender(corral.name, corralWith(b, options{})),
		w.contender("Corral, Strict", corralWith(b, options{Strict: true})),
		w.contender("Corral, Tags", corralWith(b, options{Tags: tags})),
		w.contender("Corral, RefreshAhead", corralWith(b, options{RefreshAhead: true})),
		w.contender("Corral, overload options", corralWith(b, options{
			MaxFleetLoads: 16, StaleIfError: ttl, SoftTimeout: time.Second,
		})),
	}
	table := w.table("l1-options", "L1 hit with options")
	if err := b.runRounds(ctx, table, contenders); err != nil {
		return err
	}
	for _, c := range contenders[1:] {
		table.WantRatio(c.name, corral.name, "ns", report.AtMost, 1.2)
	}
	return nil
}
