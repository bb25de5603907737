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
)

// A primaryFinder is the dialer of replicated mode, in which the file lists the
// nodes and only they know which of them is the primary.
type primaryFinder struct {
	deployment *deployment
	search     singleflight.Group

	mu    sync.Mutex
	reign *reign // nil while no connection is open
}

// A reign is the time during which connections are open to one primary. A goroutine
// watches the nodes for that long. go-redis does not tell a dialer when its client
// is closed, but it closes the connections, and the last of those ends the reign.
type reign struct {
	addr  string
	conns map[*primaryConn]struct{} // guarded by primaryFinder.mu
	doubt chan struct{}             // asks for a scan before the next is due
	end   context.CancelFunc
}

func (r *reign) question() {
	select {
	case r.doubt <- struct{}{}:
	default:
	}
}

func (f *primaryFinder) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	f.mu.Lock()
	current := f.reign
	f.mu.Unlock()

	addr, err := f.primary(ctx, current)
	if err != nil {
		// go-redis retries a command after this kind of error.
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	conn, err := f.deployment.dialer.dial(ctx, network, addr)
	if err != nil {
		if current != nil {
			current.question()
		}
		return nil, err
	}
	if tracked := f.track(conn, addr); tracked != nil {
		return tracked, nil
	}
	_ = conn.Close()
	return nil, &net.OpError{Op: "dial", Net: network, Err: errors.New("redisson: the primary has just changed")}
}

func (f *primaryFinder) primary(ctx context.Context, current *reign) (string, error) {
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

// track adds conn to the reign of addr, or returns nil if another node's has begun.
func (f *primaryFinder) track(conn net.Conn, addr string) *primaryConn {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reign == nil {
		ctx, end := context.WithCancel(context.Background())
		f.reign = &reign{addr: addr, conns: make(map[*primaryConn]struct{}), doubt: make(chan struct{}, 1), end: end}
		go f.watch(ctx, f.reign)
	}
	if f.reign.addr != addr {
		return nil
	}
	tracked := &primaryConn{Conn: conn, finder: f, reign: f.reign}
	f.reign.conns[tracked] = struct{}{}
	return tracked
}

// forget is called when c closes. go-redis closes a connection that fails or is
// told READONLY, which are the first signs of a failover.
func (f *primaryFinder) forget(c *primaryConn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(c.reign.conns, c)
	if len(c.reign.conns) == 0 {
		f.endLocked(c.reign)
	}
	c.reign.question()
}

func (f *primaryFinder) endLocked(r *reign) {
	r.end()
	if f.reign == r {
		f.reign = nil
	}
}

func (f *primaryFinder) watch(ctx context.Context, r *reign) {
	nodes := f.deployment.newScanner()
	defer nodes.close()
	tick := time.NewTicker(f.deployment.scanInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
		case <-tick.C:
		case <-r.doubt:
		}
		if ctx.Err() != nil {
			return
		}
		// While no node is the primary there is nowhere better to go.
		if addr, err := nodes.scan(ctx, r.addr); err == nil && addr != r.addr {
			f.depose(r)
		}
	}
}

// depose closes all of r's connections, so that subscribers and readers move too.
func (f *primaryFinder) depose(r *reign) {
	f.mu.Lock()
	f.endLocked(r)
	conns := r.conns
	r.conns = nil
	f.mu.Unlock()
	for c := range conns {
		c.closed.Store(true)
	}
	for c := range conns { // closing a TLS connection can block
		_ = c.Conn.Close()
	}
}

// A primaryConn is a connection that belongs to a reign.
type primaryConn struct {
	net.Conn
	finder *primaryFinder
	reign  *reign
	closed atomic.Bool
}

func (c *primaryConn) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	c.finder.forget(c)
	return c.Conn.Close()
}

// SyscallConn is how go-redis checks an idle connection before using it. Failing
// here has it drop a deposed one, and not fail a command on it.
func (c *primaryConn) SyscallConn() (syscall.RawConn, error) {
	if c.closed.Load() {
		return nil, net.ErrClosed
	}
	if plain, ok := c.Conn.(syscall.Conn); ok {
		return plain.SyscallConn()
	}
	return opaqueSocket{}, nil
}

// An opaqueSocket passes go-redis's check unseen, as a TLS connection does.
type opaqueSocket struct{}

func (opaqueSocket) Control(func(uintptr)) error    { return nil }
func (opaqueSocket) Read(func(uintptr) bool) error  { return nil }
func (opaqueSocket) Write(func(uintptr) bool) error { return nil }
