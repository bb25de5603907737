package endpoints

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// detach makes server a replica of a port where nothing listens.
func detach(t *testing.T, server *redis.Client) {
	port, err := child.FreePort()
	Must(t, err)
	Must(t, server.Do(ctx, "replicaof", "127.0.0.1", port).Err())
}

func TestNothingIsReadFromAPrimaryWhoseNameHasMoved(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Replicated(t))
	old, newPrimary := f.redis.Servers[0], f.redis.Servers[1]
	var target atomic.Pointer[string]
	target.Store(&old.Addr)
	byName := func() redis.UniversalClient {
		return f.redis.Client(t, func(o *redis.UniversalOptions) {
			o.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, *target.Load())
			}
		})
	}
	reader := f.startOn(byName(), options{LocalBytes: -1, MaxLag: time.Hour})
	reader.oldest()
	single := f.startOn(byName(), options{LocalBytes: -1, MaxLag: time.Hour})
	batch := f.startOn(byName(), options{LocalBytes: -1, MaxLag: time.Hour})
	var mutexes [3]*lock.Mutex
	for i := range mutexes {
		mutexes[i] = f.locksOn(byName(), lock.Options{ReplicaWait: -1}).Reentrant(fmt.Sprint("lock ", i))
	}
	for _, m := range mutexes[:2] {
		f.take(m)
	}
	_, _, err := mutexes[2].Held(ctx)
	Must(t, err)
	Eventually(t, "the replica has it all", func() bool { return newPrimary.Admin.Exists(ctx, "lock 1").Val() == 1 })

	single.hitOften(single.first)
	batch.hitOften(batch.oldest)
	Must(t, newPrimary.Admin.Do(ctx, "replicaof", "no", "one").Err())
	detach(t, old.Admin)
	target.Store(&newPrimary.Addr)
	version := f.commit()
	Must(t, f.startOn(byName(), options{}).Delete(ctx, keys...))
	Equal(t, "a single plain read after the delete", single.first(), version)
	Equal(t, "a batch of them", batch.oldest(), version)
	Equal(t, "after the delete", reader.oldest(), version)

	newPrimary.Admin.Del(ctx, "lock 0", "lock 1")
	newPrimary.Admin.HSet(ctx, "lock 2", "another", 1)
	f.take(mutexes[0])
	for i, want := range map[int]bool{1: false, 2: true} {
		held, _, err := mutexes[i].Held(ctx)
		Equal(t, "held", fmt.Sprint(held, err), fmt.Sprint(want, nil))
	}
}

func TestAHungClusterPrimaryIsReplaced(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Cluster(t))
	f.timeout = time.Second
	hung, err := f.redis.Primary(f.prefix + ":{c}:ledger")
	Must(t, err)
	// Every reload of the slot map hangs, as it would if it queried the hung node.
	var stuck atomic.Bool
	over := make(chan struct{})
	defer close(over)
	rdb := f.redis.Client(t, func(o *redis.UniversalOptions) { o.ReadTimeout = -1 }).(*redis.ClusterClient)
	rdb.OnNewNode(func(node *redis.Client) {
		node.AddHook(beforeCommands(func(cmd redis.Cmder) {
			if cmd.Name() == "cluster" && stuck.Load() {
				<-over
			}
		}))
	})
	in := f.startOn(rdb, options{})
	mutex := f.locksOn(rdb, lock.Options{ReplicaWait: -1}).Reentrant("{c}" + f.prefix)
	works := func() bool {
		_, err := mutex.ForceUnlock(ctx)
		return errors.Join(err, in.Delete(ctx, keys...)) == nil
	}
	for range 20 { // These calls make the client discover the nodes.
		Eventually(t, "it works", works)
	}
	stuck.Store(true)
	Must(t, hung.Pause())
	Eventually(t, "it works again", works)
}

// beforeCommands is a go-redis hook that calls the function before each command.
type beforeCommands func(redis.Cmder)

func (beforeCommands) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h beforeCommands) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h(cmd)
		return next(ctx, cmd)
	}
}

func (h beforeCommands) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			h(cmd)
		}
		return next(ctx, cmds)
	}
}

func TestAFailedSaveIsAnOutage(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Real(t, "save 3600 1"))
	server, in := f.redis.Servers[0], f.start(options{})
	mutexes := f.mutexes(f.locks(lock.Options{Lease: time.Hour}), "a")
	var leases []*lock.Lease
	for _, pair := range mutexes {
		leases = append(leases, f.take(pair[0]))
	}
	Must(t, os.RemoveAll(server.Dir()))
	Must(t, server.Admin.BgSave(ctx).Err())
	Eventually(t, "the save fails", func() bool { return server.Info(ctx, "rdb_last_bgsave_status") == "err" })
	for _, lease := range leases {
		Equal(t, "Unlock finds an outage", errors.Is(lease.Unlock(ctx), lock.ErrUnavailable), true)
	}
	Equal(t, "so does Delete", errors.Is(in.Delete(ctx, "k"), cache.ErrUnavailable), true)
	in.oldest()

	Must(t, server.Admin.ConfigSet(ctx, "stop-writes-on-bgsave-error", "no").Err())
	for kind, pair := range mutexes {
		Eventually(t, kind+" is released", func() bool {
			held, _, err := pair[0].Held(ctx)
			return !held && err == nil
		})
	}
	Eventually(t, "the delete is delivered", func() bool { return in.client.Status().Pending == 0 })
	f.onlyWarned("Redis is unavailable")
}

