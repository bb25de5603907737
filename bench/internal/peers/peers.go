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

// A part is one kind of work, which -only can pick.
type part struct {
	name string
	run  func(*bench, context.Context) error
}

const stampedePart = "stampede"

var parts = []part{
	{stampedePart, (*bench).stampede},
	{"l1", (*bench).localHits},
	{"l1-options", (*bench).localHitsWithOptions},
	{"hit-ratio", (*bench).hitRatios},
	{"l2", (*bench).remoteHits},
	{"l2-one", (*bench).loneRemoteHits},
	{"cold", (*bench).coldMisses},
	{"herd", (*bench).herd},
	{"batch", (*bench).batch},
	{"mixed", (*bench).mixed},
	{"lock", (*bench).freeLock},
	{"contended", (*bench).contendedLock},
}

// A bench is one run.
type bench struct {
	*cli.Session
	rounds  int
	time    time.Duration // of one contender's turn in a round
	scale   func(int) int
	timeout time.Duration // of Corral's calls to Redis

	closers []func() // of the clients that the running part has opened
}

// Run runs the peers command with the flags in args.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	return cli.Execute(ctx, "peers", args, stdout, stderr, declare)
}

func declare(f *cli.Flags) cli.Run {
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	f.UseRedis()
	picked, scale, svg := f.Only(names), f.Scale(), f.UseSVG()
	rounds := f.Count("rounds", 5, 1, 1000, "turns that each contender gets; the median counts")
	turn := f.Time("time", 150*time.Millisecond, time.Millisecond, time.Minute, "length of a turn")
	timeout := f.Time("redis-timeout", 500*time.Millisecond, time.Millisecond, time.Minute, "how long Corral's caches wait for Redis; raise it on a busy machine")
	f.Check(func() error {
		if *svg != "" && !picked(stampedePart) {
			return errors.New("-svg draws the stampede, which -only leaves out")
		}
		return nil
	})
	return func(ctx context.Context, session *cli.Session) error {
		if err := session.Redis.Require(7); err != nil { // as rueidisaside does
			return err
		}
		b := &bench{Session: session, rounds: *rounds, time: *turn, scale: scale, timeout: *timeout}
		for _, p := range parts {
			if picked(p.name) {
				if err := b.runPart(ctx, p); err != nil {
					return fmt.Errorf("%s: %w", p.name, err)
				}
			}
		}
		return nil
	}
}

// runPart leaves no client and no key to weigh on the next part.
func (b *bench) runPart(ctx context.Context, p part) error {
	err := p.run(b, ctx)
	for _, closeClient := range slices.Backward(b.closers) {
		closeClient()
	}
	if b.closers = nil; err != nil {
		return err
	}
	return b.Redis.Sweep(ctx)
}

func (b *bench) closeLater(closeClient func() error) {
	b.closers = append(b.closers, func() { _ = closeClient() })
}

// A turn measures one contender once.
type turn func(context.Context) (report.Values, error)

// A contender is a row of a table. enter sets it up, untimed, and returns its turn.
type contender struct {
	name  string
	enter func(context.Context) (turn, error)
}

// race fills table with each contender's medians, and adds it to the report. Each
// round starts with the next contender, so that none always follows the same one.
func (b *bench) race(ctx context.Context, table *report.Table, contenders []contender) (err error) {
	b.Progress("%s", table.Title)
	turns := make([]turn, len(contenders))
	samples := make([]measure.Samples, len(contenders))
	for i, c := range contenders {
		if turns[i], err = c.enter(ctx); err != nil {
			return fmt.Errorf("setting up %s: %w", c.name, err)
		}
	}
	for round := range b.rounds {
		for place := range contenders {
			i := (round + place) % len(contenders)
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

// looping returns the turn that repeats op on some goroutines. One op does the
// work of weight reads.
func (b *bench) looping(goroutines int, weight float64, op measure.Op) turn {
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

// bestPeer names the row with the highest figure, Corral's and the floors aside.
func bestPeer(table *report.Table, column string) (best string) {
	for _, row := range table.Rows {
		isPeer := !strings.HasPrefix(row.Name, corral.name) && !strings.HasPrefix(row.Name, floor)
		if isPeer && (best == "" || row.Values[column] > table.Value(best, column)) {
			best = row.Name
		}
	}
	return best
}

// A callerContext is one of the two kinds of context that callers bring. Only the
// second can end, so a library may have to do more for it.
type callerContext struct {
	ctx       context.Context
	id, title string
}

func callerContexts(cancellable context.Context) []callerContext {
	return []callerContext{{context.Background(), "background", "context.Background()"}, {cancellable, "cancellable", "cancellable context"}}
}
