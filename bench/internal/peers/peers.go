package peers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
)

const stampedePart = "stampede"

// A bench is one run of the command.
type bench struct {
	*cli.Session
	rounds  int
	time    time.Duration // This is the length of one turn.
	scale   func(int) int
	timeout time.Duration // This limits Corral's calls to Redis.
	rtt     time.Duration // The "far" tables add this to each round trip.

	closers []func() // These close the clients that the running part has opened.
}

// Run runs the peers command with the flags in args.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	return cli.Execute(ctx, "peers", args, stdout, stderr, declare)
}

func declare(f *cli.Flags) cli.Run {
	b := new(bench)
	picked, runParts := f.Parts(
		b.part(stampedePart, b.stampede),
		b.part("l1", b.localHits),
		b.part("l1-list", b.listHits),
		b.part("l1-options", b.localHitsWithOptions),
		b.part("derived", b.derivedHits),
		b.part("derived-writes", b.derivedHitsUnderWrites),
		b.part("hit-ratio", b.hitRatios),
		b.part("l2", b.remoteHits),
		b.part("l2-one", b.serialRemoteHits),
		b.part("l2-far", b.farRemoteHits),
		b.part("cold", b.coldMisses),
		b.part("herd", b.herd),
		b.part("batch", b.batch),
		b.part("mixed", b.mixed),
		b.part("lock", b.freeLock),
		b.part("contended", b.contendedLock),
	)
	f.UseRedis()
	scale := f.Scale()
	svg := f.UseSVG("database queries during a stampede")
	rounds := f.Count("rounds", 5, 1, 1000, "turns that each contender gets; the median counts")
	turn := f.Time("time", 150*time.Millisecond, time.Millisecond, time.Minute, "length of a turn")
	rtt := f.Time("rtt", 500*time.Microsecond, 0, time.Second, "delay of a round trip, in the tables that say so")
	timeout := f.RedisTimeout("how long Corral's caches wait for Redis; raise it on a busy machine")
	f.Check(func() error {
		if *svg != "" && !picked(stampedePart) {
			return errors.New("-svg draws the stampede, which -only leaves out")
		}
		return nil
	})
	return func(ctx context.Context, session *cli.Session) error {
		if err := session.Redis.Require(7); err != nil { // rueidisaside needs Redis 7.
			return err
		}
		b.Session = session
		b.rounds = *rounds
		b.time = *turn
		b.scale = scale
		b.timeout = *timeout
		b.rtt = *rtt
		return runParts(ctx)
	}
}

// part wraps run so that it closes its clients and deletes its keys afterwards. Otherwise they
// would affect the next part.
func (b *bench) part(name string, run func(context.Context) error) cli.Part {
	return cli.Part{Name: name, Run: func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx) // A service's contexts are cancellable.
		defer cancel()
		err := run(ctx)
		for _, closeClient := range slices.Backward(b.closers) {
			closeClient()
		}
		b.closers = nil
		if err != nil {
			return err
		}
		return b.Redis.Sweep(ctx)
	}}
}

func (b *bench) closeLater(closeClient func() error) {
	b.closers = append(b.closers, func() { _ = closeClient() })
}

// instances is the size of a fleet, in the parts that have one.
const instances = 8

func openInstances[T any](open func() (T, error)) (_ []T, err error) {
	all := make([]T, instances)
	for i := range all {
		if all[i], err = open(); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// A turn measures one contender once.
type turn func(context.Context) (report.Values, error)

// A contender is a row of a table. Its prepare function sets it up, untimed, and returns its turn.
type contender struct {
	name    string
	prepare func(context.Context) (turn, error)
}

// runRounds fills table with each contender's medians, and adds it to the report. Each round starts
// one contender later, so that none always goes first.
func (b *bench) runRounds(ctx context.Context, table *report.Table, contenders []contender) (err error) {
	b.Progress("%s", table.Title)
	turns := make([]turn, len(contenders))
	samples := make([]measure.Samples, len(contenders))
	for i, c := range contenders {
		if turns[i], err = c.prepare(ctx); err != nil {
			return fmt.Errorf("setting up %s: %w", c.name, err)
		}
	}
	for round := range b.rounds {
		for offset := range contenders {
			i := (round + offset) % len(contenders)
			values, err := turns[i](ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", contenders[i].name, err)
			}
			samples[i] = append(samples[i], values)
		}
	}
	for i, c := range contenders {
		table.Add(c.name, samples[i].Medians())
	}
	if table.Chart == "per_second" {
		table.Note += " Higher is faster."
	} else {
		table.Note += " Lower is faster."
	}
	b.Report.Add(table)
	return nil
}

// loopTurn returns a turn that repeats op on the given number of goroutines. One op counts as
// weight reads.
func (b *bench) loopTurn(goroutines int, weight float64, op measure.Op) turn {
	return func(ctx context.Context) (report.Values, error) {
		rate, err := measure.Loop(ctx, goroutines, b.time, op)
		return report.Values{
			"ns":         rate.Per(time.Nanosecond) / weight,
			"us":         rate.Per(time.Microsecond) / weight,
			"per_second": rate.PerSecond() * weight,
			"allocs":     rate.Allocs / weight,
		}, err
	}
}

var (
	nanosColumn  = report.Col("ns", "ns per hit")
	allocsColumn = report.Col("allocs", "allocations")
)

const floor = "floor: "

// fastestPeer returns the name of the row with the most calls a second, leaving out Corral and the
// floors.
func fastestPeer(table *report.Table) (best string) {
	for _, row := range table.Rows {
		isPeer := !strings.HasPrefix(row.Name, corral.name) && !strings.HasPrefix(row.Name, floor)
		if isPeer && (best == "" || row.Values["per_second"] > table.Value(best, "per_second")) {
			best = row.Name
		}
	}
	return best
}

// A callerContext is the context that callers pass, with its table's ID and title. A library may
// have to do more work for a context that can be cancelled.
type callerContext struct {
	ctx       context.Context
	id, title string
}

func callerContexts(cancellable context.Context) []callerContext {
	return []callerContext{
		{context.Background(), "background", "context.Background()"},
		{cancellable, "cancellable", "cancellable context"},
	}
}

// farCaller returns the callerContext of the tables whose Redis is -rtt away.
func (b *bench) farCaller(cancellable context.Context) callerContext {
	return callerContext{cancellable, "far", fmt.Sprintf("cancellable context, %v away", b.rtt)}
}
