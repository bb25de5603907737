package lock

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/watchdog"
)

var errLostLease = fmt.Errorf("%w: %w", ErrNotHeld, ErrLost)

// A hold is a lock that Redis has granted. Redis counts it once; re-entries share it.
type hold struct {
	claim
	token     int64
	keepUntil mono.Time

	mu     sync.Mutex
	watch  *watchdog.Hold
	shares []*share
	ended  error // why, if not by the last Unlock
}

// newHold gives s the lock that was granted to cl, at a try that was sent at sent.
func newHold(cl claim, token int64, sent mono.Time, t terms, s *share) bool {
	c := cl.client
	h := &hold{claim: cl, token: token, keepUntil: mono.Now().Add(t.holdAtLeast), shares: []*share{s}}
	lease, renew := t.lease, link.Op{}
	if !t.fixed {
		marker := cl.name
		if cl.kind == readKind {
			marker = cl.keys[2]
		}
		lease, renew = c.opts.Lease, link.Op{Call: &c.prolong, Keys: []string{cl.name, cl.keys[1], marker}, Args: []any{cl.owner}}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.crew.Stopped() {
		return false
	}
	c.holds[h], s.hold = struct{}{}, h
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watch = c.watchdog.Watch(lease, sent, renew, func() { h.end(ErrLost) })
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

// leave ends s. The last share to leave releases the lock.
func (h *hold) leave(s *share, wasUsed bool) (err error) {
	h.mu.Lock()
	h.shares = slices.DeleteFunc(h.shares, func(other *share) bool { return other == s })
	last, watch, ended := len(h.shares) == 0, h.watch, h.ended
	h.mu.Unlock()

	if errors.Is(ended, ErrClosed) && wasUsed {
		return fmt.Errorf("%w: %w", ErrNotHeld, ErrClosed)
	}
	lost := ended != nil
	if last {
		stood := watch.Stop()
		h.forget()
		var keep time.Duration
		if wasUsed {
			keep = h.keepUntil.Sub(mono.Now())
		}
		var held bool
		held, err = h.release(keep)
		if lost = lost || !stood || err == nil && !held; lost {
			h.end(ErrLost)
		}
	}
	if lost {
		return errLostLease
	}
	return err
}
