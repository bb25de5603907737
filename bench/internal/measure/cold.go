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

// A ColdKey watches herds in this process miss a key. Its loader calls Load.
type ColdKey struct {
	Latency time.Duration
	// MostLoads is the most that any herd has caused. A median would hide a rare second load.
	MostLoads float64

	herds  int // so far
	mu     sync.Mutex
	loads  int
	loaded time.Time // when the first load ended
}

// Load takes Latency, and is counted.
func (k *ColdKey) Load() {
	time.Sleep(k.Latency)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.loads++
	if k.loads == 1 {
		k.loaded = time.Now()
	}
}

// Herds releases n herds in turn, or one if n is 0, and returns the medians of
// "loads", "commands", and "p50_ms" and "p99_ms" of the time from the end of the
// first load to a caller's answer. herd counts from 1 over all calls, so that read
// can give each a new key.
func (k *ColdKey) Herds(ctx context.Context, server *redisenv.Redis, n, callers int, read func(herd, caller int) error) (report.Values, error) {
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

func (k *ColdKey) release(ctx context.Context, server *redisenv.Redis, callers int, read func(herd, caller int) error) (report.Values, error) {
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
	values := report.Values{"loads": float64(k.loads), "commands": usage.Commands, "p50_ms": Millis(late, 50), "p99_ms": Millis(late, 99)}
	k.loads = 0
	return values, err
}
