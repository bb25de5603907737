package redisx

import (
	"cmp"
	"crypto/rand"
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

// BriefTimeout is the longest that TryInlineBriefly blocks its caller.
const BriefTimeout = 25 * time.Millisecond

// Options configure an Executor.
type Options struct {
	// Timeout is how long a pipeline waits for a silent node, not counting long pauses of this
	// process. It is required.
	Timeout time.Duration
	// SendWithin, unless zero, is how long after its start a pipeline may still be sent, when a
	// handshake, a redirect or a pause has delayed it. It must be more than Timeout.
	SendWithin time.Duration
	// ReplicaWait is how long a Replicated call waits for a replica, up to half of Timeout. If it
	// is zero or negative, no call waits.
	ReplicaWait time.Duration
	// Logger logs outages and what the endpoint does not support. The default is slog.Default().
	Logger *slog.Logger
	// OnCall, if set, is called after each round trip with its duration and its first error.
	OnCall func(elapsed time.Duration, err error)
	// OnConnect, if set, is called when a round trip opens a connection, before any reply on it.
	OnConnect func()
	// OnPublishRefused, if set, is called when Redis refuses PUBLISH both in a script and outside.
	OnPublishRefused func()
	// PlainReads makes the topology probe also test whether plain reads reach the primary.
	PlainReads bool
	// ProbeKeyPrefix is the prefix of the short-lived keys that the topology probe writes.
	ProbeKeyPrefix string
}

// An Executor runs ops on one Redis deployment. It is safe for concurrent use.
type Executor struct {
	opts       Options
	rdb        redis.UniversalClient
	standalone bool     // rdb is a *redis.Client.
	cluster    *cluster // It is nil unless rdb is a *redis.ClusterClient.
	tasks      *syncx.Group

	defaultQueue *nodeQueue // It takes every op, except on Cluster those whose node is known.
	nodeQueues   sync.Map   // On Cluster, it maps a node's address to its *nodeQueue.
	nodesDown    atomic.Int32
	failures     atomic.Uint64

	noncePrefix string
	nonceCount  atomic.Uint64

	views              atomic.Pointer[viewCache]
	topology           topology
	replicas           replicas
	getex              getexSupport
	publishPausedUntil monotime.Atomic
	lastPostponedAt    monotime.Atomic
}

// New returns an Executor over rdb. It does not contact Redis.
func New(rdb redis.UniversalClient, opts Options) (*Executor, error) {
	if err := checkClient(rdb); err != nil {
		return nil, err
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	e := &Executor{opts: opts, rdb: rdb, tasks: syncx.NewGroup(), noncePrefix: rand.Text()[:16]}
	e.defaultQueue = &nodeQueue{exec: e}
	e.topology.nextProbe.Store(monotime.Forever)

	switch rdb := rdb.(type) {
	case *redis.Client:
		e.standalone = true
	case *redis.ClusterClient:
		e.cluster = &cluster{client: rdb, readsReplicas: rdb.Options().ReadOnly, tasks: e.tasks}
		e.topology.keys.Store(severalServers)
		e.topology.nextProbe.Store(monotime.Never)
	}
	return e, nil
}

// MayBeCluster reports whether the client is a ClusterClient, or of an unknown type.
func (e *Executor) MayBeCluster() bool { return !e.standalone }

// Reachable reports whether no node is known to be down.
func (e *Executor) Reachable() bool { return e.nodesDown.Load() == 0 }

// Failures returns how many round trips have met an error.
func (e *Executor) Failures() uint64 { return e.failures.Load() }

// Do runs ops and waits for them to end. If Redis is silent, they fail after Timeout.
func (e *Executor) Do(ops ...*Op) {
	if !e.TryInline(ops...) {
		<-e.Send(ops...)
	}
}

// TryInline runs ops on the caller's goroutine if they are small and their node is idle. Otherwise
// it does nothing, and reports false. Saving the two goroutine switches makes a lone L2 hit 27%
// faster, and a lock and unlock 55% (go run ./bench peers).
func (e *Executor) TryInline(ops ...*Op) bool {
	done, _ := e.defaultQueue.tryInline(ops, 0)
	return done
}

// TryInlineBriefly is TryInline for a caller that may be cancelled. It makes a cancellable lock and
// unlock 57% faster. Cancellation does not interrupt a read in go-redis, so the read is abandoned
// after BriefTimeout, at the cost of its connection. In that case done is false and sent is true:
// the ops may have run, and can be sent again.
func (e *Executor) TryInlineBriefly(ops ...*Op) (done, sent bool) {
	if e.opts.Timeout <= BriefTimeout {
		return false, false
	}
	return e.defaultQueue.tryInline(ops, BriefTimeout)
}

// Send starts ops, and returns a channel that is closed when all have ended.
func (e *Executor) Send(ops ...*Op) <-chan struct{} {
	if len(ops) == 0 {
		return closedChan
	}
	if e.cluster == nil {
		return e.defaultQueue.enqueue(ops, nil)
	}

	// With a wait group of its own, this caller does not wait for another's redirects.
	group := newWaitGroup()
	group.add(ops)
	if len(ops) == 1 {
		return e.queueOf(ops[0]).enqueue(ops, group)
	}
	for q, ops := range e.byQueue(ops) {
		q.enqueue(ops, group)
	}
	return group.done
}

// ByNode groups ops by the node that they go to, so that a caller can wait for each node apart.
func (e *Executor) ByNode(ops []*Op) iter.Seq[[]*Op] { return maps.Values(e.byQueue(ops)) }

func (e *Executor) byQueue(ops []*Op) map[*nodeQueue][]*Op {
	groups := make(map[*nodeQueue][]*Op)
	for _, op := range ops {
		q := e.queueOf(op)
		groups[q] = append(groups[q], op)
	}
	return groups
}

func (e *Executor) queueOf(op *Op) *nodeQueue {
	node := e.cluster.mappedPrimary(op.routingKey())
	if node == nil {
		return e.defaultQueue
	}
	addr := e.cluster.afterFailover(node).Options().Addr
	q, ok := e.nodeQueues.Load(addr)
	if !ok {
		q, _ = e.nodeQueues.LoadOrStore(addr, &nodeQueue{exec: e, addr: addr})
	}
	return q.(*nodeQueue)
}

func (e *Executor) nonce() string {
	buf := append(make([]byte, 0, 32), e.noncePrefix...)
	return string(strconv.AppendUint(buf, e.nonceCount.Add(1), 36))
}

// Close fails queued and later ops, and waits up to Timeout for the ops in flight. It leaves the
// go-redis client open.
func (e *Executor) Close() {
	e.tasks.Stop(ErrClosed)
	e.tasks.WaitUpTo(e.opts.Timeout)
}
