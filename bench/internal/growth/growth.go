package growth

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/redisenv"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/cache"
)

const (
	ttl          = time.Hour
	maxInstances = 2000
	mebibyte     = 1 << 20
)

type rowCache = *cache.Cache[int64, row.Row]

// A bench is one run.
type bench struct {
	*cli.Session
	fleets  []int         // These are the fleet sizes to measure.
	time    time.Duration // Redis's work is counted over windows of this length.
	maxLag  time.Duration
	timeout time.Duration // This limits Corral's calls to Redis.
	strict  bool
	scale   func(int) int
}

// Run runs the growth command with the flags in args.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	return cli.Execute(ctx, "growth", args, stdout, stderr, declare)
}

func declare(f *cli.Flags) cli.Run {
	b := new(bench)
	_, runParts := f.Parts(
		cli.Part{Name: "instances", Run: b.instances}, cli.Part{Name: "entries", Run: b.entries},
		cli.Part{Name: "values", Run: b.values}, cli.Part{Name: "caches", Run: b.caches}, cli.Part{Name: "shards", Run: b.shards},
	)
	f.UseRedis()
	scale := f.Scale()
	window := f.Time("time", 2500*time.Millisecond, 10*time.Millisecond, 10*time.Minute,
		"length of a window in which Redis's work is counted")
	maxLag := f.Time("maxlag", 5*time.Second, 10*time.Millisecond, time.Hour,
		"the caches' MaxLag, which sets how often they poll the invalidation log")
	fleets := f.String("instances", "1,10,100,300", "comma-separated `sizes` of the fleet")
	timeout := f.RedisTimeout("how long Corral's caches wait for Redis; raise it on a busy machine")
	f.BoolVar(&b.strict, "strict", false, "make every cache Strict")
	f.Check(func() (err error) {
		b.fleets, err = parseSizes(*fleets)
		return err
	})
	return func(ctx context.Context, session *cli.Session) error {
		if err := session.Redis.Require(5); err != nil {
			return err
		}
		b.Session = session
		b.time = *window
		b.maxLag = *maxLag
		b.timeout = *timeout
		b.scale = scale
		return runParts(ctx)
	}
}

func parseSizes(list string) (sizes []int, err error) {
	for text := range strings.SplitSeq(list, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || n < 1 || n > maxInstances {
			return nil, fmt.Errorf("-instances has %q, and needs numbers from 1 to %d", text, maxInstances)
		}
		sizes = append(sizes, n)
	}
	return sizes, nil
}

// connect returns an instance's Client, which has its own connections.
func (b *bench) connect(prefix string) (client *cache.Client, closeAll func(), err error) {
	rdb := b.Redis.Client()
	if client, err = cache.NewClient(rdb, cache.ClientOptions{Prefix: prefix, Timeout: b.timeout}); err != nil {
		_ = rdb.Close()
		return nil, nil, err
	}
	return client, func() {
		_ = client.Close()
		_ = rdb.Close()
	}, nil
}

func (b *bench) newCache(client *cache.Client, name string, localBytes int64) (rowCache, error) {
	return cache.New(client, name, cache.Options[int64, row.Row]{TTL: ttl, MaxLag: b.maxLag, Strict: b.strict, LocalBytes: localBytes})
}

// open returns an instance with one cache.
func (b *bench) open(prefix string, localBytes int64) (c rowCache, closeAll func(), err error) {
	client, closeAll, err := b.connect(prefix)
	if err != nil {
		return nil, nil, err
	}
	if c, err = b.newCache(client, "rows", localBytes); err != nil {
		closeAll()
	}
	return c, closeAll, err
}

// idle returns Redis's work during a window in which nobody calls a cache.
func (b *bench) idle(ctx context.Context) (redisenv.Usage, error) {
	return b.Redis.During(ctx, func() error { return measure.Sleep(ctx, b.time) })
}

// baselineCPU returns the share of a core that Redis uses with none of this run's keys or clients.
func (b *bench) baselineCPU(ctx context.Context) (float64, error) {
	b.Progress("Redis with no clients")
	if err := b.Redis.Sweep(ctx); err != nil {
		return 0, err
	}
	usage, err := b.idle(ctx)
	return usage.CPU.Seconds() / usage.Elapsed.Seconds(), err
}

// cpuMicros returns Redis's CPU time above its baseline, in microseconds.
func cpuMicros(usage redisenv.Usage, baseline float64) float64 {
	return max(0, measure.In(usage.CPU, time.Microsecond)-baseline*measure.In(usage.Elapsed, time.Microsecond))
}

// cpuPercent returns Redis's CPU time above its baseline, as a percentage of a core.
func cpuPercent(usage redisenv.Usage, baseline float64) float64 {
	return 100 * cpuMicros(usage, baseline) / measure.In(usage.Elapsed, time.Microsecond)
}

// readOp returns an operation that reads the IDs from 0 to keys-1 in turn.
func readOp(ctx context.Context, get func(context.Context, int64) (row.Row, error), keys int) measure.Op {
	return func(n int) error {
		id := int64(n % keys)
		r, err := get(ctx, id)
		if err != nil {
			return err
		}
		return r.Check(id)
	}
}
