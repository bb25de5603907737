package peers

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
)

const herdLoad = 50 * time.Millisecond

func (c client) read(ctx context.Context, id int) error {
	r, err := c.get(ctx, c.key(id))
	return cmp.Or(err, r.Check(int64(id)))
}

// missOp returns an operation that reads a new key each time. Only one goroutine may call it.
func (b *bench) missOp(ctx context.Context, lib library, d *dialer) (measure.Op, error) {
	c, err := lib.open(b, setup{prefix: b.Redis.NewPrefix(), load: loadRow, dialer: d})
	if err != nil {
		return nil, err
	}
	id := 0
	op := func(int) error {
		id++
		return c.read(ctx, id)
	}
	_, err = measure.Each(ctx, 1, 10, op) // Warm up: connect, and load scripts.
	return op, err
}

// roundTrips returns the number of round trips per miss. It uses a separate client, so that
// counting does not slow down the timed one.
func (b *bench) roundTrips(ctx context.Context, lib library) (float64, error) {
	d := b.newDialer()
	op, err := b.missOp(ctx, lib, d)
	if err != nil {
		return 0, err
	}
	before := d.writes.Load()
	rate, err := measure.Each(ctx, 1, max(200, b.scale(500)), op)
	// Rounding to one decimal place hides the client's keep-alives.
	return math.Round(10*float64(d.writes.Load()-before)/rate.Ops) / 10, err
}

func (b *bench) coldMisses(ctx context.Context) error {
	var contenders []contender
	for _, lib := range libraries {
		contenders = append(contenders, contender{lib.name, func(ctx context.Context) (turn, error) {
			trips, err := b.roundTrips(ctx, lib)
			if err != nil {
				return nil, err
			}
			op, err := b.missOp(ctx, lib, nil)
			return func(ctx context.Context) (report.Values, error) {
				values, err := b.loopTurn(1, 1, op)(ctx)
				values["round_trips"] = trips
				return values, err
			}, err
		}})
	}
	table := &report.Table{
		ID: "cold", Title: "Cold miss", Chart: "us",
		Note:    "One goroutine reads new keys; the loader answers at once. sturdyc stores after it has returned.",
		Columns: []report.Column{report.Col("us", "µs per miss"), report.Col("round_trips", "round trips"), allocsColumn},
	}
	if err := b.runRounds(ctx, table, contenders); err != nil {
		return err
	}
	table.Want(corral.name, "round_trips", report.AtMost, 2)
	table.WantRatio(corral.name, aside.name, "us", report.AtMost, 1)
	return nil
}

func (b *bench) herd(ctx context.Context) error {
	callers := b.scale(200)
	var contenders []contender
	keys := make([]measure.ColdKey, len(libraries))
	for i, lib := range libraries {
		contenders = append(contenders, contender{lib.name, func(ctx context.Context) (turn, error) {
			return b.herdTurn(ctx, lib, callers, &keys[i])
		}})
	}
	table := &report.Table{
		ID: "herd", Title: "Herd on one cold key", Chart: "p99_ms",
		Note: fmt.Sprintf("%d clients of %d goroutines, and a load of %v. Times count from the end of the first load.",
			instances, callers, herdLoad),
		Columns: []report.Column{
			report.Col("loads", "most loads"), report.Col("p50_ms", "past the load, p50 ms"),
			report.Col("p99_ms", "past the load, p99 ms"), report.Col("commands", "Redis commands"),
		},
	}
	if err := b.runRounds(ctx, table, contenders); err != nil {
		return err
	}
	for i := range keys {
		table.Rows[i].Values["loads"] = keys[i].MostLoads
	}
	table.Want(corral.name, "loads", report.Exactly, 1)
	table.WantRatio(corral.name, aside.name, "p50_ms", report.AtMost, 0.6)
	table.WantRatio(corral.name, aside.name, "p99_ms", report.AtMost, 0.6)
	table.Want(corral.name, "commands", report.AtMost, 150)
	return nil
}

// herdTurn returns a turn that runs as many herds as fit in -time, each on a new key.
func (b *bench) herdTurn(ctx context.Context, lib library, callers int, key *measure.ColdKey) (turn, error) {
	key.Latency = herdLoad
	s := setup{prefix: b.Redis.NewPrefix(), entries: hitKeys, load: func(ctx context.Context, name string) (row.Row, error) {
		key.Load()
		return loadRow(ctx, name)
	}}
	clients, err := openInstances(func() (client, error) { return lib.open(b, s) })
	if err != nil {
		return nil, err
	}
	herds := func(ctx context.Context) (report.Values, error) {
		return key.Herds(ctx, b.Redis, int(b.time/herdLoad), instances*callers, func(herd, caller int) error {
			return clients[caller%instances].read(ctx, herd)
		})
	}
	_, err = herds(ctx) // Warm up: connect, and load scripts.
	return herds, err
}
