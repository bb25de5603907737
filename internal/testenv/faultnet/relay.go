package faultnet

import (
	"bytes"
	"context"
	"net"
	"sync"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/testenv/child"
)

// A Relay is a proxy for a server of any protocol. It can hold bytes back, hang up, or send new
// connections to another server.
type Relay struct {
	net.Listener
	running sync.WaitGroup

	mu       sync.Mutex
	server   string // New connections go to this address.
	held     []byte // If not nil, connections whose first bytes contain this are held.
	released syncx.Broadcast
	life     context.Context // The current connections close when this ends.
	hangUp   context.CancelFunc
}

// NewRelay listens on a free loopback port, for the server at addr.
func NewRelay(addr string) (*Relay, error) {
	listener, err := net.Listen("tcp", child.Loopback(0))
	if err != nil {
		return nil, err
	}
	r := &Relay{Listener: listener, server: addr}
	r.life, r.hangUp = context.WithCancel(context.Background())
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.mu.Lock()
			life := r.life
			server := r.server
			r.mu.Unlock()
			r.running.Go(func() { r.serve(life, client, server) })
		}
	})
	return r, nil
}

func (r *Relay) serve(life context.Context, client net.Conn, addr string) {
	defer client.Close()
	defer context.AfterFunc(life, func() { _ = client.Close() })()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer context.AfterFunc(life, func() { _ = server.Close() })()
	var first sync.Once
	var greeting []byte
	carry := func(from, to net.Conn) {
		defer to.Close()
		for buf := make([]byte, chunkBytes); ; {
			n, err := from.Read(buf)
			first.Do(func() { greeting = bytes.Clone(buf[:n]) })
			// The error is checked after the wait, so that a hang-up is held back too.
			if !r.awaitRelease(life, greeting) || err != nil {
				return
			}
			_, _ = to.Write(buf[:n])
		}
	}
	var requests sync.WaitGroup
	requests.Go(func() { carry(client, server) })
	carry(server, client)
	requests.Wait()
}

// awaitRelease waits while the connection that began with greeting is held, and reports whether the
// connection is still open.
func (r *Relay) awaitRelease(life context.Context, greeting []byte) bool {
	for life.Err() == nil {
		r.mu.Lock()
		held := r.held != nil && bytes.Contains(greeting, r.held)
		released := r.released.Next()
		r.mu.Unlock()
		if !held {
			return true
		}
		select {
		case <-released:
		case <-life.Done():
		}
	}
	return false
}

// Hold stops the traffic of every connection, current or later, whose first bytes contain text.
func (r *Relay) Hold(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held = append([]byte{}, text...)
}

// Release undoes Hold.
func (r *Relay) Release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held = nil
	r.released.Fire()
}

// Redirect sends later connections to the server at addr, as a changed DNS record does. The
// current connections stay with the server that they have.
func (r *Relay) Redirect(addr string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.server = addr
}

// HangUp closes the current connections.
func (r *Relay) HangUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hangUp()
	r.life, r.hangUp = context.WithCancel(context.Background())
}

// Stop ends the Relay and its connections.
func (r *Relay) Stop() {
	_ = r.Close()
	r.mu.Lock()
	r.hangUp()
	r.mu.Unlock()
	r.running.Wait()
}
