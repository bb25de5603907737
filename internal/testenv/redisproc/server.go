// Package redisproc runs throwaway Redis servers on free loopback ports: alone,
// replicated, under Sentinel, or as a Cluster.
package redisproc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/testenv/child"
)

// ErrNoServer means that there is no server binary to run.
var ErrNoServer = errors.New("no redis-server on PATH, and CORRAL_REDIS_SERVER names none")

// Binary returns the path of the server: $CORRAL_REDIS_SERVER, else redis-server.
func Binary() (string, error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv("CORRAL_REDIS_SERVER"), "redis-server"))
	if err != nil {
		return "", ErrNoServer
	}
	return path, nil
}

// A Server is one process.
type Server struct {
	*child.Process
	Addr  string
	Admin *redis.Client // Admin is for configuring and inspecting the server.

	port    int
	dir     string
	program program
}

// The files of a server, in the directory that it runs in.
const (
	configFile = "conf"
	logFile    = "log"
)

// A program says how to run one kind of server. The server must log to logFile or to its standard
// output.
type program struct {
	binary func() (string, error)
	args   func() []string
	config func(port int) string
	ready  *regexp.Regexp // The log matches ready once the server has started.

	// logsBeforeListening means that the log does not show whether the server has got its port.
	logsBeforeListening bool
}

func redisServer(args []string, config ...string) program {
	return program{
		binary: Binary, args: func() []string { return append([]string{configFile}, args...) }, ready: ready,
		config: func(port int) string {
			return fmt.Sprintf("bind 127.0.0.1\nport %d\n%s\n", port, strings.Join(config, "\n"))
		},
	}
}

// Start starts a server, with lines added to its configuration.
func Start(config ...string) (*Server, error) {
	return start(redisServer(nil, append([]string{`save ""`, "repl-diskless-sync yes", "repl-diskless-sync-delay 0"}, config...)...))
}

func start(p program) (s *Server, err error) {
	// Starting is retried, because another process may take the port first.
	for range 5 {
		s = &Server{port: freePort(), program: p}
		s.Addr = child.Loopback(s.port)
		if s.dir, err = os.MkdirTemp("", "corral-redis-"); err != nil {
			return nil, err
		}
		s.Admin = redis.NewClient(&redis.Options{Addr: s.Addr, ContextTimeoutEnabled: true, DialerRetries: 1})
		if err = os.WriteFile(filepath.Join(s.dir, configFile), []byte(p.config(s.port)), 0o600); err == nil {
			err = s.launch()
		}
		if err == nil {
			return s, nil
		}
		s.Stop()
	}
	return nil, err
}

// freePort picks a free port whose Cluster bus port, 10,000 higher, is free too. Both are below the
// kernel's ephemeral range, so they stay free across a restart.
func freePort() int {
	for {
		if port := 11000 + rand.IntN(10000); isFree(port) && isFree(port+10000) {
			return port
		}
	}
}

func isFree(port int) bool {
	l, err := net.Listen("tcp", child.Loopback(port))
	return err == nil && l.Close() == nil
}

// ready matches the log of a server, or a Sentinel, that has started.
var ready = regexp.MustCompile(`[Rr]eady to accept connections|\+monitor`)

func (s *Server) launch() error {
	binary, err := s.program.binary()
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(s.dir, logFile))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(binary, s.program.args()...)
	cmd.Dir = s.dir
	cmd.Stdout = log
	if s.Process, err = child.Start(cmd); err != nil {
		return err
	}
	if err := s.AwaitLog(log.Name(), s.program.ready); err != nil || !s.program.logsBeforeListening {
		return err
	}
	return s.awaitPort()
}

// awaitPort waits until the server accepts a connection. It cannot use isFree, which holds the port
// for a moment, and would make a server that binds just then exit.
func (s *Server) awaitPort() error {
	err := child.Await("the server to listen", func(context.Context) bool {
		conn, err := net.Dial("tcp", s.Addr)
		if err == nil {
			_ = conn.Close()
		}
		return err == nil || syncx.Closed(s.Exited())
	})
	if syncx.Closed(s.Exited()) {
		return fmt.Errorf("the server at %s %w before it listened", s.Addr, child.ErrExited)
	}
	return err
}

// Restart kills the server if it runs, and starts it on the same port with the
// data of its last SAVE, if any.
func (s *Server) Restart() error {
	s.Kill()
	return s.launch()
}

// Stop ends the server and removes its files.
func (s *Server) Stop() {
	if s.Process != nil {
		s.Kill()
	}
	_ = s.Admin.Close()
	_ = os.RemoveAll(s.dir)
}

// Info returns one field of INFO, or "".
func (s *Server) Info(ctx context.Context, field string) string {
	_, rest, _ := strings.Cut(s.Admin.Info(ctx).Val(), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Dir returns the directory that the server saves in.
func (s *Server) Dir() string { return s.dir }

func (s *Server) portText() string { return strconv.Itoa(s.port) }
