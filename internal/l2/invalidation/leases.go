package invalidation

import (
	"fmt"
	"sync"
	"time"
)

// A leaseSummary is what a script reports of the ledger's read leases. leases.lua has the details.
type leaseSummary struct {
	origin  int64 // changes when leases are found to be lost
	renewed int64 // rises with each grant
	longest int64 // the length of the longest live lease in ms, or 0 if there is none
	text    string
}

func newLeaseSummary(origin, renewed, longest int64) leaseSummary {
	return leaseSummary{origin, renewed, longest, fmt.Sprintf("%d %d %d", origin, renewed, longest)}
}

func (s leaseSummary) before(other leaseSummary) bool {
	return s.origin < other.origin || s.origin == other.origin && s.renewed < other.renewed
}

// A leaseMemory keeps the newest leaseSummary outside Redis. Each question and each write sends it
// back, so that a ledger which has lost its leases learns how long they can last.
type leaseMemory struct {
	ownLease time.Duration // 0 unless this instance is Strict

	mu        sync.Mutex
	newest    leaseSummary
	lastReply string // from which newest was made
}

func newLeaseMemory(ownLease time.Duration) *leaseMemory {
	return &leaseMemory{ownLease: ownLease, newest: newLeaseSummary(0, 0, 0)}
}

// summary returns what a script is to be sent.
func (m *leaseMemory) summary() leaseSummary {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.newest
}

// learn takes the summary with which a script replied to the one that was sent. It reports whether
// the reply can be read.
func (m *leaseMemory) learn(sent leaseSummary, reply string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if reply == m.lastReply {
		return reply != ""
	}
	var origin, renewed, longest int64
	if _, err := fmt.Sscan(reply, &origin, &renewed, &longest); err != nil {
		return false
	}
	// A Strict instance assumes that others like it hold leases, though it may have heard of none.
	got := newLeaseSummary(origin, renewed, max(longest, m.ownLease.Milliseconds()))
	// The memory of a lost ledger stays until a script has been told of its longest lease.
	untold := got.origin != m.newest.origin && sent.longest < m.newest.longest
	if !untold && !got.before(m.newest) {
		m.newest = got
		m.lastReply = reply
	}
	return true
}
