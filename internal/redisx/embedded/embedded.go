// Package embedded runs miniredis in this process, for cachetest and for the project's own tests.
// A Server needs no socket, so it also works in a testing/synctest bubble.
//
// The package adds two things to miniredis: connections that buffer replies (this file), and TTLs
// that follow the clock at little cost (expiry.go).
package embedded

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
)

// A Server is a miniredis whose TTLs follow the clock, which may be a bubble's.
type Server struct {
	*miniredis.Miniredis
	protocol *server.Server
	expiry   expiry
	pumps    sync.WaitGroup // The pumps are the goroutines that Connect starts.
}

// NewServer starts an empty Server.
func NewServer() *Server {
	store := miniredis.NewMiniRedis()

	// Only Dial starts miniredis without a listener. It cannot fail on a new miniredis.
	first, _ := store.Dial()
	_ = first.Close()

	return &Server{
		Miniredis: store,
		protocol:  store.Server(),
		expiry:    expiry{store: store, lastSweep: time.Now()},
	}
}

// NewClient returns a client that reaches a Server through dial, which is the Server's Connect or
// a simulated network in front of its Dial.
func NewClient(dial func(ctx context.Context, network, addr string) (net.Conn, error)) *redis.Client {
	return redis.NewClient(&redis.Options{
		// The address is never dialled. It is numeric because go-redis would resolve a name.
		Addr:   "127.0.0.1:1",
		Dialer: dial,
		// The pool must not fill up: a full one waits on a timer that go-redis shares between
		// bubbles.
		PoolSize: 64,
	})
}

// ServeConn serves the client at the other end of conn in the background.
func (s *Server) ServeConn(conn net.Conn) {
	s.protocol.ServeConn(expiringConn{conn, &s.expiry})
}

// Dial returns an unbuffered in-memory connection to the Server. The error is always nil.
func (s *Server) Dial() (net.Conn, error) {
	clientEnd, serverEnd := net.Pipe()
	s.ServeConn(serverEnd)
	return clientEnd, nil
}

// Connect is like Dial, but buffers replies. Without the buffer, a long pipeline stalls, and a
// subscriber that does not read stops the whole server.
func (s *Server) Connect(context.Context, string, string) (net.Conn, error) {
	upstream, _ := s.Dial()
	clientEnd, pumpEnd := net.Pipe()
	replies := make(replyBuffer, 1)
	s.pumps.Go(func() {
		defer upstream.Close()
		_, _ = io.Copy(upstream, pumpEnd)
	})
	s.pumps.Go(func() {
		defer close(replies)
		_, _ = io.Copy(replies, upstream)
	})
	s.pumps.Go(func() {
		defer pumpEnd.Close()
		for chunk := range replies {
			// Once the client has gone, the write fails and the remaining replies are dropped.
			_, _ = pumpEnd.Write(chunk)
		}
	})
	return clientEnd, nil
}

// A replyBuffer is a channel whose one slot holds all the bytes that have not been received yet. It
// has a single writer, which therefore never blocks.
type replyBuffer chan []byte

func (b replyBuffer) Write(p []byte) (int, error) {
	var pending []byte
	select {
	case pending = <-b:
	default:
	}
	b <- append(pending, p...)
	return len(p), nil
}

// Close stops the Server, and waits for its connections to end. Close its clients first.
func (s *Server) Close() {
	s.Miniredis.Close()
	s.pumps.Wait()
}
