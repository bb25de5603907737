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
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/election"
)

const (
	ticksPerLease = 3
	claimAgain    = 30 * time.Second // An instance claims the seat at most this often.
	closeWait     = 3 * time.Second  // for a successor, at Close
	longestLinger = 10 * time.Minute // for one at any other time: meanwhile the database keeps its log
)

// A campaign is the goroutine that visits the board each tick, and starts and ends this instance's
// times as leader.
type campaign struct {
	*Follower
	reign     *reign        // nil unless it leads, or is trying to
	postedAt  monotime.Time // when the board last answered
	nextClaim monotime.Time // none before then
	claimEnds monotime.Time // until then its own claim may yet succeed
	deposed   bool          // Another instance has once claimed the seat from this one.

	standsAgain monotime.Time // After it gave way or failed, it leaves a free seat to others until then.
	nextGiveWay monotime.Time // It does not give way for a hung rule before then.

	// A Term that has resigned lingers, so that its successor can continue from it.
	lingering    context.Context
	endLingering context.CancelFunc
}

// A reign is one try at leading.
type reign struct {
	cancel context.CancelFunc
	began  monotime.Time
	ended  chan struct{}

	hasStandbys bool          // Other instances could lead, as of the last visit to the board.
	progress    int64         // It is the rulebook's progress, as last seen.
	progressAt  monotime.Time // It is when that last changed.

	// To be read once it has ended.
	term source.Term // nil if it never led
	err  error
}

func (c *campaign) run() {
	c.lingering, c.endLingering = context.WithCancel(context.Background())
	defer c.retire()
	for c.life.Err() == nil {
		c.visit()
		var ended <-chan struct{}
		if c.reign != nil {
			ended = c.reign.ended
		}
		select {
		case <-c.life.Done():
		case <-c.wantsPost:
		case <-ended:
			c.fail()
			c.pause()
		case <-time.After(c.plan.BarrierInterval - rand.N(c.plan.BarrierInterval/4)): // uneven, so that a failing instance is not always next
		}
	}
}

func (c *campaign) pause() {
	select {
	case <-c.life.Done():
	case <-c.wantsPost:
	case <-time.After(c.plan.BarrierInterval):
	}
}

func (c *campaign) post(n election.Notice) (seat election.Seat, err error) {
	n.Lease = ticksPerLease * c.plan.BarrierInterval
	n.Urgent = c.urgent.Swap(false)
	n.Report, n.ReportAt = c.outgoing(c.board.ID)
	if inner := c.relayed.Load(); inner != nil {
		n.Queue = inner.name
	}
	err = c.book.targets[0].use(func() error {
		seat, err = c.board.Post(n)
		return err
	})
	c.incoming(seat, err)
	if err == nil {
		c.postedAt = monotime.Now()
		c.noteSubscribers(seat.Queues)
	}
	return seat, err
}

// noteSubscribers passes the board's queues to the leader's rounds, and starts one for a new queue.
func (c *campaign) noteSubscribers(queues []string) {
	slices.Sort(queues)
	last := c.subscribers.Swap(&queues)
	if last != nil && !slices.Equal(*last, queues) && c.leading.Load() {
		syncx.TrySend(c.wantsRound)
	}
}

func (c *campaign) visit() {
	wish := election.Stand
	if c.leading.Load() {
		wish = election.Lead
	} else if monotime.Now() < c.standsAgain {
		wish = election.Wait
	}
	switch seat, err := c.post(election.Notice{Wish: wish}); {
	case errors.Is(err, cache.ErrClosed):
		c.stop(err)
	case c.reign != nil:
		c.reign.hasStandbys = seat.Standbys
		c.deposed = c.deposed || seat.Claimed
		if seat.Claimed || monotime.Now().Sub(c.postedAt) > c.plan.IdleTimeout { // another may still reach Redis
			c.resign()
		} else {
			c.giveWayIfUnfit(seat)
		}
	case seat.Mine:
		c.endRelay()
		c.begin()
	case err != nil || seat.Claimed:
	case monotime.Now() >= c.nextClaim && c.outranks(seat):
		c.claim(seat.Holder)
	case monotime.Now() >= c.claimEnds: // A relay starts with a clear, so none starts just before a handover.
		c.arrangeRelay(seat)
	}
}

