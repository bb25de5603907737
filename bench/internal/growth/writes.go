package growth

import (
	"cmp"
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
)

// write has the instances take turns at deleting keys that nobody reads.
func (f fleet) write(ctx context.Context, n int) error {
	return f.members[n%len(f.members)].Delete(ctx, streamKeys+int64(n))
}

// writeSteadily makes steadyRate writes a second, and counts them, until ctx ends.
func (f fleet) writeSteadily(ctx context.Context, made *atomic.Int64) error {
	start := time.Now()
	_, err := measure.Each(ctx, writers, math.MaxInt32, func(n int) error {
		if err := measure.Sleep(ctx, time.Until(start.Add(time.Duration(n)*time.Second/steadyRate))); err != nil {
			return err
		}
		made.Add(1)
		return f.write(context.WithoutCancel(ctx), n)
	})
	return err
}

// writeCost is given the share of a core that the fleet takes at idle.
func (f fleet) writeCost(ctx context.Context, idle float64) (report.Values, error) {
	var rate measure.Rate
	usage, err := f.Redis.During(ctx, func() (err error) {
		rate, err = measure.Loop(ctx, writers, f.time, func(n int) error { return f.write(ctx, n) })
		return err
	})
	var made atomic.Int64
	steady, steadyErr := f.Redis.During(ctx, func() error {
		stop := beside(ctx, func(ctx context.Context) error { return f.writeSteadily(ctx, &made) })
		return cmp.Or(measure.Sleep(ctx, f.time), stop())
	})
	cpu := cpuMicros(usage, f.resting+idle) / rate.Ops
	return report.Values{
		"per_second":    rate.PerSecond(),
		"commands":      usage.Commands / rate.Ops,
		"script_us":     measure.In(usage.ScriptTime, time.Microsecond) / rate.Ops,
		"cpu_us":        cpu,
		"ceiling":       (1 - idle) * 1e6 / cpu,
		"steady_cpu_us": cpuMicros(steady, f.resting+idle) / float64(made.Load()),
	}, cmp.Or(err, steadyErr)
}
