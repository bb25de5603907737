package invalidation

import (
	"fmt"
	"sync"
	"time"
)

// An eviction, a flush or a failover can lose read leases while their holders go on using them.
// Writes must still wait until those leases have ended. This file keeps two kinds of evidence
// outside the log, from which leases.lua learns of a loss and of how long to make writes wait:
// each instance's leaseMemory, and each Strict instance's subscriptions (showPresence).

// A leaseSummary is a script's description of the log's read leases.
type leaseSummary struct {
	origin  int64 // origin changes whenever leases are found to be lost.
	renewed int64 // renewed rises with each lease that is granted or renewed.
	longest int64 // longest is the length of the longest live lease in ms, or 0.
}

// String returns s as the scripts take it.
func (s leaseSummary) String() string { return fmt.Sprintf("%d %d %d", s.origin, s.renewed, s.longest) }

func (s leaseSummary) before(other leaseSummary) bool {
	return s.origin < other.origin || (s.origin == other.origin && s.renewed < other.renewed)
}

// A leaseMemory keeps the newest leaseSummary, which each poll and each write sends back to Redis.
type leaseMemory struct {
	ownLease time.Duration // ownLease is 0 unless this instance is Strict.

	mu     sync.Mutex
	newest leaseSummary
}

func (m *leaseMemory) summary() leaseSummary {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.newest
}

// update takes the summary that a script was sent and the one that it replied with, and keeps the
// reply if it is the newest. It reports whether the reply is well formed.
func (m *leaseMemory) update(sent leaseSummary, reply string) bool {
	var received leaseSummary
	if _, err := fmt.Sscan(reply, &received.origin, &received.renewed, &received.longest); err != nil {
		return false
	}
	// A Strict instance assumes that others hold leases like its own, even if it has seen none.
	received.longest = max(received.longest, m.ownLease.Milliseconds())

	m.mu.Lock()
	defer m.mu.Unlock()
	// After a loss, keep the old summary until a script has been sent its longest lease.
	lossUnreported := received.origin != m.newest.origin && sent.longest < m.newest.longest
	if !lossUnreported && !received.before(m.newest) {
		m.newest = received
	}
	return true
}

// presenceChannels returns the channels that stand for a lease. They are in the log's Cluster slot.
// The lease is rounded up to two digits and a power of ten, so that a script can find the longest
// lease in few steps.
func presenceChannels(logKey string, lease time.Duration) []string {
	digits, exponent := lease.Milliseconds(), 0
	for digits > 99 {
		digits = (digits + 9) / 10
		exponent++
	}
	base := logKey + ":strict"
	return []string{fmt.Sprintf("%s:%d:%d", base, exponent, digits), fmt.Sprintf("%s:%d", base, exponent), base}
}

// showPresence subscribes a Strict instance, once, to channels whose names give the length of its
// lease. The messages do not matter: leases.lua counts the subscribers when it finds a loss. That
// protects the instance from a writer that has never seen its lease.
//
// Call showPresence only after the first lease is granted. Any earlier, the instances of a new
// cache would look like readers of a lost log, and delay its first writes.
func (l *Log) showPresence() {
	l.subscribeOnce.Do(func() {
		if l.ExtraChannel != "" {
			l.unsubscribe = append(l.unsubscribe, l.Subscribe(l.ExtraChannel))
		}
		for _, channel := range presenceChannels(Key(l.Prefix, l.Cache), l.leaseTime()) {
			l.unsubscribe = append(l.unsubscribe, l.Subscribe(channel))
		}
	})
}

func (l *Log) endPresence() {
	l.subscribeOnce.Do(func() {}) // This waits for a running showPresence, and disables later ones.
	for _, unsubscribe := range l.unsubscribe {
		unsubscribe()
	}
}
