// Package child starts processes for tests and benchmarks, and makes sure that
// they end.
package child

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"time"
)

// A Process is a running child. On Linux it dies with its parent.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts cmd.
func Start(cmd *exec.Cmd) (*Process, error) {
	tie(cmd)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd, make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Kill ends the process at once, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// FreePort returns a loopback port that was free a moment ago.
func FreePort() (int, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port, nil
}

// Loopback returns the address of a loopback port.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Await polls until done reports true, for a minute at most.
func Await(what string, done func(context.Context) bool) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		ok := done(ctx)
		if cancel(); ok {
			return nil
		}
	}
	return fmt.Errorf("gave up waiting for %s", what)
}
