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

// A ColdKey watches a herd in this process miss one key. Its loader calls Load.
type ColdKey struct {
	Latency time.Duration

	mu     sync.Mutex
	loads  int
	loaded time.Time // when the first load ended
}

// Load takes Latency, and is counted.
func (k *ColdKey) Load() {
	time.Sleep(k.Latency)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.loads++; k.loads == 1 {
		k.loaded = time.Now()
	}
}

// Stampede releases the callers. Its figures are "loads", "commands", and "p50_ms"
// and "p99_ms" of the time from the end of the first load to a caller's answer.
func (k *ColdKey) Stampede(ctx context.Context, server *redisenv.Redis, callers int, read func(caller int) error) (report.Values, error) {
	answered, errs := make([]time.Time, callers), make([]error, callers)
	runtime.GC()
	usage, err := server.During(ctx, func() error {
		Herd(callers, time.Now(), func(caller int) {
			errs[caller] = read(caller)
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
