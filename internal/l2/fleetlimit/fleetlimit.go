// Package fleetlimit shares a cache's MaxFleetLoads among its instances. Each has at most one claim
// waiting in Redis, so they take turns, and its own queue decides which load gets a place that
// comes.
package fleetlimit

import (
	"context"
	_ "embed" // for the script
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/leaseset"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

const (
	maxClaims     = 256 // in one call
	retryInterval = 250 * time.Millisecond
	expiryMargin  = 2 * time.Millisecond
)

var (
	//go:embed share.lua
	shareLua    string
	shareScript = leaseset.NewScript("share", shareLua)

	errBadReply = errors.New("the share of MaxFleetLoads gave a reply that cannot be read")
)

// A LocalLimiter is the instance's own queue of loads: see admit.Gate.
type LocalLimiter interface {
	ShareWithFleet(ask func())
	SetFleetLimited(bool)
	Demand() int
	Refused()
	Offer(giveBack func()) bool
}

// Config describes one instance's part in one cache's quota.
type Config struct {
	Executor      *redisx.Executor
	Watchdog      *watchdog.Watchdog
	Local         LocalLimiter
	Prefix, Cache string
	Limit         int
	Lease         time.Duration
	// PollInterval returns how long a claim may wait for its hint, which can be lost.
	PollInterval func() time.Duration
	// OnError hears why the limit is not kept, each time that begins.
	OnError func(error)
}

// A Limiter supplies a Gate with the fleet's places. It is safe for concurrent use.
type Limiter struct {
	Config
	roster *leaseset.Set
	share  *redisx.Call

	nudged  chan struct{}
	called  atomic.Bool // a hint says that the waiting claim has a place
	stop    context.CancelFunc
	stopped chan struct{}

	mu       sync.Mutex
	returned []string // claims to give back

	// Only the goroutine in supply touches these.
	waiting string // the claim that has no place yet, if any
	failing bool
}

// Start starts supplying the Gate. It does not wait for Redis.
func Start(cfg Config) *Limiter {
	q := &Limiter{Config: cfg, nudged: make(chan struct{}, 1), stopped: make(chan struct{})}
	q.roster = leaseset.New(cfg.Prefix+":{"+cfg.Cache+"}:loads", cfg.Lease, cfg.Watchdog)
	q.share = q.roster.Call(shareScript, notification.Channel(cfg.Prefix), cfg.Cache, cfg.Limit)
	cfg.Local.ShareWithFleet(q.nudge)
	ctx, stop := context.WithCancel(context.Background())
	q.stop = stop
	go q.supply(ctx)
	return q
}

// Close gives back what the instance has. Its loads must have ended.
func (q *Limiter) Close() {
	q.stop()
	<-q.stopped
}

// HandleNotification handles a Placed hint for this cache.
func (q *Limiter) HandleNotification(claims string) {
	if strings.Contains(claims, q.roster.ID) {
		q.called.Store(true)
		q.nudge()
	}
}

func (q *Limiter) nudge() { syncx.TrySend(q.nudged) }

func (q *Limiter) giveBack(claims ...string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.returned = append(q.returned, claims...)
}

func (q *Limiter) supply(ctx context.Context) {
	defer close(q.stopped)
	var timer <-chan time.Time
	for ctx.Err() == nil {
		due := false
		select {
		case <-ctx.Done():
		case <-q.nudged:
		case <-timer:
			due, timer = true, nil
		}
		if due || !q.failing {
			if again := q.step(q.called.Swap(false) || due); again > 0 {
				timer = time.After(again)
			}
		}
	}
	if !q.failing {
		q.step(false) // for a place that was given back during the last one
	}
}

// step brings Redis up to date with the Gate, if there is news on either side. It returns when to
// ask again regardless, or 0.
func (q *Limiter) step(due bool) (again time.Duration) {
	demand := min(q.Local.Demand(), q.Limit, maxClaims)
	if demand == 0 && q.waiting != "" {
		q.giveBack(q.waiting)
		q.waiting = ""
	}
	q.mu.Lock()
	returned := q.returned
	q.returned = nil
	q.mu.Unlock()
	if len(returned) == 0 && !q.failing && (demand == 0 || q.waiting != "" && !due) {
		if demand > 0 {
			q.Local.Refused() // the claim may have been made for a load that has since left
		}
		return 0
	}

	var claims []string
	if q.waiting != "" {
		claims = append(claims, q.waiting)
		q.waiting = ""
	}
	for len(claims) < demand {
		claims = append(claims, q.roster.NewMember())
	}
	sent := monotime.Now()
	placed, firstExpiry, err := q.send(returned, claims)
	if err != nil && !q.failing {
		q.OnError(err)
	}
	q.failing = err != nil
	q.Local.SetFleetLimited(!q.failing)
	if q.failing {
		unsure := append(returned, claims...) // those that do not fit are left to their leases
		q.giveBack(unsure[:min(len(unsure), maxClaims)]...)
		return retryInterval
	}

	for _, claim := range claims[:placed] {
		q.offer(claim, sent)
	}
	if placed == len(claims) {
		q.nudge() // there may be more demand than one call takes
		return 0
	}
	q.waiting = claims[placed]
	q.Local.Refused()
	return min(q.PollInterval(), q.Lease/3, firstExpiry+expiryMargin) // asking also renews it
}

func (q *Limiter) send(returned, claims []string) (placed int, firstExpiry time.Duration, err error) {
	op := redisx.Op{Call: q.share, Args: []any{len(returned)}}
	for _, claim := range append(returned, claims...) {
		op.Args = append(op.Args, claim)
	}
	q.Executor.Do(&op)
	if op.Err != nil {
		return 0, 0, op.Err
	}
	reply, _ := op.Reply.([]any)
	if len(reply) != 2 {
		return 0, 0, errBadReply
	}
	n, _ := reply[0].(int64)
	ms, _ := reply[1].(int64)
	return min(int(n), len(claims)), time.Duration(ms) * time.Millisecond, nil
}

func (q *Limiter) offer(claim string, sent monotime.Time) {
	hold := q.roster.Keep(claim, sent)
	release := func() {
		hold.Stop()
		q.giveBack(claim)
		q.nudge()
	}
	if !q.Local.Offer(release) {
		release()
	}
}
