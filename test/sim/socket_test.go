package sim

import (
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

// A socket is the client's end of a pipe, made to fail as TCP does once the peer has
// hung up. go-redis then drops it from the pool, or sends the command again.
type socket struct {
	net.Conn
	hungUp *atomic.Bool
}

func (s socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	if s.hungUp.Load() {
		return len(p), nil // the next read tells
	}
	return n, err
}

// A pipe refuses a deadline once its peer has closed.
func (s socket) SetDeadline(t time.Time) error      { _ = s.Conn.SetDeadline(t); return nil }
func (s socket) SetReadDeadline(t time.Time) error  { _ = s.Conn.SetReadDeadline(t); return nil }
func (s socket) SetWriteDeadline(t time.Time) error { _ = s.Conn.SetWriteDeadline(t); return nil }

// SyscallConn is how go-redis checks an idle connection.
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
