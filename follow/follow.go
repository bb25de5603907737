package follow

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/follow/internal/relay"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/election"
	"github.com/corral/corral/internal/l2/invalidation"
)

const (
	ticksPerMaxLag = 4
	longestTick    = time.Second
	leastPatience  = 3 * time.Second
	mostPatience   = 10 * time.Second
)

// ErrClosed is returned by Sync once the Follower is closed.
var ErrClosed = errors.New("corral/follow: the follower is closed")

// A Follower keeps some caches in step with a database. It is safe for concurrent use.
type Follower struct {
	book  *rulebook
	plan  source.Plan
	db    source.Database
	group string // It is the name of its board.
	board *election.Election
	state

	stallLimit  time.Duration
	ruleHung    atomic.Bool              // A rule has hung, and a round has since passed its row.
	subscribers atomic.Pointer[[]string] // They name the queues that the leader is asked to fill.

	wantsPost, wantsRound chan struct{}
	urgent                atomic.Bool // a Sync waits, and the board has yet to hear of it

	life    context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	undo    []func()
	closing sync.Once
}

// Start has the caches of rules follow source, until Close. It refuses a rule that cannot work. It
// waits for neither the database nor Redis, so a fault in the database's set-up shows in Sync,
// Status and the log.
func Start(src Source, opts Options, rules ...Rule) (*Follower, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("corral/follow: %w", err)
	}
	f, err := configure(src, opts, rules)
	if err != nil {
		return nil, fmt.Errorf("corral/follow: %w", err)
	}
	f.life, f.stop = context.WithCancelCause(context.Background())
	if err := f.attach(opts); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("corral/follow: %w", err)
	}
	f.running.Go((&campaign{Follower: f}).run)
	return f, nil
}

func newFollower() *Follower {
	f := &Follower{wantsPost: make(chan struct{}, 1), wantsRound: make(chan struct{}, 1)}
	f.began = monotime.Now()
	return f
}

func configure(src Source, opts Options, rules []Rule) (_ *Follower, err error) {
	if src == nil {
		return nil, errors.New("the Source is nil")
	}
	f := newFollower()
	f.stallLimit = stallLimit
	if f.book, err = newRulebook(opts, rules); err != nil {
		return nil, err
	}
	bound := monotime.Longest
	for _, t := range f.book.targets {
		bound = min(bound, max(opts.MaxLag, t.View.MaxLag))
	}
	f.plan = source.Plan{
		Name: opts.Name, Tables: f.book.tables, Logger: f.book.targets[0].Logger.With("follower", opts.Name),
		BarrierInterval: min(bound/ticksPerMaxLag, longestTick), IdleTimeout: min(max(2*bound, leastPatience), mostPatience),
	}
	f.book.onFailure = f.noteRuleFailure
	f.db, err = src.Open(f.plan)
	return f, err
}

// attach makes f known to its caches and their Clients.
func (f *Follower) attach(opts Options) error {
	database, server := f.db.Identity()
	group := opts.Name + ":" + digest(database)
	f.book.identify(group)
	for _, t := range f.book.targets {
		hide, ok := t.AddFollower(cacheaccess.Follower{Name: opts.Name, Group: group, Server: server, Status: func() (bool, time.Duration) {
			s := f.Status()
			return s.Leader, s.Lag
		}})
		if !ok {
			return fmt.Errorf("the Client of cache %q has a follower called %q of another database: give each database a Name of its own", t.Name, opts.Name)
		}
		f.undo = append(f.undo, hide, t.View.Follower.Add(&invalidation.FollowerRules{Rules: t.ids, MaxLag: max(opts.MaxLag, t.View.MaxLag)}))
	}
	f.joinBoard(f.book.targets[0].Conn, group)
	return nil
}

// joinBoard connects f to the board called group. It must come before f's campaign runs.
func (f *Follower) joinBoard(conn l2.Conn, group string) {
	var leave func()
	f.group = group
	f.board, leave = conn.Election(group, f.hear)
	f.undo = append(f.undo, leave)
	f.book.life = f.life
	f.book.sender = relay.NewSender(f.board, f.book.tables)
}

func (f *Follower) hear(body string) {
	switch {
	case body == election.Recheck:
		syncx.TrySend(f.wantsPost)
	case body == election.ReportNow && f.leading.Load():
		syncx.TrySend(f.wantsRound)
	case body == election.Appended:
		if inner := f.relayed.Load(); inner != nil {
			inner.source.Wake()
		}
	}
}

// Close stops following, and lifts the bound on this instance's caches. A leader hands over without
// a Clear, for which it waits a few seconds at most. Close it before the caches' Client.
func (f *Follower) Close() error {
	f.closing.Do(func() {
		f.stop(ErrClosed)
		f.running.Wait()
		for _, undo := range f.undo {
			undo()
		}
	})
	return nil
}
