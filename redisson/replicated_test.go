package redisson

import (
	"net"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/redisproc"
	"github.com/corral/corral/internal/testenv/redistest"
)

const never = 3_600_000 // With this scanInterval, only errors can reveal a failover.

func connectReplicated(t *testing.T, scanInterval int, nodes ...*redisproc.Server) redis.UniversalClient {
	t.Helper()
	return connect(t, "replicatedServersConfig: {nodeAddresses: %s, scanInterval: %d, "+
		"clientName: svc, retryInterval: 100, retryAttempts: 20, timeout: 20000}",
		addressList(nodes...), scanInterval)
}

// setPrimary makes s a replica of primary, or a primary if that is nil.
func setPrimary(t *testing.T, s, primary *redisproc.Server) {
	t.Helper()
	host, port := "no", "one"
	if primary != nil {
		host, port, _ = net.SplitHostPort(primary.Addr)
	}
	redistest.Must(t, s.Admin.Do(t.Context(), "replicaof", host, port).Err())
}

func connectionsTo(t *testing.T, s *redisproc.Server) int {
	return strings.Count(s.Admin.ClientList(t.Context()).Val(), "name=svc")
}

func TestReplicatedFollowsARoleChange(t *testing.T) {
	t.Parallel()
	servers := redistest.Replicated(t).Servers
	first, second := servers[0], servers[1]
	rdb := connectReplicated(t, never, second, first)
	wantWriteOn(t, rdb, first)

	// There are more idle connections than retries, so one READONLY must close them all.
	var held []*redis.Conn
	for range 30 {
		held = append(held, rdb.(*redis.Client).Conn())
		redistest.Must(t, held[len(held)-1].Ping(t.Context()).Err())
	}
	for _, conn := range held {
		redistest.Must(t, conn.Close())
	}
	setPrimary(t, second, nil)
	setPrimary(t, first, second)
	wantWriteOn(t, rdb, second)

	redistest.Must(t, rdb.Close())
	redistest.Eventually(t, "Close has ended the scans", func() bool { return connectionsTo(t, first)+connectionsTo(t, second) == 0 })
}

func TestReplicatedMovesASubscriberThatNeverWrites(t *testing.T) {
	t.Parallel()
	servers, ctx := redistest.Replicated(t).Servers, t.Context()
	sub := connectReplicated(t, 20, servers...).Subscribe(ctx, "news")
	defer sub.Close()
	sub.Channel()
	subscribedAt := func(s *redisproc.Server) func() bool {
		return func() bool { return s.Admin.PubSubNumSub(ctx, "news").Val()["news"] == 1 }
	}
	redistest.Eventually(t, "it subscribes", subscribedAt(servers[0]))
	setPrimary(t, servers[1], nil)
	setPrimary(t, servers[0], servers[1])
	redistest.Eventually(t, "it subscribes at the new primary", subscribedAt(servers[1]))
}

func TestReplicatedOutlivesItsPrimary(t *testing.T) {
	t.Parallel()
	servers := redistest.Replicated(t).Servers
	rdb := connectReplicated(t, never, servers...)
	wantWriteOn(t, rdb, servers[0])
	servers[0].Kill()
	setPrimary(t, servers[1], nil)
	wantWriteOn(t, rdb, servers[1])
}

func TestScanRanksRivalPrimaries(t *testing.T) {
	t.Parallel()
	a := redistest.Real(t).Servers[0]
	b := redistest.Real(t).Servers[0]
	c := redistest.Real(t).Servers[0]
	nodes := deploymentOf(t, "replicatedServersConfig: {timeout: 20000, nodeAddresses: "+addressList(a, b, c)+"}").newScanner()
	defer nodes.close()
	scan := func(current string) string {
		addr, err := nodes.scan(t.Context(), current)
		redistest.Must(t, err)
		return addr
	}
	redistest.Equal(t, "among equals, the first", scan(""), a.Addr)
	redistest.Equal(t, "among equals, the current", scan(b.Addr), b.Addr)
	setPrimary(t, c, b)
	redistest.Eventually(t, "the replica joins", func() bool { return b.Info(t.Context(), "connected_slaves") == "1" })
	redistest.Equal(t, "the one with a replica", scan(a.Addr), b.Addr)
}

func TestReplicatedSaysWhyThereIsNoPrimary(t *testing.T) {
	t.Parallel()
	replica := redistest.Replicated(t).Servers[1]
	guarded := redistest.Real(t, "requirepass other").Servers[0]
	rdb := connect(t, "replicatedServersConfig: {nodeAddresses: %s, password: %s, retryAttempts: 0}", addressList(replica, guarded), secret)
	err := rdb.Ping(t.Context()).Err()
	wantError(t, err, replica.Addr+": it is a replica")
	wantError(t, err, "WRONGPASS")
}
