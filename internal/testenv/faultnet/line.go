package faultnet

import (
	"bytes"
	"net"
	"sync"
	"time"
)

const (
	chunkBytes = 32 << 10
	// maxChunks limits the chunks in transit, for each connection and direction.
	maxChunks = 1 << 10
	// maxBurst is how far a sender may run ahead of the rate. Short sleeps overshoot.
	maxBurst = 5 * time.Millisecond
)

// A Line is a long or narrow link. Its connections share its rate evenly, in each direction.
type Line struct {
	RoundTrip      time.Duration
	BytesPerSecond int // Zero means no limit.

	mu sync.Mutex
	// freeAt is, for each direction, when all the bytes accepted so far will have been sent.
	freeAt [2]time.Time
}

// Relay passes bytes between a client and a server until both are done, and closes them.
func (l *Line) Relay(client, server net.Conn) {
	var requests sync.WaitGroup
	requests.Go(func() { l.carry(client, server, &l.freeAt[0]) })
	l.carry(server, client, &l.freeAt[1])
	requests.Wait()
}

func (l *Line) carry(from, to net.Conn, freeAt *time.Time) {
	type chunk struct {
		bytes []byte
		due   time.Time
	}
	queue := make(chan chunk, maxChunks)
	go func() {
		defer close(queue)
		for buf := make([]byte, chunkBytes); ; {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			sent := l.reserve(n, freeAt)
			queue <- chunk{bytes.Clone(buf[:n]), sent.Add(l.RoundTrip / 2)}
			time.Sleep(time.Until(sent) - maxBurst)
		}
	}()
	for c := range queue {
		time.Sleep(time.Until(c.due))
		_, _ = to.Write(c.bytes)
	}
	_ = to.Close()
}

// reserve books the line for n more bytes, and returns when they will have been sent.
func (l *Line) reserve(n int, freeAt *time.Time) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := time.Now(); freeAt.Before(now) {
		*freeAt = now
	}
	if l.BytesPerSecond > 0 {
		*freeAt = freeAt.Add(time.Duration(n) * time.Second / time.Duration(l.BytesPerSecond))
	}
	return *freeAt
}

// Over routes later connections over line. Each dial then takes one round trip.
func (n *Net) Over(line *Line) { n.line.Store(line) }

// overLine returns a connection that reaches server over the Net's Line, or server itself if the
// Net has no Line.
func (n *Net) overLine(server net.Conn) (net.Conn, error) {
	line := n.line.Load()
	if line == nil {
		return server, nil
	}
	time.Sleep(line.RoundTrip)
	near, far, err := n.socketPair()
	if err != nil {
		_ = server.Close()
		return nil, err
	}
	go line.Relay(far, server)
	return near, nil
}
