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
	// contendedTurnFactor multiplies the length of a turn, which must span several of the slowest
	// peer's retries.
	contendedTurnFactor = 4
)

// lockGoroutines returns how many goroutines contend for the lock.
func (b *bench) lockGoroutines() int { return max(2, b.scale(48)) }

func (b *bench) lockKey() string { return b.Redis.NewPrefix() + ":lock" }

func (b *bench) freeLock(ctx context.Context) error {
	for _, caller := range callerContexts(ctx) {
		if err := b.compareFreeLock(ctx, caller, nil, 1.4); err != nil {
			return err
		}
	}
	return b.compareFreeLock(ctx, b.farCaller(ctx), b.farDialer(), 1.1)
}

// compareFreeLock times an uncontended lock. The targets are that Corral takes at most limit times
// as long as bsm/redislock, and no longer than the other peers.
func (b *bench) compareFreeLock(ctx context.Context, caller callerContext, d *dialer, limit float64) error {
	ours := []locker{corralSimple, corralReentrant}
	var contenders []contender
	for _, l := range slices.Concat(ours, []locker{redsyncDefault, bsmDefault, rueidisLock}) {
		contenders = append(contenders, contender{l.name, func(context.Context) (turn, error) {
			take, err := l.openWarm(caller.ctx, b, d, b.lockKey())
			return b.loopTurn(1, 1, func(int) error { return take.once(caller.ctx) }), err
		}})
	}
	table := &report.Table{
		ID: "lock-" + caller.id, Title: "Uncontended lock, " + caller.title, Chart: "us",
		Note:    "One goroutine locks and unlocks.",
		Columns: []report.Column{report.Col("us", "µs per lock and unlock"), allocsColumn},
	}
	if err := b.runRounds(ctx, table, contenders); err != nil {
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
	others := []locker{redsyncDefault, redsyncEager, bsmDefault, bsmEager, rueidisLock, handOff}
	for _, l := range slices.Concat(ours, others) {
		contenders = append(contenders, contender{l.name, func(context.Context) (turn, error) { return b.contendedTurn(l) }})
	}
	table := &report.Table{
		ID: "contended", Title: "One contended lock", Chart: "per_second",
		Note: fmt.Sprintf("%d goroutines on %d clients, %v inside and %v outside, in turns of %v.",
			b.lockGoroutines(), instances, insideLock, outsideLock, contendedTurnFactor*b.time),
		Columns: []report.Column{
			report.Col("per_second", "acquisitions per second"), report.Col("worst_ms", "worst wait, ms"),
			report.Col("commands", "Redis commands per acquisition"),
		},
	}
	if err := b.runRounds(ctx, table, contenders); err != nil {
		return err
	}
	for _, l := range ours {
		table.WantRatio(l.name, fastestPeer(table), "per_second", report.AtLeast, 1.15)
	}
	table.WantRatio(corralFair.name, handOff.name, "worst_ms", report.AtMost, 1.3)
	return nil
}

func (b *bench) contendedTurn(l locker) (turn, error) {
	key := b.lockKey()
	clients, err := openInstances(func() (acquire, error) { return l.openWarm(context.Background(), b, nil, key) })
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (report.Values, error) {
		lasts := contendedTurnFactor * b.time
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
			"commands":   usage.Commands / float64(c.acquisitions.Load()),
		}, err
	}, nil
}

// overtime is how long a goroutine may wait past the end of a turn. It ends the wait of one that
// has missed its wake-up.
const overtime = 3 * time.Second

// A contest is one turn at a contended lock. Goroutines that are still waiting at its end get the
// lock too, so that a starved goroutine's wait counts in full.
type contest struct {
	end                  time.Time
	held                 atomic.Bool
	acquisitions, inTime atomic.Int64
}

// compete locks and unlocks until the contest ends, and returns its longest wait.
func (c *contest) compete(ctx context.Context, take acquire) (worst time.Duration, _ error) {
	waiting, cancel := context.WithDeadline(ctx, c.end.Add(overtime))
	defer cancel()
	for {
		start := time.Now()
		release, err := take(waiting)
		worst = max(worst, time.Since(start))
		if err != nil && waiting.Err() != nil {
			return worst, ctx.Err()
		} else if err != nil {
			return 0, err
		}
		// The release ignores cancellation, or the other goroutines would wait for the lease to
		// expire.
		holdErr := c.hold()
		releaseErr := release(context.WithoutCancel(ctx))
		sleepErr := measure.Sleep(ctx, outsideLock)
		if err := errors.Join(holdErr, releaseErr, sleepErr); err != nil {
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
	c.acquisitions.Add(1)
	if time.Now().Before(c.end) {
		c.inTime.Add(1)
	}
	time.Sleep(insideLock)
	return nil
}
