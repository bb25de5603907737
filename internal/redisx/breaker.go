package redisx

import (
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	failuresToOpen      = 3
	healthProbeInterval = 250 * time.Millisecond
	maxHealthProbes     = 16 // So many probes of one node may overlap.
)

// A breaker is the circuit breaker of one node queue, whose mutex guards it.
type breaker struct {
	lastServedAt  monotime.Time
	failuresInRow int
	open          bool // The node is down, and ops fail at once until a health probe succeeds.
}

func (b *breaker) noteServed(now monotime.Time) {
	b.lastServedAt = now
	b.failuresInRow = 0
}

// updateBreakerLocked records the outcome of a finished round trip.
func (q *nodeQueue) updateBreakerLocked(rt *roundTrip, now monotime.Time) {
	e, b := q.exec, &q.breaker
	if rt.outage == nil {
		b.noteServed(now)
		return
	}
	// If the node has lately served another call, it is only busy, or one connection is bad.
	waited := min(now.Sub(rt.timeout.began), e.opts.Timeout)
	servedOthers := now.Sub(b.lastServedAt) <= waited/2
	if servedOthers || rt.hitHardLimit() || rt.timeout.lostToPause() {
		return
	}

	// The queued ops have waited through this failure, and another would double their wait.
	q.failWaitingLocked(rt.outage)
	if e.cluster != nil {
		e.cluster.client.ReloadState(e.tasks.Ctx)
		e.findNewPrimary(rt.key)
	}
	b.failuresInRow++
	if b.failuresInRow >= failuresToOpen && !b.open {
		cause, key := rt.outage, rt.key
		b.open = e.tasks.Go(func() { q.awaitRecovery(cause, key) })
		if b.open {
			e.nodesDown.Add(1)
		}
	}
}

// awaitRecovery closes the breaker once a primary serves key again, whether this node or one that
// has replaced it. The probes overlap, so that one that hangs delays nothing.
func (q *nodeQueue) awaitRecovery(cause error, key string) {
	e, logger := q.exec, q.exec.opts.Logger
	if q.addr != "" {
		logger = logger.With("node", q.addr)
	}
	logger.Warn("corral: Redis is unavailable; calls fail at once until it answers a probe", "error", cause)

	results := make(chan bool, maxHealthProbes)
	ticker := time.NewTicker(healthProbeInterval)
	defer ticker.Stop()
	for probes, healthy := 0, false; !healthy; {
		select {
		case <-e.tasks.Ctx.Done():
			return
		case <-ticker.C:
			if probes < maxHealthProbes && e.tasks.Go(func() { results <- q.probeHealth(key) }) {
				probes++
			}
		case healthy = <-results:
			probes--
		}
	}

	q.mu.Lock()
	q.breaker.open = false
	q.breaker.noteServed(monotime.Now())
	q.mu.Unlock()
	e.nodesDown.Add(-1)
	logger.Info("corral: Redis is available again")
}

// probeHealth reports whether a primary serves key.
func (q *nodeQueue) probeHealth(key string) bool {
	e, ctx := q.exec, new(idleTimeout)
	q.startTimeout(ctx, 0)
	node, err := e.nodeFor(ctx, key)
	if err == nil {
		err = writeNothing(ctx, e.view(node, ctx.began), key)
	}
	q.mu.Lock()
	q.stopTimeoutLocked(ctx)
	q.mu.Unlock()

	_, moved := redis.IsMovedError(err)
	healthy := !moved && !IsOutage(err)
	if !healthy && e.cluster != nil {
		e.cluster.startReload()
		e.findNewPrimary(key)
	}
	return healthy
}
