// Package telemetrytest is a test rig. It gives the tests of both exporters the same workload.
package telemetrytest

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// Private is in every key, lock name and error of the workload. No exporter may show it.
const Private = "private"

// A Workload is a cache client and a lock client, on a Redis of their own.
type Workload struct {
	Redis  *redistest.Redis
	Caches *cache.Client
	Locks  *lock.Client

	rdb redis.UniversalClient
}

// Start returns clients that have done nothing yet.
func Start(t *testing.T) *Workload {
	w := &Workload{Redis: redistest.Real(t)}
	w.rdb = w.Redis.Client(t)
	w.Caches = w.cacheClient(t)
	var err error
	w.Locks, err = lock.NewClient(w.rdb, lock.Options{Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	redistest.Must(t, err)
	t.Cleanup(func() { _ = w.Locks.Close() })
	return w
}

func (w *Workload) cacheClient(t *testing.T) *cache.Client {
	c, err := cache.NewClient(w.rdb, cache.ClientOptions{Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	redistest.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// NewUsers returns a new cache called "users".
func NewUsers(t *testing.T, c *cache.Client) *cache.Cache[string, string] {
	users, err := cache.New(c, "users", cache.Options[string, string]{TTL: time.Hour, MaxLag: time.Hour})
	redistest.Must(t, err)
	return users
}

// Read makes the cache "users" miss twice, hit L1 three times and hit L2 once. One miss finds a bad
// entry, and its load fails. Each load calls inLoad. Read also adds a follower "shop", which leads
// with a lag of two seconds.
func (w *Workload) Read(ctx context.Context, t *testing.T, inLoad func(context.Context)) {
	users := NewUsers(t, w.Caches)
	status := func() (bool, time.Duration) { return true, 2 * time.Second }
	cacheaccess.Of[string](users).AddFollower(cacheaccess.Follower{Name: "shop", Status: status})

	// Another instance loads the key for the L2 hit. A Set would also send an invalidation, which
	// would arrive here at an unpredictable moment.
	loadRemote := func(context.Context, string) (string, error) { return "Bo", nil }
	_, err := NewUsers(t, w.cacheClient(t)).GetOrLoad(context.Background(), Private+"-remote", loadRemote)
	redistest.Must(t, err)
	redistest.Must(t, w.rdb.Set(ctx, "corral:{users:"+Private+"-bad}", "not an entry", 0).Err())

	errQuery := errors.New(Private + " query failed")
	get := users.Wrap(func(ctx context.Context, key string) (string, error) {
		inLoad(ctx)
		if key == Private+"-bad" {
			return "", errQuery
		}
		return "Ann", nil
	})
	for _, key := range []string{"", "", "", "", "-remote"} {
		_, err := get(ctx, Private+key)
		redistest.Must(t, err)
	}
	_, err = get(ctx, Private+"-bad")
	redistest.Equal(t, "the load fails", errors.Is(err, errQuery), true)
}

// Lock acquires a fenced lock, fails to acquire it again, and unlocks it. Then it acquires a simple
// lock and loses it.
func (w *Workload) Lock(ctx context.Context, t *testing.T) {
	fenced := w.Locks.Fenced(Private + "-fenced")
	lease, err := fenced.Lock(ctx)
	redistest.Must(t, err)
	_, err = fenced.TryLock(ctx)
	redistest.Equal(t, "the lock is taken", errors.Is(err, lock.ErrNotAcquired), true)
	redistest.Must(t, lease.Unlock(ctx))

	lease, err = w.Locks.Simple(Private + "-simple").Lock(ctx)
	redistest.Must(t, err)
	redistest.Must(t, w.rdb.Del(ctx, Private+"-simple").Err())
	redistest.Equal(t, "the lock is lost", errors.Is(lease.Unlock(ctx), lock.ErrNotHeld), true)
}

// OpenAndClose makes n caches whose names start with "tenant", loads a key in each, and closes it.
func (w *Workload) OpenAndClose(t *testing.T, n int) {
	for i := range n {
		c, err := cache.New(w.Caches, "tenant-"+strconv.Itoa(i), cache.Options[int, int]{TTL: time.Hour})
		redistest.Must(t, err)
		_, err = c.GetOrLoad(t.Context(), 1, func(context.Context, int) (int, error) { return 1, nil })
		redistest.Must(t, err)
		redistest.Must(t, c.Close())
	}
}
