package peers

import (
	"cmp"
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/cache"
)

const (
	pipelineSize = 64
	batchSize    = 100
)

func (b *bench) l2Contenders(readCtx context.Context, d *dialer, goroutines int) (contenders []contender) {
	o := sequential(b.scale(hitKeys))
	for _, lib := range libraries {
		contenders = append(contenders, b.hitContender(readCtx, lib, setup{noL1: true, dialer: d}, goroutines, o))
	}
	return append(contenders, b.bareGets(readCtx, floor+"GET, not decoded", d, goroutines, 1))
}

// storeRows writes the rows of keys as plain msgpack, which is also rueidisaside's format.
func storeRows(ctx context.Context, rdb *redis.Client, keys []string) error {
	return inChunks(ctx, keys, func(ctx context.Context, keys []string) error {
		pipe := rdb.Pipeline()
		for _, key := range keys {
			r := row.New(idOf(key), row.Size)
			text, err := encode(&r)
			if err != nil {
				return err
			}
			pipe.Set(ctx, key, text, ttl)
		}
		_, err := pipe.Exec(ctx)
		return err
	})
}

// bareGets returns a contender that uses go-redis alone, and sends perTrip GETs in each round trip.
func (b *bench) bareGets(readCtx context.Context, name string, d *dialer, goroutines, perTrip int) contender {
	return contender{name, func(ctx context.Context) (turn, error) {
		rdb := b.goRedis(d)
		keys := client{keyPrefix: b.Redis.NewPrefix() + ":"}.keys(b.scale(hitKeys))
		return b.loopTurn(goroutines, float64(perTrip), func(n int) error {
			if perTrip == 1 {
				return rdb.Get(readCtx, keys[n%len(keys)]).Err()
			}
			pipe := rdb.Pipeline()
			for i := range perTrip {
				pipe.Get(readCtx, keys[(n*perTrip+i)%len(keys)])
			}
			_, err := pipe.Exec(readCtx)
			return err
		}), storeRows(ctx, rdb, keys)
	}}
}

// compareConcurrent times L2 hits by many goroutines. The clients dial through d, unless it is nil.
func (b *bench) compareConcurrent(ctx context.Context, id, title string, d *dialer, goroutines int) (*report.Table, error) {
	callers := max(2, b.scale(goroutines))
	table := &report.Table{
		ID:    fmt.Sprint(id, "-", goroutines),
		Title: fmt.Sprintf("L2 hits, %d goroutines%s", callers, title), Chart: "per_second",
		Note:    fmt.Sprintf("No L1. Each goroutine goes through %d keys from a start of its own.", b.scale(hitKeys)),
		Columns: []report.Column{report.Col("per_second", "hits per second"), allocsColumn},
	}
	perTrip := min(callers, pipelineSize)
	pipelined := b.bareGets(ctx, fmt.Sprintf("%sGET in pipelines of %d", floor, perTrip), d, callers/perTrip, perTrip)
	return table, b.runRounds(ctx, table, append(b.l2Contenders(ctx, d, callers), pipelined))
}

// compareSerial times one L2 hit at a time. The clients dial through d, unless it is nil.
func (b *bench) compareSerial(ctx context.Context, caller callerContext, d *dialer) (*report.Table, error) {
	table := &report.Table{
		ID: "l2-one-" + caller.id, Title: "L2 hit, one goroutine, " + caller.title, Chart: "us",
		Note:    "No L1. One read at a time, so there is nobody to share a pipeline with.",
		Columns: []report.Column{report.Col("us", "µs per hit"), allocsColumn},
	}
	return table, b.runRounds(ctx, table, b.l2Contenders(caller.ctx, d, 1))
}

func (b *bench) remoteHits(ctx context.Context) error {
	for _, want := range []struct {
		goroutines int
		ratio      float64
	}{{256, 2}, {16, 1.4}} {
		table, err := b.compareConcurrent(ctx, "l2", "", nil, want.goroutines)
		if err != nil {
			return err
		}
		table.WantRatio(corral.name, fastestPeer(table), "per_second", report.AtLeast, want.ratio)
	}
	return nil
}

