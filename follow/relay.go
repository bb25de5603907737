package follow

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/corral/corral/follow/internal/relay"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/election"
)

// applyAndRelay runs the leader's rules on a row, and relays the columns that they have read. It
// relays no other column, or anyone who can write to Redis could subscribe to a password hash.
func (tx *transaction) applyAndRelay(table int, before, after *source.Row) {
	trackedBefore := trackReads(before)
	trackedAfter := trackReads(after)
	// A rule runs even if its cache will be cleared, since its reads decide what is relayed.
	for _, r := range tx.rules.byTable[table] {
		removal, err := r.apply(tx.rules.ctx, trackedBefore.row, trackedAfter.row)
		tx.add(r, removal, err)
		if err != nil { // The rule may have failed before it read a column that standbys need.
			tx.relay.Table(table)
		}
	}
	if tx.relay.Wants(table) {
		tx.relay.Row(table, trackedBefore.onlyRead(), trackedAfter.onlyRead())
	}
}

// A trackedRow is a copy of a row, or of nil, that records which columns the rules read.
type trackedRow struct {
	row  *source.Row
	read []atomic.Bool // The flags are atomic because a call that timed out may still be reading.
}

func trackReads(row *source.Row) trackedRow {
	if row == nil {
		return trackedRow{}
	}
	t := trackedRow{new(*row), make([]atomic.Bool, len(row.Columns))}
	t.row.OnRead = func(column int) { t.read[column].Store(true) }
	return t
}

// onlyRead returns a copy of the row in which only the values that have been read are Known.
func (t trackedRow) onlyRead() *source.Row {
	if t.row == nil {
		return nil
	}
	trimmed := *t.row
	trimmed.Values = make([]source.Value, len(t.read))
	for i := range t.read {
		if t.read[i].Load() {
			trimmed.Values[i] = t.row.Values[i]
		}
	}
	return &trimmed
}

// A relayFollower is a second Follower inside a standby. It has the rules that the leader lacks,
// and its source is the leader's relay. The standbys with the same missing rules have an election
// of their own, so only one of them does the work.
type relayFollower struct {
	*Follower
	queueName string
	source    *relay.Source
	leaderID  string // leaderID is the outer election's last known leader. Its elector owns this.
}

// updateRelay starts, replaces or stops the inner Follower, to suit the leader's rules.
func (e *elector) updateRelay(leader *election.Report) {
	if e.rules.isRelayed || leader == nil {
		return
	}
	missing := e.rules.missingFrom(leader)
	if len(missing) == 0 || leader.Relay != relay.Format {
		e.stopRelay()
		return
	}

	if inner := e.inner.Load(); inner != nil {
		sameRules := len(missing) == len(inner.rules.all) && !slices.ContainsFunc(missing, inner.lacks)
		// A new leader's rules may read the column that a suspended rule needs.
		isSuspended := func(r *boundRule) bool { return inner.rules.suspension(r) != nil }
		retry := inner.leaderID != leader.By && slices.ContainsFunc(inner.rules.all, isSuspended)
		if sameRules && !retry {
			inner.leaderID = leader.By
			return
		}
		e.stopRelay()
	}
	e.startRelay(missing, leader.By)
}

// startRelay starts an inner Follower for some of the outer Follower's rules.
func (e *elector) startRelay(rules []*boundRule, leaderID string) {
	// Sorting gives every instance the same queue, whatever the order of Start's arguments.
	slices.SortFunc(rules, func(a, b *boundRule) int { return strings.Compare(a.id, b.id) })
	set := &ruleSet{maxKeys: e.rules.maxKeys, isRelayed: true}
	var ids []string
	for _, r := range rules {
		copied := *r
		set.add(&copied)
		c := set.caches[copied.cacheIndex]
		c.ruleIDs = append(c.ruleIDs, r.id)
		ids = append(ids, r.id)
	}

	queueName := digest(append(ids, relay.EncodeTables(set.tables))...)
	plan := e.plan
	plan.Tables = set.tables
	plan.Logger = plan.Logger.With("relay", queueName)
	src := relay.NewSource(e.election.Queue(queueName), plan)

	inner := newFollower(e.ctx, set, plan, src)
	inner.electionName = election.RelayName(e.electionName, queueName)
	set.onFailure = func(r *boundRule, err error) {
		e.recordRuleFailure(r, err)     // The outer Follower logs it, and shows it in Status.
		inner.recordRuleFailure(r, err) // The inner Follower reports it in the relay's election.
	}
	inner.startElector(e.rules.caches[0].Conn)

	e.inner.Store(&relayFollower{Follower: inner, queueName: queueName, source: src, leaderID: leaderID})
	syncx.TrySend(e.heartbeatNow) // The heartbeat tells the leader about the queue.
}

// stopRelay closes the inner Follower, if there is one.
func (e *elector) stopRelay() {
	inner := e.inner.Load()
	if inner == nil {
		return
	}
	e.mu.Lock()
	e.followedAt = e.followedAtLocked()
	e.unrelayedFollowedAt = 0
	e.inner.Store(nil)
	e.mu.Unlock()
	_ = inner.Close()
}

// lacks reports whether a rule of the outer Follower is not one of f's rules. f may be nil.
func (f *relayFollower) lacks(outer *boundRule) bool {
	return f == nil || !slices.ContainsFunc(f.rules.all, func(r *boundRule) bool { return r.id == outer.id })
}

// problem returns why f's rules are not being followed, or nil. f may be nil.
func (f *relayFollower) problem() error {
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

// applyToRelayedRow runs a rule on a row from the relay. A rule that reads a column which the
// leader has not sent is suspended for the rest of the term: it gets no checkpoints, so MaxLag
// bounds its entries. A clear at each change would empty the cache for the other instances too.
func (tx *transaction) applyToRelayedRow(r *boundRule, before, after *source.Row) {
	if tx.rules.suspension(r) != nil {
		return
	}

	// Catch the read itself, since a function may panic or hang when it does not get the value.
	suspendOnMissingColumn := func(row *source.Row) *source.Row {
		if row == nil {
			return nil
		}
		copied := *row
		copied.MissingColumnError = func(column string) error {
			err := row.MissingColumnError(column)
			tx.rules.suspended.Store(r, fmt.Errorf("%s: %w", r.describe(), err))
			return err
		}
		return &copied
	}
	removal, err := r.apply(tx.rules.ctx, suspendOnMissingColumn(before), suspendOnMissingColumn(after))
	if tx.rules.suspension(r) == nil {
		tx.add(r, removal, err)
	}
}

// suspension returns why r is suspended for this term, or nil if it is not.
func (s *ruleSet) suspension(r *boundRule) error {
	found, _ := s.suspended.Load(r)
	err, _ := found.(error)
	return err
}
