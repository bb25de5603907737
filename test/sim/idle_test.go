package sim

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/redisx/embedded"
	"github.com/corral/corral/internal/testenv/history"
	"github.com/corral/corral/internal/testenv/redistest"
)

// A quietFleet has two Clients and no background workload. Its database has one version for all
// keys.
type quietFleet struct {
	*world
	t              *testing.T
	reader, writer *cache.Client
	version        atomic.Int64
}

const readerProcess = 1

func inQuietFleet(t *testing.T, test func(*quietFleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &quietFleet{world: &world{plan: plan{Latency: ms}, redis: embedded.NewServer(), origin: time.Now()}, t: t}
		defer f.end()
		for i, client := range []**cache.Client{&f.reader, &f.writer} {
			rdb, network := f.connect(uint16(readerProcess + i))
			defer network.unplug()
			defer rdb.Close()
			var err error
			*client, err = cache.NewClient(rdb, cache.ClientOptions{})
			redistest.Must(t, err)
			defer (*client).Close()
		}
		test(f)
	})
}

func (f *quietFleet) open(client *cache.Client, name string, opts cache.Options[int, int64]) *cache.Cache[int, int64] {
	opts.TTL = max(opts.TTL, time.Second)
	opts.MaxLag = time.Second
	c, err := cache.New(client, name, opts)
	redistest.Must(f.t, err)
	return c
}

func (f *quietFleet) read(c *cache.Cache[int, int64]) int64 {
	v, err := c.GetOrLoad(context.Background(), 1, func(context.Context, int) (int64, error) {
		time.Sleep(20 * ms)
		return f.version.Load(), nil
	})
	redistest.Must(f.t, err)
	return v
}

// countGoroutines counts all goroutines except those of miniredis and the network. Those depend on
// the number of connections, which depends on scheduling.
func countGoroutines() (n int) {
	stacks := make([]byte, 4<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	for stack := range strings.SplitSeq(string(stacks), "\n\n") {
		if !strings.Contains(stack, "miniredis") && !strings.Contains(stack, "(*relay)") {
			n++
		}
	}
	return n
}

func TestUnreadCachesCostTheSameHoweverMany(t *testing.T) {
	const caches, seconds = 40, 10
	inQuietFleet(t, func(f *quietFleet) {
		time.Sleep(time.Second)
		goroutines := countGoroutines()
		for i := range caches {
			f.read(f.open(f.reader, fmt.Sprint(i), cache.Options[int, int64]{Strict: i%2 == 0}))
		}
		time.Sleep(10*time.Second + 100*ms)
		commands := f.redis.CommandCount()
		time.Sleep(seconds * time.Second)
		if perSecond := (f.redis.CommandCount() - commands) / seconds; perSecond > 20 {
			t.Errorf("%d commands a second", perSecond)
		}
		if more := countGoroutines() - goroutines; more >= caches {
			t.Errorf("%d more goroutines", more)
		}
		status := f.reader.Status()
		redistest.Equal(t, "healthy", status.Reachable && status.Lag < time.Second, true)
	})
}

func TestFirstReadAfterIdlingSeesAWriteWhoseNotificationWasLost(t *testing.T) {
	for name, opts := range map[string]cache.Options[int, int64]{
		"plain":                 {TTL: time.Hour},
		"Strict":                {TTL: time.Hour, Strict: true},
		"with a stale fallback": {StaleIfError: time.Hour, SoftTimeout: time.Microsecond},
	} {
		t.Run(name, func(t *testing.T) {
			inQuietFleet(t, func(f *quietFleet) {
				read := f.open(f.reader, "c", opts)
				written := f.open(f.writer, "c", opts)
				time.Sleep(time.Second)
				f.read(read)
				f.begin(&fault{kind: notificationsLost, Injection: history.Injection{Process: readerProcess}}, time.Hour)
				time.Sleep(10 * time.Second)
				// Wait for the idle cache's next poll, so that the one after it is 2 s away.
				for read.Stats().Lag == 0 {
					time.Sleep(10 * ms)
				}
				time.Sleep(100 * ms)
				f.version.Add(1)
				redistest.Must(t, written.Delete(context.Background(), 1))
				if !opts.Strict {
					time.Sleep(time.Second)
				}
				redistest.Equal(t, "version", f.read(read), 1)
			})
		})
	}
}
