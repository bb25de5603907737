// Package link carries scripts to Redis. It bounds every call whatever the
// go-redis client's settings, lets concurrent calls share pipelines and script
// runs, and stops calling a node that does not answer.
package link

import (
	"cmp"
	"crypto/rand"
	"errors"
	"iter"
	"log/slog"
	"maps"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/crew"
)

// Errors of an op that Redis did not answer.
var (
	ErrTimeout = errors.New("no answer from Redis in time")
	ErrDown    = errors.New("the Redis node is known to be down")
	ErrBusy    = errors.New("too many calls are queued for Redis")
	ErrClosed  = errors.New("the client is closed")
)

// Options configure a Link.
type Options struct {
	// Timeout bounds one pipeline, with its retries and redirects. Required.
	Timeout time.Duration
	// ReplicaWait bounds the wait of a Replicated call, as does half of Timeout.
	// Zero or negative: nothing waits for replicas.
	ReplicaWait time.Duration
	// Logger hears of nodes going down and coming back. Default: slog.Default().
	Logger *slog.Logger
	// OnCall, if set, is told of each pipeline: how long it took, and its first error.
	OnCall func(elapsed time.Duration, err error)
}

// A Link is the way to one Redis deployment. It is safe for concurrent use.
type Link struct {
	opts    Options
	rdb     redis.UniversalClient
	cluster *cluster // nil unless rdb is a ClusterClient
	sharded bool

	crew  *crew.Crew
	main  *lane    // the only lane outside Cluster; there, for keys with no known node
	nodes sync.Map // address to *lane, on Cluster

	id        string // the root of its nonces
	nonces    atomic.Uint64
	lastBound atomic.Pointer[bound]
	replicas  sync.Map // address to replicaCount
	infoNoted sync.Once
	lanesDown atomic.Int32
	failures  atomic.Uint64
}

// New returns a Link over rdb. It sends nothing.
func New(rdb redis.UniversalClient, opts Options) (*Link, error) {
	if v := reflect.ValueOf(rdb); rdb == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("the Redis client is nil")
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	l := &Link{opts: opts, rdb: rdb, sharded: true, crew: crew.New(), id: rand.Text()[:16]}
	switch rdb := rdb.(type) {
	case *redis.Ring:
		return nil, errors.New("a redis.Ring is not supported, as its shards do not share pub/sub: use one server, Sentinel or Cluster")
	case *redis.Client:
		l.sharded = false
	case *redis.ClusterClient:
		l.cluster = &cluster{client: rdb}
	}
	l.main = l.newLane("")
	return l, nil
}

// Sharded reports whether keys may live on different nodes, so that a script's
// keys must share a slot. A client of an unknown type counts as sharded.
func (l *Link) Sharded() bool { return l.sharded }

// Reachable reports whether no node is known to be down.
func (l *Link) Reachable() bool { return l.lanesDown.Load() == 0 }

// Failures counts the pipelines that met an error.
func (l *Link) Failures() uint64 { return l.failures.Load() }

// Do runs ops and waits for them. If Redis does not answer, that takes Timeout.
func (l *Link) Do(ops ...*Op) {
	if !l.TryHere(ops...) {
		<-l.Send(ops...)
	}
}

// TryHere is Do if ops can run on this goroutine, which spares a lone caller
// two hand-overs. Otherwise it does nothing and reports false.
func (l *Link) TryHere(ops ...*Op) bool {
	// Only a plain client can be made to keep a deadline.
	return !l.sharded && len(ops) > 0 && fitting(ops) == len(ops) && l.main.tryHere(ops)
}

// Send starts ops, and returns a channel that is closed when all have ended.
func (l *Link) Send(ops ...*Op) <-chan struct{} {
	switch {
	case len(ops) == 0:
		return ended
	case l.cluster == nil || len(ops) == 1:
		return l.laneOf(ops[0]).enqueue(ops)
	}
	var parts []<-chan struct{}
	for ln, ops := range l.byLane(ops) {
		parts = append(parts, ln.enqueue(ops))
	}
	return allOf(parts)
}

// ByNode groups ops by the node that they go to, for a caller that must not wait
// for one node's answer because of another's.
func (l *Link) ByNode(ops []*Op) iter.Seq[[]*Op] { return maps.Values(l.byLane(ops)) }

func (l *Link) byLane(ops []*Op) map[*lane][]*Op {
	groups := make(map[*lane][]*Op)
	for _, op := range ops {
		ln := l.laneOf(op)
		groups[ln] = append(groups[ln], op)
	}
	return groups
}

func (l *Link) laneOf(op *Op) *lane {
	if l.cluster == nil {
		return l.main
	}
	addr := l.cluster.knownAddr(op.routingKey())
	if addr == "" {
		return l.main
	}
	ln, ok := l.nodes.Load(addr)
	if !ok {
		ln, _ = l.nodes.LoadOrStore(addr, l.newLane(addr))
	}
	return ln.(*lane)
}

func (l *Link) nonce() string {
	return string(strconv.AppendUint(append(make([]byte, 0, 32), l.id...), l.nonces.Add(1), 36))
}

// Close fails queued and later ops, and waits up to Timeout for those that
// were sent. It leaves the go-redis client open.
func (l *Link) Close() {
	l.crew.Stop(ErrClosed)
	l.crew.WaitUpTo(l.opts.Timeout)
}
