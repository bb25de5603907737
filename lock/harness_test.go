package lock_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

func TestMain(m *testing.M) {
	if job := os.Getenv(jobVariable); job != "" {
		os.Exit(runJob(job))
	}
	Main(m)
}

var ctx = context.Background()

// A node is one service instance.
type node struct {
	*lock.Client
	net *faultnet.Net
	log *LogBuffer
}

func newNode(t *testing.T, r *Redis, opts lock.Options, changes ...func(*redis.UniversalOptions)) *node {
	t.Helper()
	rdb, net := r.FaultyClient(t, changes...)
	n := &node{net: net, log: new(LogBuffer)}
	opts.Logger = n.log.Logger()
	opts.Timeout = cmp.Or(opts.Timeout, 20*time.Second)
	var err error
	n.Client, err = lock.NewClient(rdb, opts)
	Must(t, err)
	t.Cleanup(func() {
		net.Reset(faultnet.All)
		_ = n.Close()
	})
	return n
}

func (n *node) read(name string) *lock.Mutex  { r, _ := n.ReadWrite(name); return r }
func (n *node) write(name string) *lock.Mutex { _, w := n.ReadWrite(name); return w }

var exclusiveKinds = map[string]func(*node, string) *lock.Mutex{
	"simple": (*node).Simple, "reentrant": (*node).Reentrant, "fenced": (*node).Fenced, "fair": (*node).Fair, "write": (*node).write,
	"multi": func(n *node, name string) *lock.Mutex { return lock.Multi(n.Fair(name+"+"), n.Reentrant(name)) },
}

// A subject is one name and kind of lock, on one Redis.
type subject struct {
	t     *testing.T
	redis *Redis
	admin redis.UniversalClient
	name  string
	kind  string
}

func newSubject(t *testing.T, r *Redis, kind string) *subject {
	return &subject{t, r, r.Client(t), rand.Text()[:8], kind}
}

// eachKind runs test for every exclusive kind, on one server and on a Cluster.
func eachKind(t *testing.T, test func(*testing.T, *subject)) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		for kind := range exclusiveKinds {
			t.Run(kind, func(t *testing.T) {
				t.Parallel()
				test(t, newSubject(t, r, kind))
			})
		}
	})
}

func (s *subject) node(opts lock.Options) (*node, *lock.Mutex) {
	n := newNode(s.t, s.redis, opts)
	return n, exclusiveKinds[s.kind](n, s.name)
}

func (s *subject) mutex() *lock.Mutex {
	_, m := s.node(lock.Options{})
	return m
}

func (s *subject) exists() bool { return s.admin.Exists(ctx, s.name).Val() == 1 }

func take(t *testing.T, m *lock.Mutex, opts ...lock.Option) *lock.Lease {
	t.Helper()
	return acquired(t, m.LockAsync(ctx, opts...))
}

func acquired(t *testing.T, results <-chan lock.Result) *lock.Lease {
	t.Helper()
	r := Receive(t, results)
	Must(t, r.Err)
	return r.Lease
}

func is(t *testing.T, err error, wanted ...error) {
	t.Helper()
	for _, want := range wanted {
		if !errors.Is(err, want) {
			t.Fatalf("got error %v, want %v", err, want)
		}
	}
}

func busy(t *testing.T, ctx context.Context, m *lock.Mutex) {
	t.Helper()
	_, err := m.TryLock(ctx)
	is(t, err, lock.ErrNotAcquired)
}

// operation matches one operation of any lock script.
func operation(name string) faultnet.Match {
	return func(args []string) bool { return faultnet.Script()(args) && slices.Contains(args, name) }
}
