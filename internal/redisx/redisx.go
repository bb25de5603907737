// Package redisx carries scripts to Redis. It bounds every call's wait for an answer
// whatever the go-redis client's settings, lets concurrent calls share pipelines and
// script runs, and stops calling a node that does not answer.
package redisx

import (
	"cmp"
	"crypto/rand"
	"errors"
	"iter"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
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
	// Timeout is how long a pipeline waits in silence, while this process runs. Required.
	Timeout time.Duration
	// SendWithin, unless zero, is how long after its start a pipeline may still be sent: after a
	// handshake, a redirect or a pause. It must be more than Timeout.
	SendWithin time.Duration
	// ReplicaWait bounds the wait of a Replicated call, as does half of Timeout.
	// Zero or negative: nothing waits for replicas.
	ReplicaWait time.Duration
	// Logger hears of nodes going down and coming back. Default: slog.Default().
	Logger *slog.Logger
	// OnCall, if set, is told of each pipeline: how long it took, and its first error.
	OnCall func(elapsed time.Duration, err error)
	// OnPublishRefused, if set, is told when neither a script nor the Link may publish.
	OnPublishRefused func()
	// PlainReads has a survey find out whether the Link may make any.
	PlainReads bool
	// Scratch starts the keys that a survey writes for a moment.
	Scratch string
}

// A Executor is the way to one Redis deployment. It is safe for concurrent use.
type Executor struct {
	opts    Options
	rdb     redis.UniversalClient
	cluster *cluster // nil unless rdb is a ClusterClient
	plain   bool     // rdb is a Client

	tasks *syncx.Group
	main  *lane    // the only lane outside Cluster; there, for keys with no known node
	nodes sync.Map // address to *lane, on Cluster

	id           string // the root of its nonces
	nonces       atomic.Uint64
	views        atomic.Pointer[views]
	survey       survey
	replicas     replicas
	getex        getex
	publishAgain atomic.Int64 // a mono.Time, after a refusal
	postponedAt  atomic.Int64 // a mono.Time
	lanesDown    atomic.Int32
	failures     atomic.Uint64
}

// New returns a Link over rdb. It sends nothing.
func New(rdb redis.UniversalClient, opts Options) (*Executor, error) {
	if err := checkClient(rdb); err != nil {
		return nil, err
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	l := &Executor{opts: opts, rdb: rdb, tasks: syncx.NewGroup(), id: rand.Text()[:16]}
	l.survey.due.Store(int64(monotime.Forever))
	switch rdb := rdb.(type) {
	case *redis.Client:
		l.plain = true
	case *redis.ClusterClient:
		l.cluster = &cluster{client: rdb, readsReplicas: rdb.Options().ReadOnly, tasks: l.tasks}
		l.survey.layout.Store(split)
		l.survey.due.Store(int64(monotime.Never))
	}
	l.main = l.newLane("")
	return l, nil
}

// MayBeCluster reports whether the client is a ClusterClient, or of an unknown type.
func (l *Executor) MayBeCluster() bool { return !l.plain }

// Reachable reports whether no node is known to be down.
func (l *Executor) Reachable() bool { return l.lanesDown.Load() == 0 }

// Failures counts the pipelines that met an error.
func (l *Executor) Failures() uint64 { return l.failures.Load() }

// Do runs ops and waits for them. If Redis does not answer, that takes Timeout.
func (l *Executor) Do(ops ...*Op) {
	if !l.TryInline(ops...) {
		<-l.Send(ops...)
	}
}

// TryInline is Do if ops can run on this goroutine, which spares a lone caller
// two goroutine switches. Otherwise it does nothing and reports false.
func (l *Executor) TryInline(ops ...*Op) bool {
	// Only a plain client can be made to keep a deadline.
	return l.plain && len(ops) > 0 && l.classOf(ops) == light && l.main.tryHere(ops, 0) == carried
}

// BriefTimeout is how long TryBriefly can keep its caller.
const BriefTimeout = 25 * time.Millisecond

// TryInlineBriefly is TryHere for a caller that may be cancelled. go-redis does not give up a read
// for that, so it is given up after Brief, which costs its connection. Then done is false and sent
// is true: ops may have run, and can be sent again.
func (l *Executor) TryInlineBriefly(ops ...*Op) (done, sent bool) {
	if !l.plain || l.opts.Timeout <= BriefTimeout || l.classOf(ops) != light {
		return false, false
	}
	trip := l.main.tryHere(ops, BriefTimeout)
	return trip == carried, trip != notTried
}

// Send starts ops, and returns a channel that is closed when all have ended.
func (l *Executor) Send(ops ...*Op) <-chan struct{} {
	if len(ops) == 0 {
		return ended
	}
	ops[0].prompt = len(ops) == 1 && ops[0].Call.PlainRead != nil
	if l.cluster == nil {
		return l.main.enqueue(ops, nil)
	}
	own := newParty() // another caller's redirects must not hold this one up
	own.add(ops)
	if len(ops) == 1 {
		return l.laneOf(ops[0]).enqueue(ops, own)
	}
	for ln, ops := range l.byLane(ops) {
		ln.enqueue(ops, own)
	}
	return own.ended
}

// ByNode groups ops by the node that they go to, for a caller that must not wait
// for one node's answer because of another's.
func (l *Executor) ByNode(ops []*Op) iter.Seq[[]*Op] { return maps.Values(l.byLane(ops)) }

func (l *Executor) byLane(ops []*Op) map[*lane][]*Op {
	groups := make(map[*lane][]*Op)
	for _, op := range ops {
		ln := l.laneOf(op)
		groups[ln] = append(groups[ln], op)
	}
	return groups
}

func (l *Executor) laneOf(op *Op) *lane {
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

func (l *Executor) nonce() string {
	return string(strconv.AppendUint(append(make([]byte, 0, 32), l.id...), l.nonces.Add(1), 36))
}

// Close fails queued and later ops, and waits up to Timeout for those that
// were sent. It leaves the go-redis client open.
func (l *Executor) Close() {
	l.tasks.Stop(ErrClosed)
	l.tasks.WaitUpTo(l.opts.Timeout)
}
