package redisson

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/corral/corral/internal/base/syncx"
)

// A primaryFinder is the dialer for replicated mode. In that mode the file lists the nodes, and the
// client must query them to learn which is the primary.
type primaryFinder struct {
	deployment *deployment
	search     singleflight.Group

	mu   sync.Mutex
	term *primaryTerm // The term is nil while no connection is open.
}

// A primaryTerm is a period during which connections are open to one primary. A goroutine scans the
// nodes for as long as the term lasts. go-redis does not notify a dialer when its client is closed,
// but it does close the connections, so closing the last connection ends the term.
type primaryTerm struct {
	addr   string
	conns  map[*primaryConn]struct{} // primaryFinder.mu guards this set.
	rescan chan struct{}             // A send requests a scan ahead of schedule.
	end    context.CancelFunc
}

func (f *primaryFinder) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	f.mu.Lock()
	current := f.term
	f.mu.Unlock()

	addr, err := f.primary(ctx, current)
	if err != nil {
		// go-redis retries a command after this kind of error.
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	conn, err := f.deployment.dialer.dial(ctx, network, addr)
	if err != nil {
		if current != nil {
			syncx.TrySend(current.rescan)
		}
		return nil, err
	}
	if tracked := f.track(conn, addr); tracked != nil {
		return tracked, nil
	}
	_ = conn.Close()
	return nil, &net.OpError{Op: "dial", Net: network, Err: errors.New("redisson: the primary has just changed")}
}

// primary returns the address of the current term, or scans the nodes if there is no term.
// Concurrent dials share one scan.
func (f *primaryFinder) primary(ctx context.Context, current *primaryTerm) (string, error) {
	if current != nil {
		return current.addr, nil
	}
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case found := <-f.search.DoChan("", func() (any, error) {
		nodes := f.deployment.newScanner()
		defer nodes.close()
		return nodes.scan(context.Background(), "")
	}):
		return found.Val.(string), found.Err
	}
}

// track adds conn to the term of addr, and starts that term if there is none. It returns nil if
// another node's term has begun meanwhile.
func (f *primaryFinder) track(conn net.Conn, addr string) *primaryConn {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.term == nil {
		ctx, end := context.WithCancel(context.Background())
		f.term = &primaryTerm{addr: addr, conns: make(map[*primaryConn]struct{}), rescan: make(chan struct{}, 1), end: end}
		go f.watch(ctx, f.term)
	}
	if f.term.addr != addr {
		return nil
	}
	tracked := &primaryConn{Conn: conn, finder: f, term: f.term}
	f.term.conns[tracked] = struct{}{}
	return tracked
}

// forget removes a closed connection from its term, and requests a scan. go-redis closes a
// connection that fails or receives READONLY, and those are the first signs of a failover.
func (f *primaryFinder) forget(c *primaryConn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(c.term.conns, c)
	if len(c.term.conns) == 0 {
		f.endLocked(c.term)
	}
	syncx.TrySend(c.term.rescan)
}

func (f *primaryFinder) endLocked(term *primaryTerm) {
	term.end()
	if f.term == term {
		f.term = nil
	}
}

// watch scans the nodes until ctx ends, and ends the term if another node has become the primary.
func (f *primaryFinder) watch(ctx context.Context, term *primaryTerm) {
	nodes := f.deployment.newScanner()
	defer nodes.close()
	tick := time.NewTicker(f.deployment.scanInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
		case <-tick.C:
		case <-term.rescan:
		}
		if ctx.Err() != nil {
			return
		}
		// If the scan finds no primary, the connections stay where they are.
		if addr, err := nodes.scan(ctx, term.addr); err == nil && addr != term.addr {
			f.closeTerm(term)
		}
	}
}

// closeTerm ends a term and closes all its connections, so that subscribers and readers also move
// to the new primary.
func (f *primaryFinder) closeTerm(term *primaryTerm) {
	f.mu.Lock()
	f.endLocked(term)
	conns := term.conns
	term.conns = nil
	f.mu.Unlock()
	for c := range conns {
		c.closed.Store(true)
	}
	for c := range conns { // All are marked first, because closing a TLS connection can block.
		_ = c.Conn.Close()
	}
}

// A primaryConn is a connection that belongs to a primaryTerm.
type primaryConn struct {
	net.Conn
	finder *primaryFinder
	term   *primaryTerm
	closed atomic.Bool
}

func (c *primaryConn) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	c.finder.forget(c)
	return c.Conn.Close()
}

// SyscallConn is called by go-redis to check an idle connection before using it. An error here
// makes go-redis discard a connection to the old primary, instead of failing a command on it.
func (c *primaryConn) SyscallConn() (syscall.RawConn, error) {
	if c.closed.Load() {
		return nil, net.ErrClosed
	}
	if plain, ok := c.Conn.(syscall.Conn); ok {
		return plain.SyscallConn()
	}
	return opaqueSocket{}, nil
}

// An opaqueSocket always passes go-redis's check. It is used for a TLS connection, which go-redis
// does not check either.
type opaqueSocket struct{}

func (opaqueSocket) Control(func(uintptr)) error    { return nil }
func (opaqueSocket) Read(func(uintptr) bool) error  { return nil }
func (opaqueSocket) Write(func(uintptr) bool) error { return nil }
