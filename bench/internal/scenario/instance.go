package scenario

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/bench/internal/fleet"
	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/redisenv"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/bench/internal/strategy"
)

// maxWarmConns bounds the Redis connections that an instance dials in advance.
const maxWarmConns = 32

// An instance is the service in one process. The parent sends it a job at a time.
type instance struct {
	redis    *redis.Client
	sent     commandCounter
	database db.Conn
	cache    strategy.Cache[int64, row.Row]
}

var (
	self instance

	connectJob     = fleet.Define("scenario-connect", self.connect)
	useStrategyJob = fleet.Define("scenario-adopt", self.useStrategy)
	herdJob        = fleet.Define("scenario-herd", self.herd)
	streamJob      = fleet.Define("scenario-stream", self.stream)
	floodJob       = fleet.Define("scenario-flood", self.flood)
)

type servers struct {
	RedisURL string
	Database db.Address
}

func (in *instance) connect(ctx context.Context, to servers) (none struct{}, err error) {
	opts, err := redisenv.Options(to.RedisURL)
	if err != nil {
		return none, err
	}
	in.redis = redis.NewClient(opts)
	in.redis.AddHook(&in.sent)
	// A running service has its connections, so no strategy should pay for dials.
	for range min(in.redis.Options().PoolSize, maxWarmConns) {
		conn := in.redis.Conn()
		defer conn.Close()
		if err := conn.Ping(ctx).Err(); err != nil {
			return none, fmt.Errorf("cannot use Redis: %w", err)
		}
	}
	in.database, err = db.Connect(ctx, to.Database)
	return none, err
}

// A plan says how an instance caches.
type plan struct {
	Strategy     strategy.Name
	Prefix       string
	TTL, Timeout time.Duration
	WarmUpID     int64 // No caller reads this row.

	MaxLoads, MaxFleetLoads int // These are Corral's options. Zero means the default.
}

// useStrategy replaces the instance's strategy. It reads the warm-up row through the new one, so
// that scripts and subscriptions are in place before anything is timed.
func (in *instance) useStrategy(ctx context.Context, p plan) (none struct{}, err error) {
	if in.cache != nil {
		if err := in.cache.Close(); err != nil {
			return none, err
		}
	}
	in.cache, err = strategy.New[int64, row.Row](p.Strategy, strategy.Config{
		Redis: in.redis, Prefix: p.Prefix, Timeout: p.Timeout, MaxLoads: p.MaxLoads, MaxFleetLoads: p.MaxFleetLoads,
		TTL: func() time.Duration { return p.TTL },
	})
	if err != nil {
		return none, err
	}
	return none, in.readRow(ctx, p.WarmUpID)
}

func (in *instance) readRow(ctx context.Context, id int64) error {
	r, err := in.cache.GetOrLoad(ctx, id, db.Loader(in.database))
	if err != nil {
		return err
	}
	return r.Check(id)
}

func (in *instance) readPage(ctx context.Context, ids []int64) error {
	rows, err := in.cache.(strategy.Batcher[int64, row.Row]).GetOrLoadMany(ctx, ids, in.database.Rows)
	if err != nil {
		return err
	}
	return row.CheckAll(rows, ids)
}

// An outcome is what an instance saw of its reads.
type outcome struct {
	Latencies  []time.Duration // Failed reads are included.
	Errors     int
	FirstError string
	Sent       int64 // Sent counts Redis commands.
}

// timeReads times n calls of read, numbered from 0. schedule decides when each call is made.
func (in *instance) timeReads(n int, schedule func(call func(int)), read func(int) error) outcome {
	o := outcome{Latencies: make([]time.Duration, n)}
	errs := make([]error, n)
	in.sent.Store(0)
	schedule(func(i int) {
		start := time.Now()
		errs[i] = read(i)
		o.Latencies[i] = time.Since(start)
	})
	o.Sent = in.sent.Load()
	for _, err := range errs {
		if err != nil {
			o.Errors++
			o.FirstError = cmp.Or(o.FirstError, err.Error())
		}
	}
	return o
}

// A herd is callers that read once each, all at the same moment.
type herd struct {
	Release time.Time
	IDs     []int64 // There is one ID for each caller.
	Page    int     // If Page is not 0, a caller reads a batch of this many rows from its ID on.
}

func (in *instance) herd(ctx context.Context, h herd) (outcome, error) {
	together := func(call func(int)) { measure.Herd(len(h.IDs), h.Release, call) }
	return in.timeReads(len(h.IDs), together, func(caller int) error {
		if h.Page > 0 {
			return in.readPage(ctx, row.IDs(h.IDs[caller], h.Page))
		}
		return in.readRow(ctx, h.IDs[caller])
	}), nil
}

// A stream is reads of row 0 at a steady rate.
type stream struct {
	Release  time.Time
	Reads    int
	Interval time.Duration
}

func (in *instance) stream(ctx context.Context, s stream) (outcome, error) {
	steadily := func(call func(int)) { measure.Stream(s.Reads, s.Release, s.Interval, call) }
	return in.timeReads(s.Reads, steadily, func(int) error { return in.readRow(ctx, 0) }), nil
}

// A commandCounter is a go-redis hook that counts the commands a client sends.
type commandCounter struct{ atomic.Int64 }

func (*commandCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *commandCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmd)
	}
}

func (c *commandCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.Add(int64(len(cmds)))
		return next(ctx, cmds)
	}
}
