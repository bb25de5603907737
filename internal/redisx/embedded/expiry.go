package embedded

import (
	"net"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
)

const (
	// pauseFactor is the pause after a sweep, as a multiple of the time that the sweep took.
	pauseFactor = 20

	// maxPausePerKey bounds the pause, because a sweep also takes long if the process stalls in it.
	maxPausePerKey = 10 * time.Microsecond
)

// An expiry makes the TTLs of a miniredis follow the clock.
//
// miniredis stores the time that each key has left, so time passes only by a sweep, which sorts and
// visits every key. Its own ClockTTL sweeps at every command, even inside a script, so filling it
// takes quadratic time. An expiry sweeps when requests arrive, and then pauses for long enough to
// keep sweeps a small share of the work.
//
// A key can expire early or late by one pause: at most 1 ms for every 100 keys. In a
// testing/synctest bubble a sweep takes no time, so there is no pause and TTLs are exact.
type expiry struct {
	store *miniredis.Miniredis

	mu        sync.Mutex
	lastSweep time.Time
	nextSweep time.Time
}

// sweepIfDue subtracts the time since the last sweep from every TTL, unless a pause is under way.
func (e *expiry) sweepIfDue() {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	if !now.After(e.nextSweep) {
		return
	}
	e.store.FastForward(now.Sub(e.lastSweep))
	e.lastSweep = now

	pause := pauseFactor * time.Since(now)
	if pause > 0 {
		pause = min(pause, time.Duration(len(e.store.Keys()))*maxPausePerKey)
	}
	e.nextSweep = now.Add(pause)
}

// An expiringConn is the server's end of a connection. It expires keys before the server sees a
// request. A miniredis hook could not do so: hooks also run inside scripts, which hold the lock
// that a sweep needs.
type expiringConn struct {
	net.Conn
	expiry *expiry
}

func (c expiringConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.expiry.sweepIfDue()
	}
	return n, err
}
