package sim

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/redisx/embedded"
	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// A synctest bubble's clock starts before the process did. Leases must work there too, since users
// run their own tests in bubbles.
func TestFixedLeaseEndsInABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{plan: plan{Latency: ms}, redis: embedded.NewServer(), origin: time.Now()}
		defer w.end()
		rdb, network := w.connect(1)
		defer network.unplug()
		defer rdb.Close()
		client, err := lock.NewClient(rdb, lock.Options{})
		redistest.Must(t, err)
		defer client.Close()

		lease, err := client.Simple("job").Lock(t.Context(), lock.FixedLease(10*time.Second))
		redistest.Must(t, err)
		time.Sleep(8900 * ms)
		redistest.Must(t, lease.Context().Err())
		time.Sleep(200 * ms) // A fixed lease ends a tenth early.
		if cause := context.Cause(lease.Context()); !errors.Is(cause, lock.ErrLost) {
			t.Errorf("after 9.1s of 10s the lease's context has the cause %v, want ErrLost", cause)
		}
	})
}
