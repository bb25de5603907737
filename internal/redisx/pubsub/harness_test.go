package pubsub_test

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/redisx/pubsub"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

// A rig is a Hub and a miniredis on a virtual clock, where no PING is ever late by chance.
type rig struct {
	*pubsub.Hub
	server *miniredis.Miniredis
	newest atomic.Pointer[serverConn]
}

// A serverConn is one connection of the Hub's.
type serverConn struct {
	net.Conn // This is the server's end.
	silent   atomic.Bool
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{server: miniredis.NewMiniRedis()}
		defer r.server.Close()
		rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: r.dial})
		defer rdb.Close()
		r.Hub = pubsub.New(rdb, pubsub.Options{Timeout: 3 * time.Second})
		defer r.Close()
		test(t, r)
	})
}

func (r *rig) dial(context.Context, string, string) (net.Conn, error) {
	server, err := r.server.Dial()
	if err != nil {
		return nil, err
	}
	w := &serverConn{Conn: server}
	client, inner := net.Pipe()
	go new(faultnet.Line).Relay(inner, w) // A Line adds the buffer that a net.Pipe lacks.
	r.newest.Store(w)
	return client, nil
}

func (w *serverConn) Read(p []byte) (int, error) {
	for {
		if n, err := w.Conn.Read(p); err != nil || !w.silent.Load() {
			return n, err
		}
	}
}

func (w *serverConn) Write(p []byte) (int, error) {
	if w.silent.Load() {
		return len(p), nil
	}
	return w.Conn.Write(p)
}

// publish returns how many connections the message went to, once it has arrived.
func (r *rig) publish(channel, message string) int {
	defer synctest.Wait()
	return r.server.Publish(channel, message)
}

func (r *rig) listen(channel string) *listener {
	defer synctest.Wait()
	return listen(r.Hub, channel)
}

func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A listener records a subscription's events: "ready", or a message.
type listener struct {
	*pubsub.Subscription
	mu     sync.Mutex
	events []string
}

func listen(h *pubsub.Hub, channel string) *listener {
	l := new(listener)
	l.Subscription = h.Subscribe(channel, pubsub.Handler{Message: l.record, Ready: func() { l.record("ready") }})
	return l
}

func (l *listener) record(event string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, event)
}

// takeEvents returns the events since it was last called.
func (l *listener) takeEvents() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	events := l.events
	l.events = nil
	return strings.Join(events, " ")
}
