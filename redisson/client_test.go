package redisson

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/redisproc"
	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// wantWriteOn checks that a write through rdb lands on server, as its primary.
func wantWriteOn(t *testing.T, rdb redis.UniversalClient, server *redisproc.Server) {
	t.Helper()
	value := fmt.Sprint(time.Now().UnixNano())
	redistest.Must(t, rdb.Set(t.Context(), "k", value, 0).Err())
	redistest.Equal(t, "the value on "+server.Addr, server.Admin.Get(t.Context(), "k").Val(), value)
	redistest.Equal(t, "its role", server.Info(t.Context(), "role"), "master")
}

func TestParseDialsNothing(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t).Servers[0]
	before := s.Info(t.Context(), "total_connections_received")
	for mode, key := range addressKeys {
		mustParse(t, fmt.Sprintf("%s: {%s: %s, masterName: m, connectionMinimumIdleSize: 2, masterConnectionMinimumIdleSize: 2}",
			mode, key, addressList(s)))
	}
	redistest.Equal(t, "connections", s.Info(t.Context(), "total_connections_received"), before)
}

func TestSingleServer(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t, "requirepass 012345", "user app on >p@ss ~* &* +@all", "user open on nopass ~* +@all").Servers[0]
	for _, c := range []struct{ userInfo, keys, want string }{
		{"", "password: 012345", "user=default"},
		{"", "username: app, password: p@ss", "user=app"},
		{"app:p%40ss@", "password: other", "user=app"},
		{"", "username: open", "user=open"},
		{"012345@", "database: 5", " db=5 "},
		{":012345@", "clientName: billing", " name=billing "},
	} {
		rdb := connect(t, "singleServerConfig: {address: 'redis://%s%s', %s}", c.userInfo, s.Addr, c.keys)
		if info, err := rdb.Do(t.Context(), "client", "info").Text(); !strings.Contains(info, c.want) {
			t.Errorf("%s: got %q, %v; want %q", c.keys, info, err, c.want)
		}
	}
	rdb := connect(t, "singleServerConfig: {address: 'redis://%s', password: %s}", s.Addr, secret)
	wantError(t, rdb.Ping(t.Context()).Err(), "WRONGPASS")
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "corral") // The path of t.TempDir can be too long for a socket.
	redistest.Must(t, err)
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "s")
	s := redistest.Real(t, "unixsocket "+socket).Servers[0]
	wantWriteOn(t, connect(t, "singleServerConfig: {address: 'redis+uds://%s'}", socket), s)
}

func TestAContextsDeadlineEndsACall(t *testing.T) {
	t.Parallel()
	rdb := connect(t, "singleServerConfig: {address: %s, timeout: 3600000}", addressList(redistest.Real(t).Servers...))
	redistest.Must(t, rdb.Ping(t.Context()).Err())
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if redistest.Receive(t, redistest.Go(func() error { return rdb.Do(ctx, "blpop", "never", 0).Err() })) == nil {
		t.Error("BLPOP of an empty list succeeded")
	}
}

func TestMasterSlave(t *testing.T) {
	t.Parallel()
	servers := redistest.Replicated(t).Servers
	rdb := connect(t, "masterSlaveServersConfig: {masterAddress: %s, slaveAddresses: %s, readMode: SLAVE}",
		addressList(servers[0]), addressList(servers[1]))
	wantWriteOn(t, rdb, servers[0])
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	r, ctx := redistest.Sentinel(t), t.Context()
	file := "sentinelServersConfig: {masterName: " + redisproc.MasterName + ", sentinelAddresses: " + addressList(r.Sentinels...) + ", %s}"
	var rdb redis.UniversalClient
	for _, readMode := range []string{"MASTER", "MASTER_SLAVE", "SLAVE"} {
		rdb = connect(t, file, "retryAttempts: 0, readMode: "+readMode)
		for range 10 {
			wantWriteOn(t, rdb, r.Servers[0])
		}
	}
	redistest.Must(t, connect(t, file, "database: 2").Set(ctx, "in2", 1, 0).Err())
	redistest.Equal(t, "database 2 has a key", strings.HasPrefix(r.Servers[0].Info(ctx, "db2"), "keys=1,"), true)

	redistest.Must(t, r.Failover("k"))
	redistest.Eventually(t, "writes reach the new primary", func() bool {
		return rdb.Set(ctx, "moved", 1, 0).Err() == nil && r.Servers[1].Admin.Exists(ctx, "moved").Val() == 1
	})
}

