package cache_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover promise 5: Redis can fail without taking the service down.

// withShortTimeout gives the fleet a Timeout that a test can wait out.
func withShortTimeout(f *fleet) *fleet {
	f.timeout = time.Second
	return f
}

// awaitService returns once the instance stores what it loads.
func (in *instance) awaitService() {
	f, tries := in.fleet, 0
	f.t.Helper()
	Eventually(f.t, "normal service resumes", func() bool {
		tries++
		key := fmt.Sprintf("probe %p %d", in, tries)
		stored := in.tryRead(key).err == nil && f.inL2(key)
		status := in.client.Status()
		return stored && status.Reachable && status.Pending == 0
	})
}

func TestFrozenRedis(t *testing.T) {
	f := withShortTimeout(realServer(t))
	// The go-redis client has no read timeout, so only Corral's Timeout can end a call.
	a := f.start(options{MaxLag: time.Hour}, func(o *redis.UniversalOptions) { o.ReadTimeout = -1 })
	a.read("cached")
	Must(t, f.redis.Servers[0].Pause())
	for _, key := range numbered(3) {
		Equal(t, "a cold read", Receive(t, a.goRead(key)), result{})
	}
	Equal(t, "reachable after three failures", a.client.Status().Reachable, false)

	sent := a.net.Count(faultnet.Script())
	for _, key := range numbered(100) {
		a.read(key)
		a.read(key)
		Equal(t, "loads", f.db.loadsOf(key), 1)
	}
	_, _, err := a.Get(ctx, "cold")
	wantError(t, err, cache.ErrUnavailable)
	wantError(t, a.Set(ctx, "cached", 5), cache.ErrUnavailable)
	Equal(t, "scripts sent while it is down", sent.Commands.Load(), 0)

	Must(t, f.redis.Servers[0].Resume())
	Eventually(t, "a probe notices", func() bool { return a.client.Status().Reachable })
	a.awaitService()
	Equal(t, "log lines", a.log.Count("is unavailable"), a.log.Count("available again"))
}

func TestFailedWriteIsDeliveredBeforeL2IsTrusted(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		a := f.start(tagged(options{}))
		b := f.start(tagged(options{}))
		a.read("k")
		b.read("k")
		a.net.Reset(faultnet.All)
		wantError(t, write(a), cache.ErrUnavailable)
		Equal(t, "pending", a.client.Status().Pending, 1)

		redelivery := a.net.HoldRequest(faultnet.Script("delete", "append"))
		a.net.Heal()
		Receive(t, redelivery.Reached())
		Equal(t, "the writer, while L2 has the older value", a.read("k"), 1)
		redelivery.Release()
		b.awaitValue("k", 1)
		Must(t, a.client.Shutdown(ctx))
	})
}

func TestTooManyFailedWritesBecomeAClear(t *testing.T) {
	f := oneServer(t)
	a, b := f.start(options{}), f.start(options{})
	b.read("7")
	f.db.commit("7")
	a.net.Reset(faultnet.All)
	wantError(t, a.Delete(ctx, numbered(10_001)...), cache.ErrUnavailable)
	Equal(t, "pending", a.client.Status().Pending, 1)
	a.net.Heal()
	b.awaitValue("7", 1)
}

func TestShutdownReportsWhatIsLeft(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	a.net.Reset(faultnet.All)
	wantError(t, a.Delete(ctx, "a", "b"), cache.ErrUnavailable)
	ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	err := a.client.Shutdown(ctx)
	wantError(t, err, cache.ErrUnavailable)
	Equal(t, "the error counts the invalidations", strings.Contains(err.Error(), "2 invalidations"), true)
	wantError(t, a.tryRead("a").err, cache.ErrClosed)
}

func TestCloseTriesOnceMoreToDeliver(t *testing.T) {
	f := realServer(t)
	a := f.start(options{})
	a.read("k")
	Must(t, f.admin.Do(ctx, "ACL", "SETUSER", "default", "-del").Err())
	wantError(t, a.Delete(ctx, "k"), cache.ErrUnavailable)
	// A refused retry doubles the pause before the next, so Close comes first.
	Eventually(t, "a retry has been refused", func() bool { return a.log.Count("a write stays pending") > 0 })
	Must(t, f.admin.Do(ctx, "ACL", "SETUSER", "default", "+del").Err())
	Must(t, a.client.Close())
	Equal(t, "left in L2", f.inL2("k"), false)
}

