package follow

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/invalidation"
)

var (
	errUndelivered = errors.New("removals have yet to reach Redis")
	errOpenWriters = errors.New("a rule waits for transactions that were writing its table when following began")
)

// A leader runs the checkpoint passes of one term.
type leader struct {
	*Follower
	term   source.Term
	states map[*boundRule]*ruleState
	// writersTimeout is how long a pass waits for the open transactions of a new or altered table.
	writersTimeout time.Duration
}

// A ruleState records whether a rule's cache may have missed changes to the rule's table.
type ruleState struct {
	signature  string // signature is the digest of the table's signature at the last barrier.
	mayResume  bool   // The previous leader's checkpoint has yet to be examined.
	consistent bool   // The cache has missed no change, so the rule may be checkpointed.

	writers source.WriterWait // An inconsistent cache is cleared once this wait is done.
}

// A cachePass is the state of one cache during a checkpoint pass.
type cachePass struct {
	now         int64 // now is the time by the clock of the cache's Redis, or 0 if the read failed.
	checkpoints []invalidation.Checkpoint
	needsClear  bool
	err         error
}

// lead streams the term's changes to the rules and runs checkpoint passes, until the term fails or
// ctx ends.
func (f *Follower) lead(ctx context.Context, term source.Term) error {
	if f.outer != nil {
		f.plan.Logger.Info("corral: this instance now runs the rules that the leader lacks, " +
			"on rows that the leader relays")
	} else {
		f.plan.Logger.Info("corral: this instance now leads the following of a database")
	}
	f.leading.Store(true)
	defer f.leading.Store(false)
	defer f.sender.Stop()

	l := &leader{
		Follower:       f,
		term:           term,
		states:         make(map[*boundRule]*ruleState),
		writersTimeout: f.plan.BarrierInterval / 4,
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return term.Stream(ctx) })
	group.Go(func() error {
		for {
			next := time.After(f.plan.BarrierInterval)
			if err := l.runPass(ctx); err != nil {
				return err
			}
			select {
			case <-ctx.Done():
				return nil
			case <-f.passNow:
			case <-next:
			}
		}
	})
	return group.Wait()
}

// runPass runs one checkpoint pass. An error from the database, or a closed Client, ends the term.
// An error from Redis only goes into the pass's report.
func (l *leader) runPass(ctx context.Context) error {
	// 1. Before the barrier, read each cache's time and each relay reader's token.
	began := monotime.Now()
	passes := make([]cachePass, len(l.caches))
	_ = l.eachCache(func(i int, c *followedCache) error {
		pass := &passes[i]
		pass.now, pass.checkpoints, pass.err = c.L2.Checkpoints(c.ruleIDs)
		return nil
	})
	subscriptions := l.sender.Refresh(ctx, *l.relayQueues.Load())
	hung := l.ruleHung.Swap(false)

	// 2. Wait until everything that was committed by then has been delivered.
	barrier, err := l.term.Barrier(ctx)
	if err != nil {
		return err
	}
	if l.ctx.Err() != nil { // Close may have interrupted a rule, whose removals were then not made.
		return context.Cause(l.ctx)
	}

	// 3. Decide which rules can be checkpointed, and which caches must be cleared first.
	problems, err := l.checkRules(ctx, passes, barrier)
	if err != nil {
		return err
	}

	// 4. Save the checkpoints. Only then may the database discard its changes, so that a successor
	// finds every checkpoint at or after the position where its own stream starts.
	err = l.eachCache(func(i int, c *followedCache) error {
		pass := &passes[i]
		if pass.err == nil {
			pass.err = l.saveCheckpoints(c, pass, barrier.Position)
		}
		return pass.err
	})
	if err == nil {
		l.term.Confirm(barrier.Position)
	} else if errors.Is(err, cache.ErrClosed) {
		return err
	}

	// 5. Inform the elector, the standbys and the relay's readers. A leader steps down for a hung
	// rule only now that it is past the row, or its successor would hang on the same row.
	if hung {
		l.passedHungRow.Store(true)
	}
	l.progress.Add(1)
	l.recordOwnReport(began, func(r *boundRule) error {
		return cmp.Or(problems[r], unavailable(passes[r.cacheIndex].err))
	})
	for _, s := range subscriptions {
		if err := s.SendMarker(ctx, l.term, barrier, l.writersTimeout); err != nil {
			return err
		}
	}
	return nil
}

