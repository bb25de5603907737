package endpoints

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/redisproc"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

type wrapper struct{ redis.UniversalClient }

func TestAnAcquisitionWaitsForAReplica(t *testing.T) {
	t.Parallel()
	counted := func(t testing.TB) *Redis {
		return Replicated(t).Behind(t, func(args []string) []string {
			if args[0] == "info" {
				return []string{"echo", "role:master\r\nconnected_slaves:1\r\n"}
			}
			return args
		})
	}
	starts := map[string]func(testing.TB) *Redis{
		"Redis": Replicated, "Kvrocks": own(redisproc.Kvrocks), "replicas only counted": counted,
	}
	for name, start := range starts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, start(t))
			Must(t, f.redis.Servers[1].Pause())
			for name, rdb := range map[string]redis.UniversalClient{"plain": f.redis.Client(t), "wrapped": wrapper{f.redis.Client(t)}} {
				_, err := f.locksOn(rdb, lock.Options{ReplicaWait: 50 * time.Millisecond}).Reentrant(name).TryLock(ctx)
				Equal(t, name+": not acquired", errors.Is(err, lock.ErrUnavailable), true)
			}
			f.onlyWarned()
		})
	}
}

func TestAnAcquisitionFailsIfThePrimaryIsDemoted(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Replicated(t))
	primary := f.redis.Servers[0]
	// Load the script into Redis first. Otherwise the WAIT that is pipelined after the NOSCRIPT
	// error could wait for the Client's earlier write.
	_, err := f.locks(lock.Options{ReplicaWait: -1}).Reentrant("other").TryLock(ctx)
	Must(t, err)
	Must(t, f.redis.Servers[1].Pause())
	mutex := f.locks(lock.Options{ReplicaWait: time.Hour, Timeout: time.Hour}).Reentrant("job")
	result := Go(func() error {
		_, err := mutex.TryLock(ctx)
		return err
	})
	Eventually(t, "the acquisition waits", func() bool {
		return primary.Admin.Exists(ctx, "job").Val() == 1 && primary.Info(ctx, "blocked_clients") == "1"
	})
	detach(t, primary.Admin)
	Equal(t, "not acquired", errors.Is(Receive(t, result), lock.ErrUnavailable), true)
	f.onlyWarned("Redis is unavailable")
}

func hangingUpAt(command string) func([]string) []string {
	return func(args []string) []string {
		if args[0] == command {
			return nil
		}
		return args
	}
}

func TestAnAcquisitionThatCannotWaitIsLoggedOnce(t *testing.T) {
	t.Parallel()
	denied := func(command string) func(*testing.T) redis.UniversalClient {
		return func(t *testing.T) redis.UniversalClient {
			r := Replicated(t)
			Must(t, r.Servers[0].Admin.ACLSetUser(ctx, "app", "on", ">secret", "~*", "allchannels", "+@all", "-"+command).Err())
			return r.Client(t, func(o *redis.UniversalOptions) {
				o.Username = "app"
				o.Password = "secret"
			})
		}
	}
	behind := func(rewrite func([]string) []string) func(*testing.T) redis.UniversalClient {
		return func(t *testing.T) redis.UniversalClient { return Replicated(t).Behind(t, rewrite).Client(t) }
	}
	wrappedCluster := func(t *testing.T) redis.UniversalClient { return wrapper{SharedCluster(t).Client(t)} }
	for name, c := range map[string]struct {
		connect func(*testing.T) redis.UniversalClient
		says    string
	}{
		"WAIT is denied":          {denied("wait"), "+wait"},
		"INFO is denied":          {denied("info"), "+info"},
		"WAIT is unknown":         {behind(refusing("ERR unknown command 'wait'", "wait")), "has no WAIT"},
		"INFO is hung up on":      {behind(hangingUpAt("info")), "has no INFO"},
		"WAIT is hung up on":      {behind(hangingUpAt("wait")), "has no WAIT"},
		"a wrapped ClusterClient": {wrappedCluster, "ClusterClient itself"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, nil)
			for _, pair := range f.mutexes(f.locksOn(c.connect(t), lock.Options{}), "a") {
				Must(t, pair[0].Do(ctx, func(context.Context) error { return nil }))
			}
			counts := [3]int{f.log.Count("level=WARN"), f.log.Count(c.says), f.log.Count("ReplicaWait")}
			Equal(t, "log: "+f.log.String(), counts, [3]int{1, 1, 1})
		})
	}
}
