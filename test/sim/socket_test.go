package sim

import (
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

// A socket is the client's end of a pipe. Once the peer has hung up, it fails as a TCP connection
// does, so that go-redis drops it from the pool or sends the command again.
type socket struct {
	net.Conn
	hungUp *atomic.Bool
}

func (s socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	if s.hungUp.Load() {
		return len(p), nil // As with TCP, the next read reports the failure.
	}
	return n, err
}

// SetDeadline and its two variants ignore errors, because a pipe, unlike a TCP connection, refuses
// a deadline once its peer has closed.
func (s socket) SetDeadline(t time.Time) error {
	_ = s.Conn.SetDeadline(t)
	return nil
}

func (s socket) SetReadDeadline(t time.Time) error {
	_ = s.Conn.SetReadDeadline(t)
	return nil
}

func (s socket) SetWriteDeadline(t time.Time) error {
	_ = s.Conn.SetWriteDeadline(t)
	return nil
}

// SyscallConn supports go-redis's health check of idle connections.
func (s socket) SyscallConn() (syscall.RawConn, error) { return idleCheck{s.hungUp}, nil }

type idleCheck struct{ hungUp *atomic.Bool }

func (c idleCheck) Read(func(uintptr) bool) error {
	if c.hungUp.Load() {
		return io.EOF
	}
	return nil
}

func (idleCheck) Write(func(uintptr) bool) error { return nil }
func (idleCheck) Control(func(uintptr)) error    { return nil }