func TestRedisLosesData(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*fleet) error{
		"FLUSHALL":     func(f *fleet) error { return f.admin.FlushAll(ctx).Err() },
		"SCRIPT FLUSH": func(f *fleet) error { return f.admin.ScriptFlush(ctx).Err() },
		"evicted log":  func(f *fleet) error { return f.admin.Del(ctx, f.logKey()).Err() },
		"foreign log":  func(f *fleet) error { return f.admin.Set(ctx, f.logKey(), "x", 0).Err() },
		"rollback":     func(f *fleet) error { return f.redis.Servers[0].Restart() },
	} {
		for _, write := range []string{"Delete", "Clear"} {
			t.Run(name+" after "+write, func(t *testing.T) {
				f := realServer(t)
				opts := options{MaxLag: 400 * time.Millisecond}
				a := f.start(opts)
				b := f.start(opts)
				cut := f.start(opts)
				cut.read("k")
				Must(t, f.admin.Save(ctx).Err())
				cut.net.Reset(faultnet.All)
				f.db.commit("k")
				Must(t, writes[write](a))
				Must(t, lose(f))

				lost := time.Now()
				cut.net.Heal()
				a.awaitCurrent(lost)
				recovered := time.Now()
				for _, in := range []*instance{cut, b, a} {
					in.awaitCurrent(recovered)
				}
				epoch := f.admin.HGet(ctx, f.logKey(), "epoch").Val()
				for _, in := range []*instance{cut, b, a} {
					Equal(t, "value", in.read("k"), 1)
					in.awaitCurrent(time.Now())
				}
				Equal(t, "the epoch once all have polled again", f.admin.HGet(ctx, f.logKey(), "epoch").Val(), epoch)
			})
		}
	}
}

func TestRedisAtMaxmemory(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{
		"noeviction", "allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl",
	} {
		t.Run(policy, func(t *testing.T) {
			f := realServer(t, "maxmemory-policy "+policy)
			a := f.start(options{MaxLag: time.Second})
			b := f.start(options{MaxLag: time.Second})
			b.read("k")
			Must(t, f.admin.ConfigSet(ctx, "maxmemory", "1").Err())
			for version := 1; version <= 3; version++ {
				a.update("k")
				Equal(t, "the writer", a.read("k"), version)
				b.awaitCurrent(time.Now())
				Equal(t, "the other", b.read("k"), version)
			}
			// Under an evicting policy, the Set may also return nil because its lock was evicted.
			if err := a.Set(ctx, "k", 9); err != nil || policy == "noeviction" {
				wantError(t, err, cache.ErrUnavailable)
			}
			Equal(t, "after a Set that failed", a.read("k"), 3)
			Equal(t, "log lines", a.log.Count("maxmemory-policy"), 1)
		})
	}
}

func TestDeadShardLeavesTheRestWorking(t *testing.T) {
	t.Parallel()
	f := withShortTimeout(newFleet(t, SharedCluster(t)))
	a := f.start(options{MaxLag: time.Hour})
	logNode, err := f.redis.Primary(f.logKey())
	Must(t, err)
	onDeadNode := f.keyAwayFrom(logNode.Addr)
	dead, err := f.redis.Primary(f.entryKey(onDeadNode))
	Must(t, err)

	a.net.Cut(dead.Addr)
	Eventually(t, "the shard is known to be down", func() bool {
		_, _, err := a.Get(ctx, onDeadNode)
		wantError(t, err, cache.ErrUnavailable)
		return !a.client.Status().Reachable
	})
	elsewhere := f.keyAwayFrom(dead.Addr)
	Eventually(t, "a key on another shard is stored", func() bool {
		return a.Delete(ctx, elsewhere) == nil && a.read(elsewhere) == 0 && f.inL2(elsewhere)
	})
	a.net.Heal()
	a.awaitService()
}

