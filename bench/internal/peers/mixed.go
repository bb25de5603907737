package peers

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/cache"
)

const (
	mixedGoroutines = 32 * instances
	writeEvery      = 100
	// mixedCallsPerSecond converts -time to a number of calls. Every contender makes the same
	// calls, however long it takes, so that their numbers of loads are comparable.
	mixedCallsPerSecond = 1_000_000
	// minMixedCalls gives the shortest turn enough writes to show what each one costs.
	minMixedCalls = 100 * writeEvery
	warmChunk     = 500

	// recheckWait is longer than Corral's default ReplicaLag with its jitter. After this time, each
	// value that was loaded just after a write is due for its second load.
	recheckWait = 6 * time.Second

	corralNoReplicaLag = "Corral, ReplicaLag off"
)

// A mixedClient is an instance that also writes.
type mixedClient struct {
	client
	delete func(ctx context.Context, key string) error
	// warm brings keys into L1, quickly.
	warm func(ctx context.Context, keys []string) error
}

// A mixedLibrary is a library that invalidates other instances' L1 after a write. go-redis/cache
// and sturdyc do not, so they would go on serving old rows.
type mixedLibrary struct {
	name string
	fill func(ctx context.Context, s setup, ids []int64) error // fill stores the rows in L2.
	open func(setup, *source) (mixedClient, error)
}

func (b *bench) mixed(ctx context.Context) error {
	keys := b.scale(1_000_000)
	table := &report.Table{
		ID: "mixed", Title: "Mixed reads and writes", Chart: "per_second",
		Note: fmt.Sprintf("%d goroutines on %d clients; %d zipf keys, all in L2 and a tenth in each L1; one call in %d is a Delete.",
			mixedGoroutines, instances, keys, writeEvery),
		Columns: []report.Column{
			report.Col("per_second", "calls per second"), report.Col("loads", "loads per 1,000 calls"),
			report.Col("commands", "Redis commands per 1,000 calls"),
		},
	}
	var contenders []contender
	libs := []mixedLibrary{
		{corral.name, b.fillCorral, b.mixedCorral(cache.Options[string, row.Row]{})},
		{corralNoReplicaLag, b.fillCorral, b.mixedCorral(cache.Options[string, row.Row]{ReplicaLag: -1})},
		{aside.name, b.fillAside, b.mixedAside},
	}
	for _, lib := range libs {
		contenders = append(contenders, contender{lib.name, func(ctx context.Context) (turn, error) {
			return b.mixedTurn(ctx, lib, keys)
		}})
	}
	if err := b.runRounds(ctx, table, contenders); err != nil {
		return err
	}
	table.Note += " " + describeReplicaLagCost(table)
	table.WantRatio(corral.name, aside.name, "per_second", report.AtLeast, 2)
	// rueidisaside never loads a value a second time, so its loads compare with this row's.
	table.WantRatio(corralNoReplicaLag, aside.name, "loads", report.AtMost, 1)
	table.WantRatio(corral.name, corralNoReplicaLag, "loads", report.AtMost, 2)
	return nil
}

// describeReplicaLagCost returns a sentence about the difference between Corral's two rows.
func describeReplicaLagCost(table *report.Table) string {
	const writesPerThousand = 1000 / writeEvery
	extra := table.Value(corral.name, "loads") - table.Value(corralNoReplicaLag, "loads")
	return fmt.Sprintf("The default ReplicaLag costs %.2f more loads per 1,000 calls, or %.2f per write, "+
		"since a value that was loaded just after a write is loaded once more.", extra, extra/writesPerThousand)
}

