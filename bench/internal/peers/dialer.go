package peers

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/bench/internal/measure"
)

// A dialer counts the writes to its connections, and can delay them. With a single caller, each
// write is one round trip.
type dialer struct {
	server *redis.Options
	delay  time.Duration
	writes atomic.Int64
}

func (b *bench) newDialer() *dialer { return &dialer{server: b.Redis.Admin.Options()} }

// farDialer returns the dialer of a client whose round trips take -rtt longer.
func (b *bench) farDialer() *dialer {
	d := b.newDialer()
	d.delay = b.rtt
	return d
}

func (d *dialer) dial(ctx context.Context) (net.Conn, error) {
	conn, err := d.server.Dialer(ctx, d.server.Network, d.server.Addr)
	if err != nil {
		return nil, err
	}
	if d.delay > 0 {
		conn = delayed(conn, d.delay)
	}
	return countedConn{conn, &d.writes}, nil
}

type countedConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// A delayedConn sends each write after a delay. Write returns at once, as it would on a real
// network.
type delayedConn struct {
	net.Conn
	delay  time.Duration
	queue  chan packet
	closed <-chan struct{}
	cancel func()
}

type packet struct {
	bytes []byte
	due   time.Time
}

const packetsUnderWay = 1024

func delayed(conn net.Conn, delay time.Duration) net.Conn {
	open, cancel := context.WithCancel(context.Background())
	c := &delayedConn{conn, delay, make(chan packet, packetsUnderWay), open.Done(), cancel}
	go c.deliver()
	return c
}

func (c *delayedConn) Write(p []byte) (int, error) {
	select {
	case c.queue <- packet{bytes.Clone(p), time.Now().Add(c.delay)}:
		return len(p), nil
	case <-c.closed:
		return 0, net.ErrClosed
	}
}

func (c *delayedConn) deliver() {
	defer c.Close()
	for {
		select {
		case p := <-c.queue:
			measure.SleepUntil(p.due)
			if _, err := c.Conn.Write(p.bytes); err != nil {
				return
			}
		case <-c.closed:
			return
		}
	}
}

func (c *delayedConn) Close() error {
	c.cancel()
	return c.Conn.Close()
}