func TestSentinelPasswords(t *testing.T) {
	t.Parallel()
	r, ctx := redistest.Sentinel(t), t.Context()
	watcher := r.Sentinels[0].Admin
	redistest.Must(t, r.Servers[0].Admin.Do(ctx, "acl", "setuser", "app", "on", ">data", "~*", "+@all").Err())
	whoAmI := func(keys string) (string, error) {
		return connect(t, "sentinelServersConfig: {masterName: %s, sentinelAddresses: %s, "+
			"username: app, password: data, clientName: svc, retryAttempts: 0, %s}",
			redisproc.MasterName, addressList(r.Sentinels[0]), keys).Do(ctx, "client", "info").Text()
	}
	for _, c := range []struct {
		name string
		acl  []any
		keys string
	}{
		{"no password", []any{"default", "nopass"}, ""},
		{"the servers' password", []any{"default", ">data"}, ""},
		{"its own password", []any{"default", "resetpass", ">watch"}, "sentinelPassword: watch"},
		{"its own user", []any{"guard", "on", ">g", "allchannels", "+@all"}, "sentinelUsername: guard, sentinelPassword: g"},
		{"the servers' user", []any{"app", "on", ">data", "allchannels", "+@all"}, ""},
	} {
		redistest.Must(t, watcher.Do(ctx, append([]any{"acl", "setuser"}, c.acl...)...).Err())
		if info, err := whoAmI(c.keys); !strings.Contains(info, "user=app") || !strings.Contains(info, "name=svc") {
			t.Errorf("a Sentinel with %s: got %q, %v", c.name, info, err)
		}
	}
	_, err := whoAmI("sentinelPassword: " + secret)
	wantError(t, err, "WRONGPASS")
}

// The node announces a port that the test reserves but does not serve, and natMap translates that
// port to the real one.
func TestClusterBehindNAT(t *testing.T) {
	t.Parallel()
	decoy, err := net.Listen("tcp", "127.0.0.1:0")
	redistest.Must(t, err)
	defer decoy.Close()
	announce := fmt.Sprint("cluster-announce-port ", decoy.Addr().(*net.TCPAddr).Port)
	s := redistest.Real(t, "cluster-enabled yes", "cluster-announce-ip 127.0.0.1", announce, "user app on >pw ~* +@all").Servers[0]
	redistest.Must(t, s.Admin.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	redistest.Eventually(t, "the cluster is up", func() bool { return s.Admin.Exists(t.Context(), "k").Err() == nil })

	const file = "clusterServersConfig: {nodeAddresses: %s, username: app, password: pw, %s}"
	pairs := fmt.Sprintf("{'%s': '%s'}", decoy.Addr(), s.Addr)
	for _, keys := range []string{"natMap: " + pairs, "natMapper: !<org.redisson.api.HostPortNatMapper> {hostsPortMap: " + pairs + "}"} {
		rdb := connect(t, file, addressList(s), keys)
		wantWriteOn(t, rdb, s)
		node, err := rdb.(*redis.ClusterClient).MasterForKey(t.Context(), "k")
		redistest.Must(t, err)
		redistest.Equal(t, "the announced address", node.Options().Addr, decoy.Addr().String())
		redistest.Equal(t, "the user", node.Do(t.Context(), "acl", "whoami").Val(), any("app"))
		redistest.Equal(t, "ContextTimeoutEnabled", node.Options().ContextTimeoutEnabled, true)
	}
}

func TestHostNatMapperKeepsThePort(t *testing.T) {
	nat := deploymentOf(t, "replicatedServersConfig: {nodeAddresses: 'redis://a:1', "+
		"natMapper: !<org.redisson.api.HostNatMapper> {hostsMap: {a: b}}}").dialer.nat
	redistest.Equal(t, "mapped", nat.translate("a:7"), "b:7")
	redistest.Equal(t, "not mapped", nat.translate("c:7"), "c:7")
}

func TestACacheAndALockOnACluster(t *testing.T) {
	r, ctx := redistest.Cluster(t), t.Context()
	for i, name := range []string{"NODE_A", "NODE_B", "NODE_C"} {
		t.Setenv(name, r.Servers[3+i].Addr) // Replicas work as seed nodes.
	}
	cfg, err := Load("testdata/cluster.yml")
	redistest.Must(t, err)

	instance := func() (*cache.Cache[int, string], *lock.Client) {
		rdb, err := cfg.NewRedis()
		redistest.Must(t, err)
		t.Cleanup(func() { _ = rdb.Close() })
		client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: 20 * time.Second})
		redistest.Must(t, err)
		t.Cleanup(func() { _ = client.Close() })
		users, err := cache.New(client, "users", cache.Options[int, string]{TTL: time.Hour, Codec: cfg.Codec()})
		redistest.Must(t, err)
		locks, err := lock.NewClient(rdb, cfg.LockOptions())
		redistest.Must(t, err)
		t.Cleanup(func() { _ = locks.Close() })
		return users, locks
	}
	usersA, locksA := instance()
	usersB, locksB := instance()

	for id := range 12 { // Twelve keys reach every shard.
		want := strings.Repeat(fmt.Sprint("user ", id), 100)
		_, err := usersA.GetOrLoad(ctx, id, func(context.Context, int) (string, error) { return want, nil })
		redistest.Must(t, err)
		got, err := usersB.GetOrLoad(ctx, id, func(context.Context, int) (string, error) { return "", errors.New("loaded twice") })
		redistest.Must(t, err)
		redistest.Equal(t, "the other instance's value", got, want)
	}

	lease, err := locksA.Reentrant("stock:1").Lock(ctx)
	redistest.Must(t, err)
	_, err = locksB.Reentrant("stock:1").TryLock(ctx)
	redistest.Equal(t, "the other instance is kept out", errors.Is(err, lock.ErrNotAcquired), true)
	waiter := locksB.Reentrant("stock:1").LockAsync(ctx)
	redistest.Must(t, lease.Unlock(ctx))
	next := redistest.Receive(t, waiter)
	redistest.Must(t, next.Err)
	redistest.Must(t, next.Lease.Unlock(ctx))
}