func (b *bench) mixedTurn(ctx context.Context, lib mixedLibrary, keys int) (turn, error) {
	var src source
	s := setup{prefix: b.Redis.NewPrefix(), load: src.byKey, entries: keys / 10}
	calls := max(minMixedCalls, b.scale(int(b.time.Seconds()*mixedCallsPerSecond)))
	trace, touched := mixedTrace(keys, s.entries, (1+b.rounds)*calls)
	if err := lib.fill(ctx, s, touched); err != nil {
		return nil, err
	}
	clients, err := openInstances(func() (mixedClient, error) { return lib.open(s, &src) })
	if err != nil {
		return nil, err
	}
	hottest := clients[0].keys(s.entries)
	slices.Reverse(hottest) // Read the hottest keys last, so that they are the most recent.
	warm := func(i int) error { return inChunks(ctx, hottest, clients[i].warm) }
	if _, err := measure.Each(ctx, instances, instances, warm); err != nil {
		return nil, err
	}

	var nextTurn time.Time
	play := func(ctx context.Context) (report.Values, error) {
		// Without this wait, a short run would end before any second load. Every contender waits,
		// so that all begin their turns equally rested.
		if err := measure.Sleep(ctx, time.Until(nextTurn)); err != nil {
			return nil, err
		}
		ids := trace[:calls]
		trace = trace[calls:]
		values, err := b.mix(ctx, clients, ids, &src)
		nextTurn = time.Now().Add(recheckWait)
		return values, err
	}
	_, err = play(ctx) // Warm up, so that each L1 learns which keys are hot.
	return play, err
}

// mixedTrace returns the ID that each call uses, and the set of those IDs and the hot ones. For
// these calls, an L2 that holds only that set behaves like a full one.
func mixedTrace(keys, hot, calls int) (trace []int, touched []int64) {
	next, touched := zipf(1, keys), row.IDs(0, hot)
	for range calls {
		id := next()
		trace = append(trace, id)
		touched = append(touched, int64(id))
	}
	slices.Sort(touched)
	return trace, slices.Compact(touched)
}

func (b *bench) mix(ctx context.Context, clients []mixedClient, ids []int, src *source) (report.Values, error) {
	var rate measure.Rate
	src.loads.Store(0)
	runtime.GC()
	usage, err := b.Redis.During(ctx, func() (err error) {
		rate, err = measure.Each(ctx, mixedGoroutines, len(ids), func(n int) error {
			c := &clients[n%instances]
			goroutine := n % mixedGoroutines
			step := n / mixedGoroutines
			if (goroutine+step)%writeEvery == 0 { // The offset gives each goroutine its share of the writes.
				return c.delete(ctx, c.key(ids[n]))
			}
			return c.read(ctx, ids[n])
		})
		return err
	})
	return report.Values{
		"per_second": rate.PerSecond(),
		"loads":      1000 * float64(src.loads.Load()) / rate.Ops,
		"commands":   1000 * usage.Commands / rate.Ops,
	}, err
}

func inChunks(ctx context.Context, keys []string, do func(context.Context, []string) error) error {
	for chunk := range slices.Chunk(keys, warmChunk) {
		if err := do(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) fillCorral(ctx context.Context, s setup, ids []int64) error {
	s.noL1 = true
	c, err := b.mixedCorral(cache.Options[string, row.Row]{})(s, new(source))
	if err != nil {
		return err
	}
	chunks := slices.Collect(slices.Chunk(c.keysOf(ids), warmChunk))
	_, err = measure.Each(ctx, 4, len(chunks), func(n int) error { return c.warm(ctx, chunks[n]) })
	return err
}

func (b *bench) mixedCorral(opts cache.Options[string, row.Row]) func(setup, *source) (mixedClient, error) {
	return func(s setup, src *source) (mixedClient, error) {
		c, err := newCorral(b, s, opts)
		return mixedClient{
			client: client{get: c.Wrap(s.load)},
			delete: func(ctx context.Context, key string) error { return c.Delete(ctx, key) },
			warm: func(ctx context.Context, keys []string) error {
				_, err := c.GetOrLoadMany(ctx, keys, src.byKeys)
				return err
			},
		}, err
	}
}

func (b *bench) fillAside(ctx context.Context, s setup, ids []int64) error {
	return storeRows(ctx, b.goRedis(nil), client{keyPrefix: s.prefix + ":"}.keysOf(ids))
}

func (b *bench) mixedAside(s setup, _ *source) (mixedClient, error) {
	c, err := b.newAside(s)
	if err != nil {
		return mixedClient{}, err
	}
	conn := c.Client().Client()
	return mixedClient{asideClient(c, s), c.Del, func(ctx context.Context, keys []string) error {
		gets := make([]rueidis.CacheableTTL, len(keys))
		for i, key := range keys {
			gets[i] = rueidis.CT(conn.B().Get().Key(key).Cache(), ttl)
		}
		for _, reply := range conn.DoMultiCache(ctx, gets...) {
			if err := reply.Error(); err != nil {
				return err
			}
		}
		return nil
	}}, nil
}
