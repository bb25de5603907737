package peers

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/cache"
)

const (
	pipelineSize = 64
	batchSize    = 100
)

func (b *bench) hittingL2(readCtx context.Context, goroutines int) (contenders []contender) {
	o := inTurn(b.scale(hitKeys))
	for _, lib := range libraries {
		contenders = append(contenders, b.hitting(readCtx, lib, setup{noL1: true}, goroutines, o))
	}
	return append(contenders, b.bareGets(readCtx, floor+"GET, not decoded", goroutines, 1))
}

// storeRows writes the rows of keys as plain msgpack, which is also rueidisaside's format.
func storeRows(ctx context.Context, rdb *redis.Client, keys []string) error {
	return inChunks(ctx, keys, func(ctx context.Context, keys []string) error {
		pipe := rdb.Pipeline()
		for _, key := range keys {
			r := row.New(idOf(key), row.Size)
			text, err := encodeRow(&r)
			if err != nil {
				return err
			}
			pipe.Set(ctx, key, text, ttl)
		}
		_, err := pipe.Exec(ctx)
		return err
	})
}

// openBare returns a client for a floor, and keys that Redis has rows for.
func (b *bench) openBare(ctx context.Context) (*redis.Client, []string, error) {
	rdb, keys := b.goRedis(nil), client{keyStart: b.Redis.NewPrefix() + ":"}.keys(b.scale(hitKeys))
	return rdb, keys, storeRows(ctx, rdb, keys)
}

// bareGets is go-redis alone, with some GETs to a round trip.
func (b *bench) bareGets(readCtx context.Context, name string, goroutines, perTrip int) contender {
	return contender{name, func(ctx context.Context) (turn, error) {
		rdb, keys, err := b.openBare(ctx)
		return b.looping(goroutines, float64(perTrip), func(n int) error {
			if perTrip == 1 {
				return rdb.Get(readCtx, keys[n%len(keys)]).Err()
			}
			pipe := rdb.Pipeline()
			for i := range perTrip {
				pipe.Get(readCtx, keys[(n*perTrip+i)%len(keys)])
			}
			_, err := pipe.Exec(readCtx)
			return err
		}), err
	}}
}

//go:embed get.lua
var getLua string

// bareScript is the least that a read by script costs. If its context can end, it
// runs on another goroutine, as it must for its caller to be able to leave.
func (b *bench) bareScript(readCtx context.Context) contender {
	return contender{floor + "GET by script, not decoded", func(ctx context.Context) (turn, error) {
		rdb, keys, err := b.openBare(ctx)
		script := redis.NewScript(getLua)
		get := func(n int) error { return script.Run(readCtx, rdb, []string{keys[n%len(keys)]}).Err() }
		if readCtx.Done() != nil {
			get = b.handedOver(get)
		}
		return b.looping(1, 1, get), err
	}}
}

// handedOver runs op on a goroutine that stays, for one caller.
func (b *bench) handedOver(op measure.Op) measure.Op {
	calls, errs := make(chan int), make(chan error, 1)
	b.closers = append(b.closers, func() { close(calls) })
	go func() {
		for n := range calls {
			errs <- op(n)
		}
	}()
	return func(n int) error {
		calls <- n
		return <-errs
	}
}

func (b *bench) remoteHits(ctx context.Context) error {
	crowd := b.scale(256)
	table := &report.Table{
		ID: "l2", Title: fmt.Sprintf("L2 hits, %d goroutines", crowd), Chart: "per_second",
		Note:    fmt.Sprintf("No L1. Each goroutine goes through %d keys from a start of its own.", b.scale(hitKeys)),
		Columns: []report.Column{report.Col("per_second", "hits per second"), allocsColumn},
	}
	pipelined := b.bareGets(context.Background(), fmt.Sprintf("%sGET in pipelines of %d", floor, pipelineSize), max(1, crowd/pipelineSize), pipelineSize)
	if err := b.race(ctx, table, append(b.hittingL2(context.Background(), crowd), pipelined)); err != nil {
		return err
	}
	table.WantRatio(corral.name, bestPeer(table, "per_second"), "per_second", report.AtLeast, 1.5)
	return nil
}

func (b *bench) loneRemoteHits(ctx context.Context) error {
	for _, caller := range callerContexts(ctx) {
		table := &report.Table{
			ID: "l2-one-" + caller.id, Title: "L2 hit, one goroutine, " + caller.title, Chart: "us",
			Note:    "No L1. One read at a time, so there is nobody to share a pipeline with.",
			Columns: []report.Column{report.Col("us", "µs per hit"), allocsColumn},
		}
		if err := b.race(ctx, table, append(b.hittingL2(caller.ctx, 1), b.bareScript(caller.ctx))); err != nil {
			return err
		}
		table.WantRatio(corral.name, goRedisCache.name, "us", report.AtMost, 1.3)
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
	singles := b.hitting(context.Background(), library{single, corral.open}, setup{noL1: true}, 1, inTurn(b.scale(hitKeys)))
	err := b.race(ctx, table, []contender{
		b.batching(batched, b.corralBatches), singles, b.batching("sturdyc, GetOrFetchBatch", b.sturdycBatches),
		b.bareGets(context.Background(), fmt.Sprintf("%sGET in pipelines of %d", floor, batchSize), 1, batchSize),
	})
	if err != nil {
		return err
	}
	table.WantRatio(batched, single, "per_second", report.AtLeast, 5)
	return nil
}

// A batchReader returns the rows of keys, each of which ends in its id.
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

func (b *bench) batching(name string, open func(setup, *source) (batchReader, error)) contender {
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
			rows, err := read(context.Background(), keys[first:first+batchSize])
			for id := first; id < first+batchSize; id++ {
				r := rows[keys[id]]
				err = cmp.Or(err, r.Check(int64(id)))
			}
			return err
		}
		return b.looping(1, batchSize, op), src.fill(func() error {
			_, err := read(ctx, keys)
			return err
		})
	}}
}
