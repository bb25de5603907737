// Package embedded runs miniredis in this process with no socket, so that it also works in a
// testing/synctest bubble.
package embedded

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// A Server is a miniredis whose TTLs run by the clock, which may be a bubble's.
type Server struct {
	*miniredis.Miniredis
	pumps sync.WaitGroup
}

// NewServer returns an empty Server. It starts at the first connection.
func NewServer() *Server {
	s := &Server{Miniredis: miniredis.NewMiniRedis()}
	s.ClockTTL(true)
	return s
}

// NewClient returns a client that reaches a Server through dial: its Connect, or a network in front
// of its Dial.
func NewClient(dial func(ctx context.Context, network, addr string) (net.Conn, error)) *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr:   "127.0.0.1:1", // never dialled, but go-redis would resolve a name
		Dialer: dial,
		// A full pool waits on a timer that go-redis shares between bubbles.
		PoolSize: 64,
	})
}

// Connect is Dial with a buffer for replies. Without one a long pipeline stalls, and a subscriber
// that is not read stops the server.
func (s *Server) Connect(context.Context, string, string) (net.Conn, error) {
	server, err := s.Dial()
	if err != nil {
		return nil, err
	}
	outer, inner := net.Pipe()
	read := make(chan []byte)
	s.pumps.Go(func() {
		defer server.Close()
		_, _ = io.Copy(server, inner)
	})
	s.pumps.Go(func() {
		defer close(read)
		_, _ = io.Copy(sender(read), server)
	})
	s.pumps.Go(func() {
		defer inner.Close()
		for replies := range s.buffered(read) {
			_, _ = inner.Write(replies) // once the client has gone, the rest is dropped
		}
	})
	return outer, nil
}

type sender chan<- []byte

func (s sender) Write(p []byte) (int, error) {
	s <- slices.Clone(p)
	return len(p), nil
}

// buffered passes on the bytes from in, and never keeps their sender waiting.
func (s *Server) buffered(in <-chan []byte) <-chan []byte {
	out := make(chan []byte)
	s.pumps.Go(func() {
		defer close(out)
		for pending, open := []byte(nil), true; open; {
			ready := out
			if len(pending) == 0 {
				ready = nil
			}
			var more []byte
			select {
			case more, open = <-in:
				pending = append(pending, more...)
			case ready <- pending:
				pending = nil
			}
		}
	})
	return out
}

// Close stops the Server, and waits for its connections to end. Close its clients first.
func (s *Server) Close() {
	s.Miniredis.Close()
	s.pumps.Wait()
}
