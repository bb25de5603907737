// Package redistest gives tests their Redis servers, a few assertions, and ways to wait for events.
// Start returns a real server if one is installed, and otherwise miniredis. The other kinds of
// deployment need a real server, and skip the test without one.
package redistest

import (
	"context"
	"errors"
	"flag"
	"os"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/redisproc"
)

// A Redis is a deployment that a test has started.
type Redis struct {
	*redisproc.Deployment // The Deployment is nil for miniredis.
	options               func() *redis.UniversalOptions
}

// Missing skips a test that needs a program which is not installed, or fails it if CI=true.
func Missing(t testing.TB, reason error) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

func adopt(t testing.TB, d *redisproc.Deployment, err error) *Redis {
	t.Helper()
	if errors.Is(err, redisproc.ErrNoServer) {
		Missing(t, err)
	} else if errors.Is(err, redisproc.ErrNotInstalled) {
		t.Skip(err)
	}
	Must(t, err)
	return &Redis{d, d.Options}
}

// Own calls start, and stops the deployment when t ends.
func Own(t testing.TB, start func() (*redisproc.Deployment, error)) *Redis {
	t.Helper()
	d, err := start()
	r := adopt(t, d, err)
	t.Cleanup(d.Stop)
	return r
}

// Start starts one server: a real one if there is any, else miniredis.
func Start(t testing.TB) *Redis {
	t.Helper()
	if _, err := redisproc.Binary(); err == nil || os.Getenv("CI") == "true" {
		return Real(t)
	}
	addr, stop, err := startMiniredis()
	Must(t, err)
	t.Cleanup(stop)
	return &Redis{options: func() *redis.UniversalOptions { return &redis.UniversalOptions{Addrs: []string{addr}} }}
}

// Real starts one real server, with lines added to its configuration.
func Real(t testing.TB, config ...string) *Redis {
	t.Helper()
	return Own(t, func() (*redisproc.Deployment, error) { return redisproc.Single(config...) })
}

// Replicated starts a primary and its replica.
func Replicated(t testing.TB) *Redis {
	t.Helper()
	return Own(t, redisproc.Replicated)
}

// Sentinel starts a primary, its replica and three Sentinels.
func Sentinel(t testing.TB) *Redis {
	t.Helper()
	return Own(t, redisproc.Sentinel)
}

// Cluster starts three primaries with a replica each.
func Cluster(t testing.TB) *Redis {
	t.Helper()
	return Own(t, func() (*redisproc.Deployment, error) { return redisproc.Cluster(true) })
}

var shared struct {
	once    sync.Once
	cluster *redisproc.Deployment
	err     error
}

// SharedCluster returns the package's one Cluster of three primaries, which tests
// must not break. The package's TestMain calls Main.
func SharedCluster(t testing.TB) *Redis {
	t.Helper()
	shared.once.Do(func() { shared.cluster, shared.err = redisproc.Cluster(false) })
	return adopt(t, shared.cluster, shared.err)
}

type silent struct{}

func (silent) Printf(context.Context, string, ...any) {}

// Main runs a package's tests without go-redis's log, and stops what they shared.
func Main(m *testing.M) {
	redis.SetLogger(silent{})
	// The tests mostly wait, so run more of them at once than there are cores. The command line can
	// still override this.
	_ = flag.Set("test.parallel", "8")
	m.Run()
	if shared.cluster != nil {
		shared.cluster.Stop()
	}
}

// EachTopology runs test, in parallel, on one server and on the shared Cluster.
func EachTopology(t *testing.T, test func(*testing.T, *Redis)) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) *Redis{"single": Start, "cluster": SharedCluster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

// With returns a copy of r whose clients have change applied to their options.
func (r *Redis) With(change func(*redis.UniversalOptions)) *Redis {
	return &Redis{r.Deployment, func() *redis.UniversalOptions {
		o := r.options()
		change(o)
		return o
	}}
}

// Behind returns a copy of r whose clients connect through a faultnet.Proxy. It needs a deployment
// with one address.
func (r *Redis) Behind(t testing.TB, rewrite func(args []string) []string) *Redis {
	t.Helper()
	front, err := faultnet.NewProxy(r.options().Addrs[0], rewrite)
	Must(t, err)
	t.Cleanup(front.Stop)
	return r.With(func(o *redis.UniversalOptions) { o.Addrs = []string{front.Addr().String()} })
}

// Client returns a go-redis client of r, with changes applied to the default options.
func (r *Redis) Client(t testing.TB, changes ...func(*redis.UniversalOptions)) redis.UniversalClient {
	opts := r.options()
	for _, change := range changes {
		change(opts)
	}
	rdb := redis.NewUniversalClient(opts)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// FaultyClient returns a Client whose connections pass through a faultnet.Net.
func (r *Redis) FaultyClient(t testing.TB, changes ...func(*redis.UniversalOptions)) (redis.UniversalClient, *faultnet.Net) {
	n, err := faultnet.New()
	Must(t, err)
	t.Cleanup(n.Close)
	return r.Client(t, append(changes, func(o *redis.UniversalOptions) { o.Dialer = n.Dial })...), n
}

// ForExample starts a real server if there is one, and otherwise miniredis. It returns a client,
// and a function that closes the client and stops the server.
func ForExample() (rdb *redis.Client, stop func()) {
	var addr string
	var stopServer func()
	if s, err := redisproc.Start(); err == nil {
		addr, stopServer = s.Addr, s.Stop
	} else if addr, stopServer, err = startMiniredis(); err != nil {
		panic(err)
	}
	rdb = redis.NewClient(&redis.Options{Addr: addr})
	return rdb, func() {
		_ = rdb.Close()
		stopServer()
	}
}
