package follow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/relay"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/election"
)

// A relayed is a standby's inner Follower, for those of its rules that the leader lacks. Its source
// is the rows that the leader relays. The instances that have those rules meet on a board of their
// own, so one of them does the work.
type relayed struct {
	*Follower
	name   string // It names the queue.
	source *relay.Source
	leader string // It is the seat's holder as last seen. Only the outer campaign uses it.
}

// arrangeRelay starts, replaces or ends the inner Follower, to suit the rules of the seat's holder.
func (c *campaign) arrangeRelay(seat election.Seat) {
	theirs, ok := parseReport(seat.Report)
	if c.book.isRelayed || !ok || theirs.By != seat.Holder {
		return
	}
	lacked := slices.DeleteFunc(slices.Clone(c.book.rules), theirs.has)
	if len(lacked) == 0 || theirs.Relay != relay.Format {
		c.endRelay()
		return
	}
	if inner := c.relayed.Load(); inner != nil {
		sameRules := len(lacked) == len(inner.book.rules) && !slices.ContainsFunc(lacked, inner.lacks)
		// Another leader's rules may read the column for want of which a rule was given up.
		tryAgain := inner.leader != seat.Holder && inner.book.hasGivenUp()
		if sameRules && !tryAgain {
			inner.leader = seat.Holder
			return
		}
		c.endRelay()
	}
	inner := c.startRelayed(lacked)
	inner.leader = seat.Holder
	c.relayed.Store(inner)
	syncx.TrySend(c.wantsPost) // The leader learns of the queue from the board.
}

// startRelayed starts an inner Follower for some of f's rules.
func (f *Follower) startRelayed(rules []*rule) *relayed {
	book := &rulebook{maxKeys: f.book.maxKeys, isRelayed: true}
	// The order is the same on every instance, whatever order Start was given.
	slices.SortFunc(rules, func(a, b *rule) int { return strings.Compare(a.id, b.id) })
	var ids []string
	for _, r := range rules {
		copied := *r
		book.add(&copied)
		target := book.targets[copied.targetAt]
		target.ids = append(target.ids, r.id)
		ids = append(ids, r.id)
	}

	inner := &relayed{Follower: newFollower(), name: digest(append(ids, relay.Tables(book.tables))...)}
	inner.book = book
	book.onFailure = func(r *rule, err error) {
		f.noteRuleFailure(r, err)     // The outer Follower logs it, and shows it in Status.
		inner.noteRuleFailure(r, err) // The inner one reports it on the relay's board.
	}
	inner.plan = f.plan
	inner.plan.Tables = book.tables
	inner.plan.Logger = f.plan.Logger.With("relay", inner.name)
	inner.stallLimit = f.stallLimit
	inner.source = relay.NewSource(f.board.Queue(inner.name), inner.plan)
	inner.db = inner.source
	inner.life, inner.stop = context.WithCancelCause(f.life)
	inner.joinBoard(f.book.targets[0].Conn, election.RelayName(f.group, inner.name))
	inner.running.Go((&campaign{Follower: inner.Follower}).run)
	return inner
}

// endRelay closes the inner Follower, if there is one.
func (c *campaign) endRelay() {
	inner := c.relayed.Load()
	if inner == nil {
		return
	}
	c.mu.Lock()
	c.followedAt = c.followedAtLocked()
	c.unrelayedAt = 0
	c.relayed.Store(nil)
	c.mu.Unlock()
	_ = inner.Close()
}

// lacks reports whether a rule of the outer Follower is not among the relayed ones. r may be nil.
func (r *relayed) lacks(outer *rule) bool {
	return r == nil || !slices.ContainsFunc(r.book.rules, func(own *rule) bool { return own.id == outer.id })
}

// trouble returns why the relayed rules are not being followed. r may be nil.
func (r *relayed) trouble() error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.troubleLocked(); err != nil {
		return fmt.Errorf("the leader lacks a rule that cannot be followed through it: %w", err)
	}
	return nil
}

// followedAtLocked returns the time as of which all of the rules, relayed or not, are known to have
// been followed.
func (f *Follower) followedAtLocked() monotime.Time {
	inner := f.relayed.Load()
	if inner == nil {
		return f.followedAt
	}
	inner.mu.Lock()
	defer inner.mu.Unlock()
	return max(f.followedAt, min(f.unrelayedAt, inner.followedAt))
}

// applyRelayed runs a rule on a relayed row. If the rule asks for a column that the leader has not
// sent, it is given up for the rest of the term: nothing vouches for it, so MaxLag bounds its
// entries. A clear at each change would empty the cache for the leader's instances too.
func (c *changes) applyRelayed(r *rule, before, after *source.Row) {
	if c.book.givenUp(r) != nil {
		return
	}
	// The error of the call does not tell, since a function may panic or hang for want of the
	// value.
	watch := func(row *source.Row) *source.Row {
		if row == nil {
			return nil
		}
		watched := *row
		watched.Lacks = func(column string) error {
			err := row.Lacks(column)
			c.book.unrelayable.Store(r, fmt.Errorf("%s: %w", r.describe(), err))
			return err
		}
		return &watched
	}
	removal, err := r.apply(c.book.life, r.guard, watch(before), watch(after))
	if c.book.givenUp(r) == nil {
		c.add(r, removal, err)
	}
}

// givenUp returns why a relayed rule cannot be followed in this term, or nil.
func (b *rulebook) givenUp(r *rule) error {
	found, _ := b.unrelayable.Load(r)
	err, _ := found.(error)
	return err
}

func (b *rulebook) hasGivenUp() bool {
	return slices.ContainsFunc(b.rules, func(r *rule) bool { return b.givenUp(r) != nil })
}
