package follow

import (
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/relay"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/election"
)

// An innerFollower is a second Follower inside a standby. It has the rules that the leader lacks,
// and its source is the leader's relay. The standbys with the same missing rules have an election
// of their own, so only one of them does the work.
type innerFollower struct {
	*Follower
	queueName string
	source    *relay.Source
	leaderID  string // leaderID is the last known leader. Only the outer elector uses it.
}

// updateRelay starts, replaces or stops the inner Follower, to suit the leader's rules.
func (e *elector) updateRelay(leader *election.Report) {
	if e.outer != nil || leader == nil {
		return
	}
	missing := e.missingFrom(leader)
	if len(missing) == 0 || leader.Relay != relay.Format {
		e.stopRelay()
		return
	}

	if inner := e.inner.Load(); inner != nil {
		sameRules := len(missing) == len(inner.rules) && !slices.ContainsFunc(missing, inner.lacks)
		// A new leader's rules may read the column that a suspended rule needs.
		isSuspended := func(r *boundRule) bool { return r.suspension.Load() != nil }
		retry := inner.leaderID != leader.By && slices.ContainsFunc(inner.rules, isSuspended)
		if sameRules && !retry {
			inner.leaderID = leader.By
			return
		}
		e.stopRelay()
	}
	e.startRelay(missing, leader.By)
}

// startRelay starts an inner Follower, which runs the given rules on rows that the leader relays.
func (e *elector) startRelay(rules []*boundRule, leaderID string) {
	// Sorting gives every instance the same queue, whatever the order of Start's arguments.
	slices.SortFunc(rules, func(a, b *boundRule) int { return strings.Compare(a.id, b.id) })
	var set ruleSet
	var ids []string
	for _, r := range rules {
		set.add(&boundRule{Rule: r.Rule, id: r.id, guard: r.guard, isRelayed: true})
		ids = append(ids, r.id)
	}

	queueName := digest(append(ids, relay.EncodeTables(set.tables))...)
	plan := e.plan
	plan.Tables = set.tables
	plan.Logger = plan.Logger.With("relay", queueName)
	src := relay.NewSource(e.election.Queue(queueName), plan)

	inner := newFollower(e.ctx, set, plan, src)
	inner.outer = e.Follower
	inner.maxKeys = e.maxKeys
	inner.electionName = election.RelayName(e.electionName, queueName)

	e.mu.Lock()
	defer e.mu.Unlock()
	inner.followedAt = e.followedAt
	inner.startElector()
	e.inner.Store(&innerFollower{Follower: inner, queueName: queueName, source: src, leaderID: leaderID})
	syncx.TrySend(e.heartbeatNow) // The heartbeat tells the leader about the queue.
}

// stopRelay closes the inner Follower, if there is one.
func (e *elector) stopRelay() {
	e.mu.Lock()
	e.followedAt = e.followedAtLocked()
	inner := e.inner.Swap(nil)
	e.mu.Unlock()
	if inner != nil {
		_ = inner.Close()
	}
}

// lacks reports whether a rule of the outer Follower is not one of f's rules. f may be nil.
func (f *innerFollower) lacks(outer *boundRule) bool {
	return f == nil || !slices.ContainsFunc(f.rules, func(r *boundRule) bool { return r.id == outer.id })
}

// problem returns why f's rules are not being followed, or nil. f may be nil.
func (f *innerFollower) problem() error {
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.problemLocked(); err != nil {
		return fmt.Errorf("the leader lacks a rule that cannot be followed through it: %w", err)
	}
	return nil
}
