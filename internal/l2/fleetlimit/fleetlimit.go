// Package fleetlimit enforces a cache's MaxFleetLoads across all its instances. Package l2 starts
// one Limiter for each cache that sets it.
//
// Redis holds a FIFO queue of reservations (permits.lua), of which the first MaxFleetLoads hold the
// permits. Each reservation has a lease, so a dead instance's permits return. An instance keeps at
// most one reservation waiting, so instances take turns, however many loads each has queued. When a
// permit arrives, the instance's own limiter decides which load gets it. While Redis fails, only
// that local limiter applies.
package fleetlimit

import (
	_ "embed" // The script is embedded.
	"errors"
	"slices"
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
	maxPerCall    = 256 // One run of the script makes at most this many reservations.
	retryInterval = 250 * time.Millisecond
	expiryMargin  = 2 * time.Millisecond
)

var (
	//go:embed permits.lua
	permitsLua    string
	permitsScript = leaseset.NewScript("permits", permitsLua)

	errBadReply = errors.New("the script for MaxFleetLoads gave a reply that cannot be read")
)

// A LocalLimiter is the instance's own queue of loads. Package cache/internal/limiter implements
// and documents these methods.
type LocalLimiter interface {
	ShareWithFleet(notify func())
	SetFleetLimited(bool)
	Demand() int
	Refused()
	Offer(release func()) bool
}

// Config describes one instance's part in one cache's fleet limit.
type Config struct {
	Executor      *redisx.Executor
	Watchdog      *watchdog.Watchdog
	Local         LocalLimiter
	Prefix, Cache string
	Limit         int
	Lease         time.Duration
	// PollInterval returns how often to check a waiting reservation, as notifications can be lost.
	PollInterval func() time.Duration
	// OnError is called with the cause each time that the fleet limit stops being enforced.
	OnError func(error)
}

// A Limiter supplies a LocalLimiter with fleet permits. It is safe for concurrent use.
type Limiter struct {
	Config
	reservations *leaseset.Set
	call         *redisx.Call

	wakeups  chan struct{}
	notified atomic.Bool // A notification has said that a reservation from here holds a permit.
	tasks    *syncx.Group

	mu        sync.Mutex
	toRelease []string

	// Only the goroutine in run uses these fields.
	waiting string // waiting is the reservation that is queued without a permit, if any.
	failing bool
}

// Start starts supplying cfg.Local with permits. It does not wait for Redis.
func Start(cfg Config) *Limiter {
	reservations := leaseset.New(cfg.Prefix+":{"+cfg.Cache+"}:loads", cfg.Lease, cfg.Watchdog)
	l := &Limiter{
		Config:       cfg,
		reservations: reservations,
		call:         reservations.Call(permitsScript, notification.Channel(cfg.Prefix), cfg.Cache, cfg.Limit),
		wakeups:      make(chan struct{}, 1),
		tasks:        syncx.NewGroup(),
	}
	cfg.Local.ShareWithFleet(l.wake)
	l.tasks.Go(l.run)
	return l
}

// Close releases the instance's reservations. Its loads must have ended.
func (l *Limiter) Close() {
	l.tasks.Stop(redisx.ErrClosed)
	l.tasks.Wait()
}

// HandleNotification handles the body of a notification.PermitsGranted for this cache.
func (l *Limiter) HandleNotification(reservations string) {
	if strings.Contains(reservations, l.reservations.ID) {
		l.notified.Store(true)
		l.wake()
	}
}

func (l *Limiter) wake() { syncx.TrySend(l.wakeups) }

// releaseLater has the next run of the script release reservations.
func (l *Limiter) releaseLater(reservations ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.toRelease = append(l.toRelease, reservations...)
}

func (l *Limiter) run() {
	var timer <-chan time.Time
	for !l.tasks.Stopped() {
		timerFired := false
		select {
		case <-l.tasks.Ctx.Done():
		case <-l.wakeups:
		case <-timer:
			timerFired = true
		}
		if l.failing && !timerFired {
			continue // While Redis fails, only the timer starts a retry.
		}
		notified := l.notified.Swap(false)
		if delay := l.reconcile(notified || timerFired); delay > 0 {
			timer = time.After(delay)
		}
	}
	if !l.failing {
		l.reconcile(false) // A load may have ended during the last round trip.
	}
}

// reconcile releases the permits of finished loads and reserves permits for queued ones, in at most
// one round trip. checkWaiting makes that round trip even if its only use is to check the waiting
// reservation. reconcile returns the delay after which it must run again, or 0 for none.
func (l *Limiter) reconcile(checkWaiting bool) (delay time.Duration) {
	demand := min(l.Local.Demand(), l.Limit, maxPerCall)
	if demand == 0 && l.waiting != "" {
		l.releaseLater(l.waiting)
		l.waiting = ""
	}
	l.mu.Lock()
	released := l.toRelease
	l.toRelease = nil
	l.mu.Unlock()

	if len(released) == 0 && !l.failing {
		if demand == 0 {
			return 0
		}
		if l.waiting != "" && !checkWaiting {
			// The reservation may have been made for a load that has since left, so the loads that
			// are queued now may not know that the fleet is full.
			l.Local.Refused()
			return 0
		}
	}

	wanted := l.takeReservations(demand)
	sent := monotime.Now()
	granted, firstExpiry, err := l.runScript(released, wanted)
	if err != nil && !l.failing {
		l.OnError(err)
	}
	l.failing = err != nil
	l.Local.SetFleetLimited(!l.failing)
	if l.failing {
		// The script may or may not have run. Reservations beyond maxPerCall are left to expire.
		uncertain := slices.Concat(released, wanted)
		l.releaseLater(uncertain[:min(len(uncertain), maxPerCall)]...)
		return retryInterval
	}

	for _, reservation := range wanted[:granted] {
		l.offer(reservation, sent)
	}
	if granted == len(wanted) {
		l.wake() // There may be more demand than one call can carry.
		return 0
	}
	l.waiting = wanted[granted]
	l.Local.Refused()
	// Checking the reservation also renews its lease, and removes those that have expired.
	return min(l.PollInterval(), l.Lease/3, firstExpiry+expiryMargin)
}

// takeReservations returns n reservations to send, starting with the one that is already waiting.
func (l *Limiter) takeReservations(n int) (reservations []string) {
	if l.waiting != "" {
		reservations = append(reservations, l.waiting)
		l.waiting = ""
	}
	for len(reservations) < n {
		reservations = append(reservations, l.reservations.NewMember())
	}
	return reservations
}

// runScript runs permits.lua. The first granted reservations of wanted then hold permits.
func (l *Limiter) runScript(released, wanted []string) (granted int, firstExpiry time.Duration, err error) {
	op := redisx.Op{Call: l.call, Args: []any{len(released)}}
	for _, reservation := range slices.Concat(released, wanted) {
		op.Args = append(op.Args, reservation)
	}
	l.Executor.Do(&op)
	if op.Err != nil {
		return 0, 0, op.Err
	}
	reply, _ := op.Reply.([]any)
	if len(reply) != 2 {
		return 0, 0, errBadReply
	}
	n, _ := reply[0].(int64)
	ms, _ := reply[1].(int64)
	return min(int(n), len(wanted)), time.Duration(ms) * time.Millisecond, nil
}

// offer hands a reservation's permit to the local limiter, and renews it until its load ends.
func (l *Limiter) offer(reservation string, sent monotime.Time) {
	lease := l.reservations.KeepAlive(reservation, sent)
	release := func() {
		lease.Stop()
		l.releaseLater(reservation)
		l.wake()
	}
	if !l.Local.Offer(release) {
		release()
	}
}
