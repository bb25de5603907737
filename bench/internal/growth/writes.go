package growth

import (
	"cmp"
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/redisenv"
	"github.com/corral/corral/bench/internal/report"
)

const (
	writers       = 8   // These writers do not pause.
	steadyWriters = 256 // This many keep up a rate even while the instances load the process.
	steadyRate    = 1000
	heavyRate     = 5000
	streamKeys    = 1 << 40 // The writers' keys start here.
)

// write deletes a key that nobody reads. The instances take turns.
func (f fleet) write(ctx context.Context, n int) error {
	return f.members[n%len(f.members)].Delete(ctx, streamKeys+int64(n))
}

// writeSteadily offers perSecond writes a second, and counts those that are made, until ctx ends.
func (f fleet) writeSteadily(ctx context.Context, perSecond time.Duration, made *atomic.Int64) error {
	start := time.Now()
	_, err := measure.Each(ctx, steadyWriters, math.MaxInt32, func(n int) error {
		if err := measure.Sleep(ctx, time.Until(start.Add(time.Duration(n)*time.Second/perSecond))); err != nil {
			return err
		}
		made.Add(1)
		return f.write(context.WithoutCancel(ctx), n)
	})
	return err
}

// steadyCost returns Redis's work during a window of writeSteadily, and the number of writes made.
func (f fleet) steadyCost(ctx context.Context, perSecond time.Duration) (_ redisenv.Usage, writes float64, _ error) {
	var made atomic.Int64
	usage, err := f.Redis.During(ctx, func() error {
		stop := inBackground(ctx, func(ctx context.Context) error { return f.writeSteadily(ctx, perSecond, &made) })
		return cmp.Or(measure.Sleep(ctx, f.time), stop())
	})
	return usage, float64(made.Load()), err
}

// writeCost measures what writes cost Redis. idle is the share of a core that the fleet uses
// without them.
func (f fleet) writeCost(ctx context.Context, idle float64) (report.Values, error) {
	var rate measure.Rate
	usage, err := f.Redis.During(ctx, func() (err error) {
		rate, err = measure.Loop(ctx, writers, f.time, func(n int) error { return f.write(ctx, n) })
		return err
	})
	steady, steadyWrites, steadyErr := f.steadyCost(ctx, steadyRate)
	heavy, heavyWrites, heavyErr := f.steadyCost(ctx, heavyRate)
	return report.Values{
		"per_second":       rate.PerSecond(),
		"commands":         usage.Commands / rate.Ops,
		"cpu_us":           cpuMicros(usage, f.baseline+idle) / rate.Ops,
		"steady_cpu_us":    cpuMicros(steady, f.baseline+idle) / steadyWrites,
		"heavy_per_second": heavyWrites / heavy.Elapsed.Seconds(),
		"heavy_percent":    cpuPercent(heavy, f.baseline),
		"ceiling":          heavyWrites / heavy.CPU.Seconds(),
	}, cmp.Or(err, steadyErr, heavyErr)
}