func TestSubscriberThatMissesNotificationsReconnects(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	b := f.start(options{MaxLag: 100 * time.Millisecond})
	b.net.DropMessages()
	resubscribed := b.net.HoldRequest(func(args []string) bool { return args[0] == "subscribe" })
	Eventually(t, "it subscribes again", func() bool {
		a.update("k")
		select {
		case <-resubscribed.Reached():
			return true
		case <-time.After(300 * time.Millisecond):
			return false
		}
	})
}

func TestPromisesThroughTopologyChanges(t *testing.T) {
	t.Parallel()
	failover := func(f *fleet) error { return f.redis.Failover(f.logKey()) }
	for name, c := range map[string]struct {
		start  func(testing.TB) *Redis
		change func(*fleet) error
	}{
		"sentinel failover": {Sentinel, failover},
		"cluster failover":  {Cluster, failover},
		"slot migration": {Cluster, func(f *fleet) error {
			// The pause lets traffic meet the redirects.
			halfway := func() { time.Sleep(100 * time.Millisecond) }
			return errors.Join(f.redis.MigrateSlot(f.logKey(), halfway), f.redis.MigrateSlot(f.entryKey("k"), halfway))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, c.start(t))
			f.timeout = 3 * time.Second
			fromReplicas := func(o *redis.UniversalOptions) { o.ReadOnly = o.IsClusterMode }
			a := f.start(options{}, fromReplicas)
			b := f.start(options{MaxLag: time.Second}, fromReplicas)
			changed := Go(func() error { return errors.Join(c.change(f), f.redis.AwaitHealthy()) })
			for version := 1; len(changed) == 0; version++ {
				f.db.commit("k")
				// A failover may refuse the Delete, or lose it.
				_ = a.Delete(ctx, "k")
				b.read("k")
				a.read("k")
				time.Sleep(5 * time.Millisecond)
			}
			Must(t, <-changed)
			a.awaitService()
			b.awaitService()

			a.update("k")
			b.awaitCurrent(time.Now())
			Equal(t, "value", b.read("k"), f.db.versions["k"])
			load := a.holdLoad("herd")
			waiter := b.goRead("herd")
			f.awaitWaiter("herd")
			load.finish(nil)
			Receive(t, waiter)
			Equal(t, "loads", f.db.loadsOf("herd"), 1)
			Eventually(t, "a write arrives by notification, with no poll", func() bool {
				b.read("notified")
				polls := b.net.Count(faultnet.Script("poll"))
				entries := b.Stats().LocalEntries
				a.update("notified")
				time.Sleep(20 * time.Millisecond)
				return b.Stats().LocalEntries < entries && polls.Commands.Load() == 0
			})
		})
	}
}

func TestLongMigrationIsNoOutage(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Cluster(t))
	f.timeout = 2 * time.Second
	a := f.start(options{LocalBytes: -1})
	a.read("k")
	Must(t, f.redis.MigrateSlot(f.entryKey("k"), func() {
		for range 3 {
			a.read("k")
		}
	}))
	Equal(t, "outages logged", a.log.Count("is unavailable"), 0)
}

// A ReadOnly client's scripts are not redirected by a primary that has become a replica.
func TestDemotedClusterNodeServesNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Cluster(t))
	a := f.start(options{LocalBytes: -1, MaxLag: time.Hour}, func(o *redis.UniversalOptions) { o.ReadOnly = true })
	logNode, err := f.redis.Primary(f.logKey())
	Must(t, err)
	key := f.keyAwayFrom(logNode.Addr)
	a.read(key)
	old, err := f.redis.Primary(f.entryKey(key))
	Must(t, err)
	Must(t, errors.Join(f.redis.Failover(f.entryKey(key)), f.redis.AwaitHealthy()))

	// A wrong password keeps the demoted node from replicating.
	Must(t, old.Admin.ConfigSet(ctx, "masterauth", "wrong").Err())
	Must(t, old.Admin.ClientKillByFilter(ctx, "type", "master").Err())
	f.start(options{}).update(key)
	Equal(t, "value", a.read(key), 1)
	Eventually(t, "it is stored on the new primary", func() bool { return a.read(key) == 1 && f.inL2(key) })
}
