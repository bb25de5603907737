package lock_test

import (
	"testing"

	. "github.com/corral/corral/internal/redistest"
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
