package binlog_test

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/binlog"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// A wiretap dials a follower's connections, and records what passes through them.
type wiretap struct {
	mu    sync.Mutex
	conns []*tappedConn
}

// A tappedConn is one of a wiretap's connections. The wiretap's mutex guards its fields.
type tappedConn struct {
	net.Conn
	tap            *wiretap
	sent, received []byte
	isDump         bool // The follower has asked for the log on this connection.
	muted          bool // Whatever arrives is dropped.
	closed         bool
}

// useHook makes the instances that start later call beforeConnect.
func (f *fleet) useHook(beforeConnect func(context.Context, *mysql.Config) error) {
	f.Source = func(addr string) follow.Source {
		return binlog.NewSource(f.dsn(addr), binlog.Options{BeforeConnect: beforeConnect})
	}
}

// useWiretap makes the instances that start later dial through a new wiretap, with params as the
// parameters of their DSN.
func (f *fleet) useWiretap(params ...string) *wiretap {
	tap := new(wiretap)
	f.Source = func(addr string) follow.Source {
		return binlog.NewSource(f.dsn(addr)+"?"+strings.Join(params, "&"), binlog.Options{
			BeforeConnect: func(_ context.Context, config *mysql.Config) error {
				config.DialFunc = tap.dial
				return nil
			},
		})
	}
	return tap
}

func (w *wiretap) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	tapped := &tappedConn{Conn: conn, tap: w}
	w.conns = append(w.conns, tapped)
	return tapped, nil
}

// count returns the number of connections, open or closed, that match.
func (w *wiretap) count(matches func(*tappedConn) bool) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.conns {
		if matches(conn) {
			n++
		}
	}
	return n
}

func (w *wiretap) dialed() int { return w.count(func(*tappedConn) bool { return true }) }
func (w *wiretap) open() int   { return w.count(func(c *tappedConn) bool { return !c.closed }) }
func (w *wiretap) dumps() int  { return w.count(func(c *tappedConn) bool { return c.isDump }) }

// sentOn returns the number of connections on which the follower has sent text.
func (w *wiretap) sentOn(text string) int {
	return w.count(func(c *tappedConn) bool { return bytes.Contains(c.sent, []byte(text)) })
}

// awaitStreamed waits until the follower has received text as a part of the log.
func (w *wiretap) awaitStreamed(t *testing.T, text string) {
	t.Helper()
	Eventually(t, "the follower receives "+text, func() bool {
		return w.count(func(c *tappedConn) bool { return c.isDump && bytes.Contains(c.received, []byte(text)) }) > 0
	})
}

// eachDump calls visit for each connection on which the follower has asked for the log.
func (w *wiretap) eachDump(visit func(*tappedConn)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.conns {
		if conn.isDump {
			visit(conn)
		}
	}
}

func (c *tappedConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		c.tap.mu.Lock()
		if c.muted {
			n = 0
		}
		c.received = append(c.received, p[:n]...)
		c.tap.mu.Unlock()
		if n > 0 || err != nil {
			return n, err
		}
	}
}

func (c *tappedConn) Write(p []byte) (int, error) {
	// A command has a length of three bytes, the sequence number 0, and then its code.
	const comBinlogDump, comBinlogDumpGTID = 0x12, 0x1e
	c.tap.mu.Lock()
	c.sent = append(c.sent, p...)
	if len(p) > 4 && p[3] == 0 && (p[4] == comBinlogDump || p[4] == comBinlogDumpGTID) {
		c.isDump = true
	}
	c.tap.mu.Unlock()
	return c.Conn.Write(p)
}

func (c *tappedConn) Close() error {
	c.tap.mu.Lock()
	c.closed = true
	c.tap.mu.Unlock()
	return c.Conn.Close()
}