// checkRules updates each rule's state after a barrier, and marks the caches that need a clear. It
// returns the reasons why rules cannot be checkpointed.
func (l *leader) checkRules(
	ctx context.Context, passes []cachePass, barrier source.BarrierResult,
) (map[*boundRule]error, error) {
	problems := make(map[*boundRule]error)
	for _, r := range l.rules {
		// Note an altered or broken table even if Redis is down, because the stream already goes by
		// the new catalogue.
		problem := r.problemAt(barrier)
		signature := digest(barrier.Tables[r.tableIndex].Signature)
		state := l.states[r]
		if state == nil || problem != nil || state.signature != signature {
			state = &ruleState{signature: signature, mayResume: state == nil && problem == nil}
			l.states[r] = state
		}
		pass := &passes[r.cacheIndex]
		if pass.now == 0 {
			continue
		}

		if state.mayResume {
			last := pass.checkpoints[slices.Index(l.caches[r.cacheIndex].rules, r)]
			position, unaltered := positionOf(last, signature)
			state.consistent = unaltered && l.term.Continues(position)
			state.mayResume = false
		}
		if problem == nil && !state.consistent {
			if err := l.restoreConsistency(ctx, r, pass); err != nil {
				return nil, err
			}
			if !state.consistent {
				problem = errOpenWriters
			}
		}
		problems[r] = problem
	}
	return problems, nil
}

// positionOf returns a checkpoint's position in the stream, and whether its table had the signature
// with the given digest.
func positionOf(checkpoint invalidation.Checkpoint, signature string) (position string, unaltered bool) {
	return strings.CutPrefix(checkpoint.SourcePosition, signature+" ")
}

// Positions reads the positions of the rules' checkpoints. A cache whose Redis fails has none, and
// is then cleared.
func (s sink) Positions(tables []source.TableState) [][]string {
	checkpoints := make([][]invalidation.Checkpoint, len(s.caches))
	_ = s.eachCache(func(i int, c *followedCache) (err error) {
		_, checkpoints[i], err = c.L2.Checkpoints(c.ruleIDs)
		return err
	})

	positions := make([][]string, len(tables))
	for i, c := range s.caches {
		for j, checkpoint := range checkpoints[i] {
			table := c.rules[j].tableIndex
			if position, unaltered := positionOf(checkpoint, digest(tables[table].Signature)); unaltered {
				positions[table] = append(positions[table], position)
			}
		}
	}
	return positions
}

// restoreConsistency handles a rule whose cache may have missed changes. The cache is cleared at
// once, since it may hold wrong entries. If transactions are writing the table, it is cleared again
// in the pass that finds them ended, and only then counts as consistent.
func (l *leader) restoreConsistency(ctx context.Context, r *boundRule, pass *cachePass) error {
	state := l.states[r]
	isFirstCheck := !state.writers.Started()
	if err := state.writers.Check(ctx, l.term, r.tableIndex, l.writersTimeout); err != nil {
		return err
	}

	state.consistent = state.writers.Done()
	if state.consistent {
		l.forgetRuleFailure(r) // A change to the table may have fixed the rule.
	}
	if state.consistent || isFirstCheck {
		pass.needsClear = true
	}
	return nil
}

// saveCheckpoints clears c if the pass requires it, and then checkpoints c's consistent rules.
func (l *leader) saveCheckpoints(c *followedCache, pass *cachePass, position string) error {
	if pass.needsClear {
		l.plan.Logger.Info("corral: a cache is cleared, as it may have missed changes: "+
			"following has begun anew, or a table was altered", "cache", c.Name)
		if err := c.remove(&l2.Removal{All: true}); err != nil {
			return err
		}
	}
	// A checkpoint must not cover a removal that has failed and is still being retried.
	if c.L2.Stats().Pending > 0 {
		return errUndelivered
	}

	var checkpoints []invalidation.Checkpoint
	for _, r := range c.rules {
		if state := l.states[r]; state.consistent {
			checkpoints = append(checkpoints, invalidation.Checkpoint{
				Rule: r.id, At: pass.now, SourcePosition: state.signature + " " + position,
			})
		}
	}
	if len(checkpoints) == 0 {
		return nil
	}
	return c.L2.SaveCheckpoints(checkpoints)
}
