package measure

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/corral/corral/bench/internal/redisenv"
	"github.com/corral/corral/bench/internal/report"
)

// A ColdKey measures herds of callers in this process that miss one key. The cache's loader must
// call Load.
type ColdKey struct {
	Latency time.Duration
	// MostLoads is the most loads that any herd has caused. A median would hide a rare second load.
	MostLoads float64

	herds  int // This counts the herds released so far.
	mu     sync.Mutex
	loads  int
	loaded time.Time // The first load ended at this time.
}

// Load sleeps for Latency, and counts one load.
func (k *ColdKey) Load() {
	time.Sleep(k.Latency)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.loads++
	if k.loads == 1 {
		k.loaded = time.Now()
	}
}

// Herds releases n herds one after another, or one herd if n is 0. It returns the medians of
// "loads", "commands", "p50_ms" and "p99_ms". The percentiles are of the time from the end of the
// first load to a caller's result. The herd number that read receives counts from 1 across all
// calls of Herds, so that read can give each herd a new key.
func (k *ColdKey) Herds(
	ctx context.Context, server *redisenv.Redis, n, callers int, read func(herd, caller int) error,
) (report.Values, error) {
	samples := make(Samples, max(n, 1))
	for i := range samples {
		k.herds++
		var err error
		if samples[i], err = k.release(ctx, server, callers, read); err != nil {
			return nil, err
		}
		k.MostLoads = max(k.MostLoads, samples[i]["loads"])
	}
	return samples.Medians(), nil
}

func (k *ColdKey) release(
	ctx context.Context, server *redisenv.Redis, callers int, read func(herd, caller int) error,
) (report.Values, error) {
	answered := make([]time.Time, callers)
	errs := make([]error, callers)
	runtime.GC()
	usage, err := server.During(ctx, func() error {
		Herd(callers, time.Now(), func(caller int) {
			errs[caller] = read(k.herds, caller)
			answered[caller] = time.Now()
		})
		return cmp.Or(errs...)
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	late := make([]time.Duration, callers)
	for caller, at := range answered {
		late[caller] = at.Sub(k.loaded)
	}
	values := report.Values{
		"loads": float64(k.loads), "commands": usage.Commands, "p50_ms": Millis(late, 50), "p99_ms": Millis(late, 99),
	}
	k.loads = 0
	return values, err
}
