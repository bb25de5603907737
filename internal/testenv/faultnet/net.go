// Package faultnet puts a faulty network between a client and its servers. Tests use it to force
// the order of a race, and the fault run in bench uses it to break connections at random.
//
// Start with Net, in net.go, which carries the connections of one go-redis client. A Rule holds,
// loses or captures one command, and a Line adds latency and limits bandwidth. A Proxy rewrites
// Redis commands, and a Relay is a proxy for any protocol.
package faultnet

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/corral/corral/internal/base/syncx"
)

// All means every server, when it is given in place of an address.
const All = ""

// A Net carries one client's connections. Give its Dial to go-redis as the Dialer.
type Net struct {
	listener  net.Listener
	accepting sync.Mutex
	pumps     sync.WaitGroup
	line      atomic.Pointer[Line]

	mu      sync.Mutex
	conns   map[*conn]struct{}
	cut     map[string]bool
	refused map[string]bool
	// Heal closes healed and replaces it.
	healed       chan struct{}
	dropMessages bool
	rules        []*Rule
	counters     []*Counter
	closed       chan struct{}
}

// New returns a Net with no faults.
func New() (*Net, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return &Net{
		listener: listener,
		conns:    make(map[*conn]struct{}),
		cut:      make(map[string]bool),
		refused:  make(map[string]bool),
		healed:   make(chan struct{}),
		closed:   make(chan struct{}),
	}, nil
}

// Dial connects to addr through the Net. The client gets a real socket, so its
// deadlines work as usual.
func (n *Net) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	refusal := &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	if !n.awaitOpen(addr, ctx.Done()) || n.refuses(addr) {
		return nil, refusal
	}
	server, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err == nil {
		server, err = n.overLine(server)
	}
	if err != nil {
		return nil, err
	}
	outer, inner, err := n.socketPair()
	if err != nil {
		_ = server.Close()
		return nil, err
	}
	c := &conn{net: n, addr: addr, client: inner, server: server, inFlight: make(chan *Rule, 1<<14)}
	if !n.register(c) {
		c.close()
		_ = outer.Close()
		return nil, refusal
	}
	return outer, nil
}

func (n *Net) refuses(addr string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.refusesLocked(addr)
}

func (n *Net) refusesLocked(addr string) bool { return n.refused[All] || n.refused[addr] }

// register starts to relay c, unless a Reset or Close came while c was being dialed. Reset and
// Close end only the connections that are registered.
func (n *Net) register(c *conn) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.refusesLocked(c.addr) || syncx.Closed(n.closed) {
		return false
	}
	n.conns[c] = struct{}{}
	n.pumps.Go(c.pumpRequests)
	n.pumps.Go(c.pumpReplies)
	return true
}

// socketPair returns the two ends of a new loopback connection.
func (n *Net) socketPair() (outer, inner net.Conn, err error) {
	n.accepting.Lock()
	defer n.accepting.Unlock()
	if outer, err = net.Dial("tcp", n.listener.Addr().String()); err != nil {
		return nil, nil, err
	}
	for {
		if inner, err = n.listener.Accept(); err != nil {
			_ = outer.Close()
			return nil, nil, err
		}
		if inner.RemoteAddr().String() == outer.LocalAddr().String() {
			return outer, inner, nil
		}
		_ = inner.Close()
	}
}

// awaitOpen waits until the route to addr is not cut. It reports false if giveUp or the Net is
// closed first.
func (n *Net) awaitOpen(addr string, giveUp <-chan struct{}) bool {
	for {
		n.mu.Lock()
		cut := n.cut[All] || n.cut[addr]
		healed := n.healed
		n.mu.Unlock()
		if !cut {
			return true
		}
		select {
		case <-healed:
		case <-giveUp:
			return false
		case <-n.closed:
			return false
		}
	}
}

// Cut stops all traffic to and from addr, with no error. What is sent meanwhile arrives after Heal.
func (n *Net) Cut(addr string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[addr] = true
}

// Reset closes the connections to addr, and refuses new ones until Heal.
func (n *Net) Reset(addr string) {
	n.mu.Lock()
	n.refused[addr] = true
	n.mu.Unlock()
	n.closeConns(func(c *conn) bool { return addr == All || c.addr == addr })
}

// DropMessages loses every pub/sub message until Heal. Subscribers notice nothing.
func (n *Net) DropMessages() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dropMessages = true
}

// KillSubscribers closes the connections that have subscribed.
func (n *Net) KillSubscribers() { n.closeConns(func(c *conn) bool { return c.subscriber.Load() }) }

func (n *Net) closeConns(match func(*conn) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if match(c) {
			c.close()
		}
	}
}

// Heal ends every Cut, Reset and DropMessages.
func (n *Net) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cut)
	clear(n.refused)
	close(n.healed)
	n.healed = make(chan struct{})
	n.dropMessages = false
}

// Close ends all connections, and waits for the Net's goroutines.
func (n *Net) Close() {
	n.mu.Lock()
	close(n.closed)
	n.mu.Unlock()
	_ = n.listener.Close()
	n.closeConns(func(*conn) bool { return true })
	n.pumps.Wait()
}
