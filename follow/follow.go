package follow

import (
	"cmp"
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
	"github.com/corral/corral/internal/l2/election"
	"github.com/corral/corral/internal/l2/invalidation"
)

const (
	defaultMaxKeys = 50_000
	unlimitedKeys  = 1 << 29

	// Checkpoint passes and heartbeats share one interval, source.Plan.BarrierInterval.
	intervalsPerMaxLag = 4
	maxInterval        = time.Second

	minIdleTimeout = 3 * time.Second
	maxIdleTimeout = 10 * time.Second
)

// ErrClosed is returned by Sync once the Follower is closed.
var ErrClosed = errors.New("corral/follow: the follower is closed")

// A Source supplies a database's changes. Only packages follow/postgres, follow/binlog and
// follow/outbox can implement it.
type Source interface {
	// Open checks the Source's own settings. It does not wait for the database.
	Open(source.Plan) (source.Database, error)
}

// Options configure a Follower. Only Name must be set.
type Options struct {
	// Name is 1 to 40 of a-z, 0-9 and '_'. If the source has a SetupSQL, give it the same name.
	// Followers with one Name have one leader, and must share a database, a Redis and a Prefix.
	Name string
	// MaxLag is how old an entry may be and still be served as fresh, while nobody is following.
	// The default and the minimum is each cache's own MaxLag. If negative, only the TTL applies.
	MaxLag time.Duration
	// MaxKeys is how many keys and tags one transaction may remove from a cache. A transaction with
	// more clears the cache. Default 50,000.
	MaxKeys int
}

// A Follower keeps some caches in step with a database. It is safe for concurrent use.
type Follower struct {
	ruleSet
	health
	plan         source.Plan
	maxKeys      int
	db           source.Database
	electionName string
	election     *election.Election
	sender       *relay.Sender

	// A standby runs the rules that the leader lacks in an inner Follower (relay.go). The inner
	// one's mutex may be locked while the outer one's is held, but never the other way round.
	inner atomic.Pointer[innerFollower]
	outer *Follower // outer is nil unless this is an inner Follower.

	// The elector, the leader and Sync signal each other through these fields.
	heartbeatNow  chan struct{}
	passNow       chan struct{}
	urgent        atomic.Bool              // Sync is waiting, and the next heartbeat is to say so.
	progress      atomic.Int64             // progress counts changes and passes, to detect a stall.
	ruleHung      atomic.Bool              // A rule has hung since the last pass began.
	passedHungRow atomic.Bool              // A pass has covered a row on which a rule hung.
	relayQueues   atomic.Pointer[[]string] // Standbys want the leader to fill these queues.

	ctx       context.Context // ctx ends when the Follower or its caches' Client closes.
	cancel    context.CancelCauseFunc
	running   sync.WaitGroup
	cleanups  []func()
	closeOnce sync.Once
}

// Start makes the rules' caches follow src, until Close. It refuses a rule that cannot work. It
// waits for neither the database nor Redis, so a fault in the database's set-up shows in Sync,
// Status and the log.
func Start(src Source, opts Options, rules ...Rule) (*Follower, error) {
	f, err := open(src, opts, rules)
	if err != nil {
		return nil, fmt.Errorf("corral/follow: %w", err)
	}
	f.startElector()
	return f, nil
}

// open checks Start's arguments, and returns a Follower that is registered with its caches.
func open(src Source, opts Options, rules []Rule) (*Follower, error) {
	if opts.MaxKeys < 0 {
		return nil, fmt.Errorf("option MaxKeys is %d, and must not be negative", opts.MaxKeys)
	}
	if opts.MaxLag < 0 || opts.MaxLag > monotime.Longest {
		opts.MaxLag = monotime.Longest
	}
	if err := source.CheckName(opts.Name); err != nil {
		return nil, err
	}
	if src == nil {
		return nil, errors.New("the Source is nil")
	}
	set, err := newRuleSet(rules)
	if err != nil {
		return nil, err
	}

	maxLag := monotime.Longest
	for _, c := range set.caches {
		maxLag = min(maxLag, max(opts.MaxLag, c.View.MaxLag))
	}
	plan := source.Plan{
		Name:            opts.Name,
		Tables:          set.tables,
		BarrierInterval: min(maxLag/intervalsPerMaxLag, maxInterval),
		IdleTimeout:     min(max(2*maxLag, minIdleTimeout), maxIdleTimeout),
		Logger:          set.caches[0].Logger.With("follower", opts.Name),
	}
	db, err := src.Open(plan)
	if err != nil {
		return nil, err
	}

	f := newFollower(context.Background(), set, plan, db)
	f.maxKeys = min(cmp.Or(opts.MaxKeys, defaultMaxKeys), unlimitedKeys)
	if err := f.register(opts); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func newFollower(parent context.Context, rules ruleSet, plan source.Plan, db source.Database) *Follower {
	f := &Follower{
		ruleSet:      rules,
		plan:         plan,
		db:           db,
		health:       health{began: monotime.Now()},
		heartbeatNow: make(chan struct{}, 1),
		passNow:      make(chan struct{}, 1),
	}
	f.ctx, f.cancel = context.WithCancelCause(parent)
	return f
}

// register adds f to its Clients' Stats, and makes its caches require the rules' checkpoints.
func (f *Follower) register(opts Options) error {
	database, server := f.db.Identity()
	f.electionName = opts.Name + ":" + digest(database)
	f.assignIDs(f.electionName)

	status := func() (bool, time.Duration) {
		s := f.Status()
		return s.Leader, s.Lag
	}
	for _, c := range f.caches {
		removeFromStats, ok := c.AddFollower(cacheaccess.Follower{
			Name: opts.Name, Group: f.electionName, Server: server, Status: status,
		})
		if !ok {
			return fmt.Errorf("the Client of cache %q has a follower called %q of another database: "+
				"give each database a Name of its own", c.Name, opts.Name)
		}
		required := &invalidation.FollowerRules{Rules: c.ruleIDs, MaxLag: max(opts.MaxLag, c.View.MaxLag)}
		f.cleanups = append(f.cleanups, removeFromStats, c.View.Follower.Add(required))
	}
	return nil
}

// startElector joins the election called f.electionName, and starts to send heartbeats.
func (f *Follower) startElector() {
	var unsubscribe func()
	f.election, unsubscribe = f.caches[0].Conn.Election(f.electionName, f.onNotification)
	f.cleanups = append(f.cleanups, unsubscribe)
	f.sender = relay.NewSender(f.election, f.tables)
	f.running.Go((&elector{Follower: f}).run)
}

func (f *Follower) onNotification(body string) {
	switch {
	case body == election.Recheck:
		syncx.TrySend(f.heartbeatNow)
	case body == election.ReportNow && f.leading.Load():
		syncx.TrySend(f.passNow)
	case body == election.Appended:
		if inner := f.inner.Load(); inner != nil {
			inner.source.Wake()
		}
	}
}

// Close stops following, after which this instance's entries no longer go stale for lack of a
// leader. A leader hands over without a Clear, and waits a few seconds at most for its successor.
// Close a Follower before its caches' Client.
func (f *Follower) Close() error {
	f.closeOnce.Do(func() {
		f.cancel(ErrClosed)
		f.running.Wait()
		for _, cleanup := range f.cleanups {
			cleanup()
		}
	})
	return nil
}
