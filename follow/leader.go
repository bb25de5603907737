package follow

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow/internal/relay"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/invalidation"
)

var (
	errUndelivered = errors.New("removals have yet to reach Redis")
	errUnsettled   = errors.New("it waits for transactions that were writing its table when following began")
)

// A leader has a Term's changes delivered, and in each round vouches for the rules whose caches are
// right.
type leader struct {
	*Follower
	term   source.Term
	trusts map[*rule]*trust
}

// A trust is what a leader knows of one rule's cache.
type trust struct {
	signature string // of its table, when last seen
	inherits  bool   // whether it is whole has yet to be read from the last leader's voucher
	whole     bool   // the cache has missed no change

	writers relay.WriterWait // A cache that is not whole is cleared once this wait is over.
}

// lead returns when the Term fails or ctx ends.
func (f *Follower) lead(ctx context.Context, term source.Term) error {
	l := &leader{Follower: f, term: term, trusts: make(map[*rule]*trust)}
	defer f.book.sender.Stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return term.Stream(ctx) })
	group.Go(func() error {
		for {
			next := time.After(f.plan.BarrierInterval)
			if err := l.round(ctx); err != nil {
				return err
			}
			select {
			case <-ctx.Done():
				return nil
			case <-f.wantsRound:
			case <-next:
			}
		}
	})
	return group.Wait()
}

// A reading is a cache's vouchers, and the time beside them.
type reading struct {
	now      int64
	vouchers []invalidation.Checkpoint
	err      error
}

// round reads each cache's time, waits for all that was committed by then, and vouches for that
// time. It fails only for the database: what Redis refuses is in its report.
func (l *leader) round(ctx context.Context) error {
	began := monotime.Now()
	readings := make([]reading, len(l.book.targets))
	_ = l.book.eachTarget(func(i int, t *target) (err error) {
		r := &readings[i]
		r.now, r.vouchers, r.err = t.L2.Checkpoints(t.ids)
		return nil
	})
	subscriptions := l.book.sender.Poll(ctx, *l.subscribers.Load())
	hung := l.book.hung.Swap(false)
	point, err := l.term.Barrier(ctx)
	if err != nil {
		return err
	}
	if l.life.Err() != nil { // Close may have cut a rule's call short, and its removals are not made.
		return context.Cause(l.life)
	}

	problems := make(map[*rule]error)
	clears := make([]bool, len(readings))
	for i, t := range l.book.targets {
		for j, r := range t.rules {
			l.observe(r, point)
			if readings[i].now == 0 {
				continue
			}
			if err := l.judge(ctx, r, readings[i].vouchers[j], point, &clears[i]); err != nil {
				return err
			}
			problems[r] = l.problem(r, point)
			if problems[r] == nil && !l.trusts[r].whole {
				problems[r] = errUnsettled
			}
		}
	}
	failures := make([]error, len(readings))
	err = l.book.eachTarget(func(i int, t *target) error {
		failures[i] = l.vouch(t, readings[i], point, clears[i])
		return failures[i]
	})
	if err == nil { // only now, so that a successor finds each voucher at or past where it starts
		l.term.Confirm(point.Position)
	}
	for _, r := range l.book.rules {
		problems[r] = cmp.Or(problems[r], unavailable(failures[r.targetAt]))
	}
	if errors.Is(err, cache.ErrClosed) {
		return err
	}
	// The leader gives way only now that it is past the row, or its successor would hang on it too.
	if hung {
		l.ruleHung.Store(true)
	}
	l.book.progress.Add(1)
	l.file(began, problems)
	for _, s := range subscriptions {
		if err := s.Checkpoint(ctx, l.term, point, l.writersPatience()); err != nil {
			return err
		}
	}
	return nil
}

// writersPatience is how long a round waits for the writers of a table that is newly in doubt.
func (l *leader) writersPatience() time.Duration { return l.plan.BarrierInterval / 4 }

// problem returns why r cannot be vouched for, whatever its cache holds.
func (l *leader) problem(r *rule, point source.Snapshot) error {
	return cmp.Or(r.problemAt(point), l.book.givenUp(r))
}

// observe takes the catalogue's word, whether or not Redis answers: the stream goes by it from now
// on.
func (l *leader) observe(r *rule, point source.Snapshot) {
	signature := digest(point.Tables[r.tableAt].Signature)
	broken := l.problem(r, point) != nil
	if t := l.trusts[r]; t == nil || broken || t.signature != signature {
		l.trusts[r] = &trust{signature: signature, inherits: t == nil && !broken}
	}
}

// judge brings r's trust up to date, and sets clear if its cache is to be cleared before anything
// is vouched for.
func (l *leader) judge(ctx context.Context, r *rule, last invalidation.Checkpoint, point source.Snapshot, clear *bool) (err error) {
	t := l.trusts[r]
	if t.inherits {
		seen, position, _ := strings.Cut(last.SourcePosition, " ")
		t.whole = seen == t.signature && l.term.Continues(position)
		t.inherits = false
	}
	if t.whole || l.problem(r, point) != nil {
		return nil
	}

	first := !t.writers.Begun()
	if err := t.writers.Look(ctx, l.term, r.tableAt, l.writersPatience()); err != nil {
		return err
	}
	t.whole = t.writers.Over()
	if t.whole {
		l.forgetFailure(r) // it may have been mended
	}
	*clear = *clear || t.whole || first // if the wait is long, what is known to be wrong goes now
	return nil
}

func (l *leader) vouch(t *target, read reading, point source.Snapshot, clear bool) error {
	if read.err != nil {
		return read.err
	}
	if clear {
		l.plan.Logger.Info("corral: a cache is cleared, as it may have missed changes: following has begun anew, or a table was altered", "cache", t.Name)
		if err := t.remove(&l2.Removal{All: true}); err != nil {
			return err
		}
	}
	if t.L2.Stats().Pending > 0 {
		return errUndelivered
	}
	var vouchers []invalidation.Checkpoint
	for _, r := range t.rules {
		if trust := l.trusts[r]; trust.whole {
			vouchers = append(vouchers, invalidation.Checkpoint{Rule: r.id, At: read.now, SourcePosition: trust.signature + " " + point.Position})
		}
	}
	if len(vouchers) == 0 {
		return nil
	}
	return t.L2.SaveCheckpoints(vouchers)
}
