package lock_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

func BenchmarkUncontended(b *testing.B) {
	locks, err := lock.NewClient(Real(b).Client(b), lock.Options{})
	Must(b, err)
	defer locks.Close()
	for name, m := range map[string]*lock.Mutex{"simple": locks.Simple("s"), "reentrant": locks.Reentrant("r"), "fair": locks.Fair("f")} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				lease, err := m.Lock(ctx)
				Must(b, err)
				Must(b, lease.Unlock(ctx))
			}
		})
	}
}

// BenchmarkContended has eight goroutines, on one Client or on four, take turns at one lock.
func BenchmarkContended(b *testing.B) {
	for topology, start := range map[string]func(testing.TB) *Redis{"single": Start, "replicated": Replicated} {
		r := start(b)
		contend(b, r, 1, (*lock.Client).Reentrant) // A new replica takes a second to acknowledge a lock.
		for kind, mutex := range map[string]func(*lock.Client, string) *lock.Mutex{
			"reentrant": (*lock.Client).Reentrant, "fair": (*lock.Client).Fair,
		} {
			b.Run(topology+"/"+kind+"/1", func(b *testing.B) { contend(b, r, 1, mutex) })
			b.Run(topology+"/"+kind+"/4", func(b *testing.B) { contend(b, r, 4, mutex) })
		}
	}
}

func contend(b *testing.B, r *Redis, clients int, mutex func(*lock.Client, string) *lock.Mutex) {
	var turns atomic.Int64
	var workers sync.WaitGroup
	for range clients {
		locks, err := lock.NewClient(r.Client(b), lock.Options{})
		Must(b, err)
		defer locks.Close()
		for range 8 / clients {
			workers.Go(func() {
				for turns.Add(1) <= int64(b.N) {
					if err := mutex(locks, "busy").Do(ctx, func(context.Context) error { return nil }); err != nil {
						b.Error(err)
					}
				}
			})
		}
	}
	workers.Wait()
}