// claim asks the leader to give way, unless this instance could not take its place.
func (c *campaign) claim(leader string) {
	ctx, cancel := context.WithTimeout(c.life, c.plan.IdleTimeout)
	defer cancel()
	began := monotime.Now()
	if err := c.db.Probe(ctx); err != nil {
		c.noteInability(began, err)
		c.nextClaim = monotime.Now().Add(c.plan.IdleTimeout)
		return
	}
	c.nextClaim = monotime.Now().Add(claimAgain)
	c.claimEnds = monotime.Now().Add(ticksPerLease * c.plan.BarrierInterval)
	_, _ = c.post(election.Notice{Wish: election.Claim, From: leader})
}

// outranks reports whether the leader lacks one of this instance's rules, and should give way.
// Where each has rules that the other lacks, those of the later start are taken for the newer.
func (c *campaign) outranks(seat election.Seat) bool {
	theirs, ok := parseReport(seat.Report)
	if !ok || theirs.By != seat.Holder {
		return false
	}
	// Three sets of rules can outrank each other in a circle, and each handover clears a cache. So
	// an instance that has lost the seat makes do with the relay for as long as that works.
	if c.deposed && theirs.Relay == relay.Format && c.relayed.Load().trouble() == nil {
		return false
	}
	shared := len(slices.DeleteFunc(slices.Clone(c.book.rules), func(r *rule) bool { return !theirs.has(r) }))
	if shared < len(c.book.rules) {
		return shared == len(theirs.Rules) || c.startedAt() > theirs.Started
	}
	// A leader of a release that does not relay also removes only one spelling of a key or a tag.
	hasSpellings := func(r *rule) bool { return r.remove != nil && (r.cache.TextKeys || r.endsAbsent) }
	return theirs.Relay == 0 && shared == len(theirs.Rules) && slices.ContainsFunc(c.book.rules, hasSpellings)
}

func (c *campaign) begin() {
	ctx, cancel := context.WithCancel(c.life)
	r := &reign{cancel: cancel, began: monotime.Now(), progressAt: monotime.Now(), ended: make(chan struct{})}
	c.reign = r
	c.ruleHung.Store(false)
	c.book.hung.Store(false)
	c.book.unrelayable.Clear()
	c.starting.Store(true)
	go func() {
		defer close(r.ended)
		r.term, r.err = c.db.Lead(ctx, c.book)
		c.starting.Store(false)
		if r.err == nil {
			if c.book.isRelayed {
				c.plan.Logger.Info("corral: this instance now runs the rules that the leader lacks, on rows that the leader relays")
			} else {
				c.plan.Logger.Info("corral: this instance now leads the following of a database")
			}
			c.leading.Store(true)
			defer c.leading.Store(false)
			r.err = c.lead(ctx, r.term)
		}
	}()
}

// end returns the Term of the reign, if there is one, after letting another lead.
func (c *campaign) end() source.Term {
	r := c.reign
	c.reign = nil
	if r == nil {
		return nil
	}
	r.cancel()
	<-r.ended
	if r.term != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closeWait)
		defer cancel()
		r.term.Resign(ctx)
	}
	return r.term
}

// fail follows a reign that has ended by itself. Its Term is in no state to be continued from.
func (c *campaign) fail() {
	if c.life.Err() != nil {
		return
	}
	r := c.reign
	if term := c.end(); term != nil {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		term.Close(ctx)
	}
	problems := make(map[*rule]error)
	for _, rule := range c.book.rules {
		problems[rule] = r.err
	}
	at := r.began
	if r.term != nil {
		at = monotime.Now()
	}
	c.file(at, problems)
	select {
	case <-c.wantsPost: // this post serves for it
	default:
	}
	_, _ = c.post(election.Notice{Wish: election.Fail})
	// This instance may be cut off from the database, and each of its tries would then keep a
	// healthy one waiting. A quick failure costs the others little, and they would share a bad
	// set-up.
	if r.hasStandbys && !source.IsSetup(r.err) && monotime.Now().Sub(r.began) >= c.plan.IdleTimeout {
		c.standsAgain = monotime.Now().Add(ticksPerLease * c.plan.BarrierInterval)
	}
}

// resign reports whether another instance may be about to take over.
func (c *campaign) resign() (standbys bool) {
	if term := c.end(); term != nil {
		c.running.Go(func() {
			ctx, cancel := context.WithTimeout(c.lingering, longestLinger)
			defer cancel()
			term.Close(ctx)
		})
	}
	seat, _ := c.post(election.Notice{Wish: election.Leave})
	return seat.Standbys
}

func (c *campaign) retire() {
	c.endRelay()
	if c.resign() {
		time.AfterFunc(closeWait, c.endLingering)
	} else {
		c.endLingering()
	}
}
