package follow

import (
	"context"
	"time"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/election"
)

const (
	// closeTimeout limits a Resign, and the wait for a successor when the Follower closes.
	closeTimeout = 3 * time.Second
	// handoverTimeout limits any other wait for a successor. The database keeps its log meanwhile.
	handoverTimeout = 10 * time.Minute
	// hangStepDownInterval is the least time before an instance steps down again for a hung rule.
	// The rule may hang on every instance, and leadership would then circulate without a pause.
	hangStepDownInterval = 30 * time.Second
)

// stallTimeout is how long a leader may neither complete a pass nor read a row, while another
// instance could lead. Tests shorten it.
var stallTimeout = 2 * time.Minute

// stepDownIfNeeded ends the term if another instance has preempted it, or might lead better. resp
// is the response to the latest heartbeat, and is zero if that failed.
func (e *elector) stepDownIfNeeded(resp election.Response) {
	e.term.hasStandbys = resp.HasStandbys
	e.wasPreempted = e.wasPreempted || resp.Preempted
	// If this instance cannot reach Redis, another instance may still be able to.
	cutOff := monotime.Now().Sub(e.lastHeartbeat) > e.plan.IdleTimeout
	if resp.Preempted || cutOff {
		e.stepDown()
		return
	}

	// The cause of a hung rule or of a stall may be local to this instance.
	hung := e.passedHungRow.Swap(false) && monotime.Now() >= e.noHangStepDownUntil
	var reason string
	if e.stalled(resp) {
		reason = "its checkpoints have stopped"
	} else if hung {
		reason = "a rule hangs"
	}
	if reason == "" || !resp.HasStandbys {
		return
	}

	e.plan.Logger.Warn("corral: this instance steps down as the leader that follows a database", "reason", reason)
	e.stepDown()
	now := monotime.Now()
	e.noAcquireUntil = now.Add(e.lease())
	e.noHangStepDownUntil = now.Add(hangStepDownInterval)
	e.noPreemptUntil = now.Add(preemptInterval)
}

// stalled reports whether the leader has made no progress for too long. An instance that has yet to
// lead is never stalled: it waits for open transactions, which any other would wait for too.
//
// A source may also be silent because the database is decoding a large transaction, which a
// successor must decode again. So a leader gets at least as long as there had been no report when
// it took over. The timeout thus doubles with each handover, until it is long enough.
func (e *elector) stalled(resp election.Response) bool {
	term := e.term
	progress := e.progress.Load()
	if !e.leading.Load() || progress != term.progress {
		term.progress = progress
		term.progressAt = monotime.Now()
		return false
	}

	timeout := stallTimeout
	if resp.Report != nil {
		timeout = max(timeout, term.began.Sub(resp.ReportAt))
	}
	return monotime.Now().Sub(term.progressAt) > timeout
}

// stepDown ends the term, if there is one, and releases the lease. It reports whether there is a
// standby to take over.
func (e *elector) stepDown() (hasStandbys bool) {
	if resigned := e.endTerm(); resigned != nil {
		e.running.Go(func() {
			ctx, cancel := context.WithTimeout(e.handoverCtx, handoverTimeout)
			defer cancel()
			resigned.Close(ctx)
		})
	}
	resp, _ := e.heartbeat(election.Request{Action: election.Release})
	return resp.HasStandbys
}

// endTerm stops the term's goroutine, and resigns in the database. It returns the source.Term for
// the caller to close, or nil if this instance did not lead.
func (e *elector) endTerm() source.Term {
	term := e.term
	if term == nil {
		return nil
	}
	e.term = nil
	term.cancel()
	<-term.ended

	if term.source != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		term.source.Resign(ctx)
	}
	return term.source
}

// handleFailedTerm cleans up after a term that has ended by itself, and reports its error.
func (e *elector) handleFailedTerm() {
	if e.ctx.Err() != nil {
		return
	}
	term := e.term
	failedAt := term.began
	if resigned := e.endTerm(); resigned != nil {
		// A successor cannot continue from a failed term, so Close is not to wait for one.
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		resigned.Close(ctx)
		failedAt = monotime.Now()
	}

	e.recordOwnReport(failedAt, func(*boundRule) error { return term.err })
	select {
	case <-e.heartbeatNow: // The heartbeat below serves any pending request for one.
	default:
	}
	_, _ = e.heartbeat(election.Request{Action: election.Fail})

	// After a slow failure, let the standbys try first. This instance may be cut off from the
	// database, and each of its attempts would keep a healthy instance waiting. A quick failure
	// costs the standbys little, and a fault in the set-up would stop them too.
	wasSlow := monotime.Now().Sub(term.began) >= e.plan.IdleTimeout
	if wasSlow && term.hasStandbys && !source.IsSetup(term.err) {
		e.noAcquireUntil = monotime.Now().Add(e.lease())
	}
}

// shutDown leaves the election when the Follower closes.
func (e *elector) shutDown() {
	e.stopRelay()
	if hasStandbys := e.stepDown(); hasStandbys {
		time.AfterFunc(closeTimeout, e.endHandovers)
	} else {
		e.endHandovers()
	}
}
