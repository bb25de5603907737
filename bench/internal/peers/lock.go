package peers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
)

const (
	insideLock  = time.Millisecond
	outsideLock = 5 * time.Millisecond
	// contendedTurns lengthens a turn, which must span several of the slow retries.
	contendedTurns = 4
)

// lockGoroutines is how many contend for the one lock.
func (b *bench) lockGoroutines() int { return max(2, b.scale(48)) }

func (b *bench) lockKey() string { return b.Redis.NewPrefix() + ":lock" }

func (b *bench) freeLock(ctx context.Context) error {
	for _, caller := range callerContexts(ctx) {
		if err := b.raceFreeLock(ctx, caller, nil, 1.4); err != nil {
			return err
		}
	}
	return b.raceFreeLock(ctx, b.farCaller(ctx), b.farDialer(), 1.1)
}

// raceFreeLock wants Corral within limit times bsm/redislock's time, and ahead of the rest.
func (b *bench) raceFreeLock(ctx context.Context, caller callerContext, d *dialer, limit float64) error {
	ours := []locker{corralSimple, corralReentrant}
	var contenders []contender
	for _, l := range slices.Concat(ours, []locker{redsyncDefault, bsmDefault, rueidisLock}) {
		contenders = append(contenders, contender{l.name, func(context.Context) (turn, error) {
			take, err := l.openWarm(caller.ctx, b, d, b.lockKey())
			return b.looping(1, 1, func(int) error { return take.once(caller.ctx) }), err
		}})
	}
	table := &report.Table{
		ID: "lock-" + caller.id, Title: "Uncontended lock, " + caller.title, Chart: "us",
		Note:    "One goroutine locks and unlocks.",
		Columns: []report.Column{report.Col("us", "µs per lock and unlock"), allocsColumn},
	}
	if err := b.race(ctx, table, contenders); err != nil {
		return err
	}
	for _, l := range ours {
		table.WantRatio(l.name, bsmDefault.name, "us", report.AtMost, limit)
		table.WantRatio(l.name, rueidisLock.name, "us", report.AtMost, 1)
		table.WantRatio(l.name, redsyncDefault.name, "us", report.AtMost, 1)
	}
	return nil
}

func (b *bench) contendedLock(ctx context.Context) error {
	ours := []locker{corralSimple, corralReentrant, corralFair}
	var contenders []contender
	for _, l := range slices.Concat(ours, []locker{redsyncDefault, redsyncEager, bsmDefault, bsmEager, rueidisLock, handOff}) {
		contenders = append(contenders, contender{l.name, func(context.Context) (turn, error) { return b.contending(l) }})
	}
	table := &report.Table{
		ID: "contended", Title: "One contended lock", Chart: "per_second",
		Note: fmt.Sprintf("%d goroutines on %d clients, %v inside and %v outside, in turns of %v.",
			b.lockGoroutines(), instances, insideLock, outsideLock, contendedTurns*b.time),
		Columns: []report.Column{
			report.Col("per_second", "grants per second"), report.Col("worst_ms", "worst wait, ms"),
			report.Col("commands", "Redis commands per grant"),
		},
	}
	if err := b.race(ctx, table, contenders); err != nil {
		return err
	}
	for _, l := range ours {
		table.WantRatio(l.name, fastestPeer(table), "per_second", report.AtLeast, 1.15)
	}
	table.WantRatio(corralFair.name, handOff.name, "worst_ms", report.AtMost, 1.3)
	return nil
}

func (b *bench) contending(l locker) (turn, error) {
	key := b.lockKey()
	clients, err := openInstances(func() (acquire, error) { return l.openWarm(context.Background(), b, nil, key) })
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (report.Values, error) {
		lasts := contendedTurns * b.time
		c := &contest{end: time.Now().Add(lasts)}
		worst := make([]time.Duration, b.lockGoroutines())
		usage, err := b.Redis.During(ctx, func() error {
			_, err := measure.Each(ctx, len(worst), len(worst), func(g int) (err error) {
				worst[g], err = c.compete(ctx, clients[g%instances])
				return err
			})
			return err
		})
		return report.Values{
			"per_second": float64(c.inTime.Load()) / lasts.Seconds(),
			"worst_ms":   measure.Millis(worst, 100),
			"commands":   usage.Commands / float64(c.grants.Load()),
		}, err
	}, nil
}

// overtime ends the wait of a goroutine whose lock has lost its wake-up.
const overtime = 3 * time.Second

// A contest is one turn at a contended lock. Those who still wait at its end get
// the lock too, so that the waits of the starved count in full.
type contest struct {
	end            time.Time
	held           atomic.Bool
	grants, inTime atomic.Int64
}

// compete returns its longest wait.
func (c *contest) compete(ctx context.Context, take acquire) (worst time.Duration, _ error) {
	waiting, cancel := context.WithDeadline(ctx, c.end.Add(overtime))
	defer cancel()
	for {
		asked := time.Now()
		release, err := take(waiting)
		worst = max(worst, time.Since(asked))
		if err != nil && waiting.Err() != nil {
			return worst, ctx.Err()
		} else if err != nil {
			return 0, err
		}
		// The release must happen, or the other goroutines would wait for the lease.
		if err := errors.Join(c.hold(), release(context.WithoutCancel(ctx)), measure.Sleep(ctx, outsideLock)); err != nil {
			return 0, err
		}
		if time.Now().After(c.end) {
			return worst, nil
		}
	}
}

func (c *contest) hold() error {
	if c.held.Swap(true) {
		return errors.New("two goroutines held the lock at once")
	}
	defer c.held.Store(false)
	c.grants.Add(1)
	if time.Now().Before(c.end) {
		c.inTime.Add(1)
	}
	time.Sleep(insideLock)
	return nil
}