func (b *bench) serialRemoteHits(ctx context.Context) error {
	for _, caller := range callerContexts(ctx) {
		table, err := b.compareSerial(ctx, caller, nil)
		switch {
		case err != nil:
			return err
		case caller.ctx.Done() == nil:
			table.WantRatio(corral.name, goRedisCache.name, "us", report.AtMost, 1.25)
		default: // rueidisaside is the only peer whose caller can return before the reply.
			table.WantRatio(corral.name, aside.name, "us", report.AtMost, 1.1)
		}
	}
	return nil
}

func (b *bench) farRemoteHits(ctx context.Context) error {
	table, err := b.compareSerial(ctx, b.farCaller(ctx), b.farDialer())
	if err != nil {
		return err
	}
	table.WantRatio(corral.name, fastestPeer(table), "us", report.AtMost, 1.05)
	for _, goroutines := range []int{16, 256} {
		if table, err = b.compareConcurrent(ctx, "l2-far", fmt.Sprintf(", %v away", b.rtt), b.farDialer(), goroutines); err != nil {
			return err
		}
		table.WantRatio(corral.name, fastestPeer(table), "per_second", report.Above, 1)
	}
	return nil
}

func (b *bench) batch(ctx context.Context) error {
	table := &report.Table{
		ID: "batch", Title: fmt.Sprintf("Batch of %d from L2", batchSize), Chart: "per_second",
		Note:    "No L1, one goroutine.",
		Columns: []report.Column{report.Col("per_second", "keys per second"), report.Col("allocs", "allocations per key")},
	}
	const batched, single = "Corral, GetOrLoadMany", "Corral, single reads"
	singles := b.hitContender(ctx, library{single, corral.open}, setup{noL1: true}, 1, sequential(b.scale(hitKeys)))
	err := b.runRounds(ctx, table, []contender{
		b.batchContender(batched, b.corralBatches), singles, b.batchContender("sturdyc, GetOrFetchBatch", b.sturdycBatches),
		b.bareGets(ctx, fmt.Sprintf("%sGET in pipelines of %d", floor, batchSize), nil, 1, batchSize),
	})
	if err != nil {
		return err
	}
	table.WantRatio(batched, single, "per_second", report.AtLeast, 5)
	return nil
}

// A batchReader returns the rows of keys. Each key ends in its row's ID.
type batchReader func(ctx context.Context, keys []string) (map[string]row.Row, error)

func (s *source) byKeys(ctx context.Context, keys []string) (rows map[string]row.Row, err error) {
	rows = make(map[string]row.Row, len(keys))
	for _, key := range keys {
		if rows[key], err = s.byKey(ctx, key); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

func (b *bench) corralBatches(s setup, src *source) (batchReader, error) {
	c, err := newCorral(b, s, cache.Options[string, row.Row]{})
	return c.WrapMany(src.byKeys), err
}

func (b *bench) sturdycBatches(s setup, src *source) (batchReader, error) {
	c := b.newSturdyc(s)
	keyFn := c.BatchKeyFn("rows")
	return func(ctx context.Context, keys []string) (map[string]row.Row, error) {
		return c.GetOrFetchBatch(ctx, keys, keyFn, src.byKeys)
	}, nil
}

func (b *bench) batchContender(name string, open func(setup, *source) (batchReader, error)) contender {
	return contender{name, func(ctx context.Context) (turn, error) {
		var src source
		read, err := open(setup{prefix: b.Redis.NewPrefix(), noL1: true}, &src)
		if err != nil {
			return nil, err
		}
		batches := b.scale(hitKeys / batchSize)
		keys := client{}.keys(batches * batchSize)
		op := func(n int) error {
			first := n % batches * batchSize
			rows, err := read(ctx, keys[first:first+batchSize])
			for id := first; id < first+batchSize; id++ {
				r := rows[keys[id]]
				err = cmp.Or(err, r.Check(int64(id)))
			}
			return err
		}
		return b.loopTurn(1, batchSize, op), src.fill(func() error {
			_, err := read(ctx, keys)
			return err
		})
	}}
}
