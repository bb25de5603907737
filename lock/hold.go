package lock

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

var errLostLease = fmt.Errorf("%w: %w", ErrNotHeld, ErrLost)

// A hold is a lock that Redis has granted. Redis counts it once; re-entries share it.
type hold struct {
	acquisition
	token  int64
	streak streak
	since  monotime.Time // when the grant arrived

	mu        sync.Mutex
	watch     *watchdog.Lease
	upheld    *watchdog.Lease // beside a fixed lease that others can cut short
	shares    []*share
	keepUntil monotime.Time // the latest HoldAtLeast of the shares that have left
	ended     error         // why, if not by the last Unlock
}

// newHold gives s the lock that Redis granted to a.
func newHold(a acquisition, g grant, t terms, s *share) bool {
	c := a.client
	h := &hold{acquisition: a, token: g.token, streak: g.streak, since: monotime.Now(), shares: []*share{s}}
	if h.streak.passes == 0 {
		h.streak.since = g.sent
	}
	c.checkToken(a.name, g.token)
	c.nameplate.keepUntil(g.sent.Add(a.life)) // an heir may have made no try
	renew := redisx.Op{Call: &c.prolong, Keys: a.kind.renewedKeys(a.keys), Args: []any{a.owner}}
	lost := func() { h.end(ErrLost) }

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tasks.Stopped() {
		return false
	}
	c.holds[h] = struct{}{}
	s.hold = h
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case g.brief:
		h.watch = c.watchdog.WatchBrief(c.opts.Lease, fairAllowance, g.sent, renew, lost)
	case t.fixed:
		h.watch = c.watchdog.Watch(t.lease, g.sent, redisx.Op{}, lost)
		renew.Call = &c.uphold
		if a.kind.shared {
			h.upheld = c.watchReader(g.sent, renew, lost)
		}
	case a.kind.shared:
		h.watch = c.watchReader(g.sent, renew, lost)
	default:
		h.watch = c.watchdog.Watch(c.opts.Lease, g.sent, renew, lost)
	}
	return true
}

// join adds s as a re-entry of outer, unless that has ended.
func (h *hold) join(s, outer *share) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ended != nil || !slices.Contains(h.shares, outer) {
		return false
	}
	s.hold, h.shares = h, append(h.shares, s)
	return true
}

// end tells every lease that shares h that it is over.
func (h *hold) end(cause error) {
	h.mu.Lock()
	first := h.ended == nil
	if first {
		h.ended = cause
	}
	for _, s := range h.shares {
		s.lease.cancel(cause)
	}
	h.mu.Unlock()
	h.forget()
	if c := h.client; first && errors.Is(cause, ErrLost) {
		c.counts.lost.Add(1)
		c.onError(cause)
	}
}

func (h *hold) forget() {
	h.client.mu.Lock()
	defer h.client.mu.Unlock()
	delete(h.client.holds, h)
}

// leave ends s. The last share to leave releases the lock, which stays taken until keepUntil.
func (h *hold) leave(s *share, wasUsed bool, keepUntil monotime.Time) (err error) {
	h.mu.Lock()
	h.shares = slices.DeleteFunc(h.shares, func(other *share) bool { return other == s })
	h.keepUntil = max(h.keepUntil, keepUntil)
	last := len(h.shares) == 0
	ended := h.ended
	keepUntil = h.keepUntil
	h.mu.Unlock()

	if errors.Is(ended, ErrClosed) && wasUsed {
		return fmt.Errorf("%w: %w", ErrNotHeld, ErrClosed)
	}
	lost := ended != nil
	if last {
		stood := h.watch.Stop()
		if h.upheld != nil {
			stood = h.upheld.Stop() && stood
		}
		h.forget()
		probe := h.mayHaveUnseenWaiters() && h.client.queues.planRelease(h.queueKey(), h.since)
		var heir *heir
		if keepUntil <= monotime.Now() && !probe {
			heir = h.chooseHeir()
		}
		var held bool
		held, err = h.release(keepUntil, heir)
		if lost = lost || !stood || err == nil && !held; lost {
			h.end(ErrLost)
		}
	}
	if lost {
		return errLostLease
	}
	return err
}
