package invalidation

import (
	"fmt"
	"sync"
	"time"
)

// A presence is a Strict instance's subscriptions to channels whose names give the length of its
// lease. No message matters: leases.lua counts the subscribers when it finds leases lost. That
// protects the instance from a writer that has never seen its lease.
type presence struct {
	mu      sync.Mutex
	settled bool // it has subscribed, or has ended
	cancels []func()
}

// presenceChannels names the channels for a lease, which is rounded up to two digits and a power
// of ten, so that a script can find the longest in few steps. They are in the ledger's slot.
func presenceChannels(ledgerKey string, lease time.Duration) []string {
	digits, exponent := lease.Milliseconds(), 0
	for digits > 99 {
		digits = (digits + 9) / 10
		exponent++
	}
	base := ledgerKey + ":strict"
	return []string{fmt.Sprintf("%s:%d:%d", base, exponent, digits), fmt.Sprintf("%s:%d", base, exponent), base}
}

// showPresence subscribes, once. It must follow the first lease: before that, the instances of a
// new cache would pass for readers of a lost ledger, and delay its first writes.
func (l *Log) showPresence() {
	p := &l.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.settled || l.Subscribe == nil {
		return
	}
	p.settled = true
	if l.ExtraChannel != "" {
		p.cancels = append(p.cancels, l.Subscribe(l.ExtraChannel))
	}
	for _, channel := range presenceChannels(Key(l.Prefix, l.Cache), l.leaseTime()) {
		p.cancels = append(p.cancels, l.Subscribe(channel))
	}
}

func (p *presence) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settled = true
	for _, cancel := range p.cancels {
		cancel()
	}
	p.cancels = nil
}