func TestAProxysDeadShardIsAnOutage(t *testing.T) {
	t.Parallel()
	f := newFleet(t, twemproxy("{}").start(t))
	mutex := f.locks(lock.Options{Lease: time.Hour, ReplicaWait: -1}).Reentrant("job")
	held, shards := f.take(mutex), f.redis.Servers[1:]
	for _, shard := range shards {
		Must(t, shard.Admin.Save(ctx).Err())
		shard.Kill()
	}
	Equal(t, "Unlock finds an outage", errors.Is(held.Unlock(ctx), lock.ErrUnavailable), true)
	for _, shard := range shards {
		Must(t, shard.Restart())
	}
	Eventually(t, "it is released", func() bool {
		held, _, err := mutex.Held(ctx)
		return !held && err == nil
	})
}

func TestAReadersReleaseTidiesThoughItsReplyIsLost(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Start(t))
	rdb, net := f.redis.FaultyClient(t)
	read, _ := f.locksOn(rdb, lock.Options{Lease: time.Hour, ReplicaWait: -1}).ReadWrite("rw")
	_, err := read.TryLock(ctx, lock.FixedLease(time.Minute))
	Must(t, err)
	long := f.take(read)
	lost := net.LoseReply(faultnet.Script("read"))
	Must(t, long.Unlock(ctx))
	Receive(t, lost.Reached())
	_, left, err := read.Held(ctx)
	Equal(t, "it lasts as long as the other reader's lease", left <= time.Minute && err == nil, true)
}

func TestBlockingCommandsFillThePool(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Real(t))
	rdb := f.redis.Client(t, func(o *redis.UniversalOptions) {
		o.PoolSize = 2
		o.PoolTimeout = time.Hour
	})
	in := f.startOn(rdb, options{})
	mutex := f.locksOn(rdb, lock.Options{Lease: lease}).Reentrant("job")
	held := f.take(mutex)
	for range 2 {
		go rdb.BLPop(ctx, 0, "nothing")
	}
	Eventually(t, "the pool is full", func() bool { return f.redis.Servers[0].Info(ctx, "blocked_clients") == "2" })
	time.Sleep(lease)
	Must(t, held.Unlock(ctx))
	Must(t, f.take(mutex).Unlock(ctx))
	Must(t, in.Delete(ctx, "k"))
}

func TestAFrozenReplicaCostsNoLockThatIsHeld(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Replicated(t))
	locks := f.locks(lock.Options{Lease: lease, ReplicaWait: f.timeout})
	held := f.take(locks.Reentrant("held"))
	Must(t, f.redis.Servers[1].Pause())
	for i := range 16 {
		locks.Reentrant(fmt.Sprint(i)).LockAsync(ctx)
		time.Sleep(lease / 16)
	}
	time.Sleep(lease / 2)
	Must(t, held.Unlock(ctx))
	Must(t, f.redis.Servers[1].Resume())
}

func TestAMissingSubscribeIsLeftAlone(t *testing.T) {
	t.Parallel()
	for name, refuse := range map[string]func([]string) []string{
		"an error":  refusing("ERR unknown command 'subscribe'", "subscribe"),
		"a hang-up": func([]string) []string { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var tries atomic.Int32
			f := newFleet(t, Start(t).Behind(t, func(args []string) []string {
				if args[0] != "subscribe" {
					return args
				}
				tries.Add(1)
				return refuse(args)
			}))
			f.start(options{})
			Eventually(t, "it is logged", func() bool { return f.log.Count(noSubscribe) > 0 })
			time.Sleep(lease)
			Equal(t, fmt.Sprint(tries.Load(), " tries are few"), tries.Load() <= 6, true)
			Equal(t, "warnings", f.log.Count("level=WARN"), 1)
		})
	}
}

func TestARefusedDeleteBacksOff(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Real(t, "user app on >secret ~* allchannels +@all"))
	rdb, net := f.redis.FaultyClient(t, func(o *redis.UniversalOptions) {
		o.Username = "app"
		o.Password = "secret"
	})
	in := f.startOn(rdb, options{})
	admin := f.redis.Servers[0].Admin
	Must(t, in.Delete(ctx, "k"))
	in.awaitCurrent()
	Must(t, admin.ACLSetUser(ctx, "app", "-del").Err())
	tries := net.Count(faultnet.Script("delete"))
	began := time.Now()
	Equal(t, "the write fails", in.Delete(ctx, "k") != nil, true)
	Eventually(t, "four more tries", func() bool { return tries.Commands.Load() >= 5 })
	Equal(t, "the pauses grew", time.Since(began) >= 1500*time.Millisecond, true)
	Equal(t, "log: "+f.log.String(), [2]int{f.log.Count("level=WARN"), f.log.Count("check the user's ACL")}, [2]int{1, 1})
	Must(t, admin.ACLSetUser(ctx, "app", "+del").Err())
	Eventually(t, "it is delivered", func() bool { return in.client.Status().Pending == 0 })
}

func TestShardsThatAppearLaterAreNoticed(t *testing.T) {
	t.Parallel()
	var sharded atomic.Bool
	f := newFleet(t, Real(t).Behind(t, func(args []string) []string {
		// A fetch of one key names three Redis keys, or four if it also reads the invalidation log.
		if sharded.Load() && faultnet.Script("fetch")(args) && args[2] != "3" {
			return faultnet.Refusal("CROSSSLOT Keys in request don't hash to the same slot")
		}
		return args
	}))
	in := f.start(options{LocalBytes: -1})
	in.oldest()
	Equal(t, "it is taken for one server", strings.Contains(f.log.String(), "shards"), false)
	sharded.Store(true)
	in.oldest()
	before := f.loaded()
	in.oldest()
	Equal(t, "loads once it is known", f.loaded()-before, 0)
}
