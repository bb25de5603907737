package measure

import (
	"cmp"
	"sync"
	"time"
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

// Stampede releases the callers. It returns the number of loads, and how long
// after the end of the first each caller had its answer.
func (k *ColdKey) Stampede(callers int, read func(caller int) error) (loads int, late []time.Duration, err error) {
	answered, errs := make([]time.Time, callers), make([]error, callers)
	Herd(callers, time.Now(), func(caller int) {
		errs[caller] = read(caller)
		answered[caller] = time.Now()
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, at := range answered {
		late = append(late, at.Sub(k.loaded))
	}
	loads, k.loads = k.loads, 0
	return loads, late, cmp.Or(errs...)
}
