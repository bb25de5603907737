package follow

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow/internal/relay"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/instance"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/election"
)

const (
	heartbeatsPerLease = 3
	// preemptInterval is the least time between two requests by one instance to take over.
	preemptInterval = 30 * time.Second
)

// An elector is the goroutine that sends a Follower's heartbeats to the election, and starts and
// ends the Follower's terms as leader. The ends of terms are in stepdown.go.
type elector struct {
	*Follower
	term          *leaderTerm     // term is nil unless this instance leads, or is trying to.
	lastHeartbeat monotime.Time   // lastHeartbeat is when a heartbeat last succeeded.
	report        election.Report // report has the fields that all this instance's reports share.
	wasPreempted  bool            // Another instance has at some time made this one step down.

	noAcquireUntil      monotime.Time // Until then, a free lease is left to other instances.
	noPreemptUntil      monotime.Time
	noHangStepDownUntil monotime.Time
	preemptPendingUntil monotime.Time // Until then, this instance's Preempt may still succeed.

	// A source.Term that has resigned stays open so that a successor can continue from it, but only
	// until handoverCtx ends.
	handoverCtx  context.Context
	endHandovers context.CancelFunc
}

// A leaderTerm is one attempt to lead, and the period as leader that follows if it succeeds.
type leaderTerm struct {
	cancel context.CancelFunc
	began  monotime.Time

	hasStandbys bool          // The last heartbeat found other instances that could lead.
	progress    int64         // progress is Follower.progress as the elector last saw it.
	progressAt  monotime.Time // progressAt is when the elector last saw progress change.

	// The results may be read once ended is closed.
	ended  chan struct{}
	source source.Term // source is nil if the attempt failed.
	err    error
}

func (e *elector) run() {
	e.handoverCtx, e.endHandovers = context.WithCancel(context.Background())
	defer e.shutDown()
	e.report = election.Report{By: e.election.ID, Relay: relay.Format}
	e.report.Instance, _ = instance.Name("") // The default name cannot be invalid.

	interval := e.plan.BarrierInterval
	for e.ctx.Err() == nil {
		e.step()
		var termEnded <-chan struct{}
		if e.term != nil {
			termEnded = e.term.ended
		}
		// The jitter keeps an instance that fails from always being the next to try.
		if e.wait(interval-rand.N(interval/4), termEnded) {
			e.handleFailedTerm()
			e.wait(interval, nil)
		}
	}
}

// wait waits until the next heartbeat is due or termEnded is closed, and reports the latter.
func (e *elector) wait(timeout time.Duration, termEnded <-chan struct{}) bool {
	select {
	case <-termEnded:
		return true
	case <-e.ctx.Done():
	case <-e.heartbeatNow:
	case <-time.After(timeout):
	}
	return false
}

// step sends one heartbeat, and acts on the response.
func (e *elector) step() {
	action := election.Acquire
	if e.leading.Load() {
		action = election.Lead
	} else if monotime.Now() < e.noAcquireUntil {
		action = election.Wait
	}

	switch resp, err := e.heartbeat(election.Request{Action: action}); {
	case errors.Is(err, cache.ErrClosed):
		e.cancel(err)
	case e.term != nil:
		e.stepDownIfNeeded(resp)
	case resp.IsHolder:
		e.stopRelay()
		e.startTerm()
	case err != nil || resp.Preempted:
		// The leader is unknown, or is about to change.
	case monotime.Now() >= e.noPreemptUntil && e.shouldPreempt(resp.HolderReport()):
		e.preempt(resp.Holder)
	case monotime.Now() >= e.preemptPendingUntil:
		// Starting a relay clears caches, so none is started just before this instance takes over.
		e.updateRelay(resp.HolderReport())
	}
}

// heartbeat completes req with this instance's state, sends it, and records the response.
func (e *elector) heartbeat(req election.Request) (resp election.Response, err error) {
	req.Lease = e.lease()
	req.Urgent = e.urgent.Swap(false)
	req.Report, req.ReportAt = e.reportToSend()
	if inner := e.inner.Load(); inner != nil {
		req.Queue = inner.queueName
	}
	err = e.caches[0].whileOpen(func() error {
		resp, err = e.election.Heartbeat(req)
		return err
	})
	e.recordResponse(resp, err)
	if err == nil {
		e.lastHeartbeat = monotime.Now()
		e.relayQueues.Store(&resp.Queues)
	}
	return resp, err
}

func (e *elector) lease() time.Duration { return heartbeatsPerLease * e.plan.BarrierInterval }

// shouldPreempt reports whether this instance should take over from the leader, because it has a
// rule that the leader lacks. If each has rules that the other lacks, the later to start wins.
func (e *elector) shouldPreempt(leader *election.Report) bool {
	if leader == nil {
		return false
	}
	// Three rule sets can preempt each other in a circle, and each handover clears a cache. So an
	// instance that has been preempted uses the relay for as long as the relay works.
	if e.wasPreempted && leader.Relay == relay.Format && e.inner.Load().problem() == nil {
		return false
	}

	missing := e.missingFrom(leader)
	hasAllOfLeaders := len(e.rules)-len(missing) == len(leader.Rules)
	if len(missing) > 0 {
		return hasAllOfLeaders || e.report.Started > leader.Started
	}
	// A release that has no relay does not remove the variants of keys and tags either.
	removesVariants := func(r *boundRule) bool { return r.remove != nil && (r.cache.TextKeys || r.removesAbsence) }
	return leader.Relay == 0 && hasAllOfLeaders && slices.ContainsFunc(e.rules, removesVariants)
}

// preempt asks the leader to step down, unless this instance would be unable to lead.
func (e *elector) preempt(leaderID string) {
	ctx, cancel := context.WithTimeout(e.ctx, e.plan.IdleTimeout)
	defer cancel()
	began := monotime.Now()
	if err := e.db.Probe(ctx); err != nil {
		e.recordTakeoverError(began, err)
		e.noPreemptUntil = monotime.Now().Add(e.plan.IdleTimeout)
		return
	}

	e.noPreemptUntil = monotime.Now().Add(preemptInterval)
	e.preemptPendingUntil = monotime.Now().Add(e.lease())
	_, _ = e.heartbeat(election.Request{Action: election.Preempt, Preempts: leaderID})
}

// startTerm starts a goroutine that asks the database for leadership, and then leads.
func (e *elector) startTerm() {
	ctx, cancel := context.WithCancel(e.ctx)
	now := monotime.Now()
	term := &leaderTerm{cancel: cancel, began: now, progressAt: now, ended: make(chan struct{})}
	e.term = term
	e.passedHungRow.Store(false)
	e.ruleHung.Store(false)
	for _, r := range e.rules {
		r.suspension.Store(nil)
	}
	e.starting.Store(true)

	go func() {
		defer close(term.ended)
		term.source, term.err = e.db.Lead(ctx, sink{e.Follower})
		e.starting.Store(false)
		if term.err == nil {
			term.err = e.lead(ctx, term.source)
		}
	}()
}
