// Package child starts processes for tests and benchmarks, and makes sure that
// they end.
package child

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// A Process is a running child. On Linux it dies with its parent.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts cmd. On Unix a terminal's Ctrl-C does not reach it, so that its
// parent can still use it while shutting down.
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

// ErrExited means that a process ended before it was ready.
var ErrExited = errors.New("exited")

// AwaitLog waits until the process has logged a match of ready to file. An open port would not show
// that the process is ready, since another process may be the one that listens.
func (p *Process) AwaitLog(file string, ready *regexp.Regexp) error {
	name := filepath.Base(p.cmd.Path)
	var log []byte
	exited := false
	err := Await(name+" to start", func(context.Context) bool {
		select {
		case <-p.exited:
			exited = true
		default:
		}
		log, _ = os.ReadFile(file)
		return exited || ready.Match(log)
	})
	if exited {
		return fmt.Errorf("%s %w: %s", name, ErrExited, Tail(log))
	}
	return err
}

// Tail returns the end of a process's output, where it says why it failed.
func Tail(output []byte) []byte { return output[max(0, len(output)-300):] }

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
		cancel()
		if ok {
			return nil
		}
	}
	return fmt.Errorf("gave up waiting for %s", what)
}
