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

	"github.com/corral/corral/internal/child"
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
	Admin *redis.Client // for setting up and looking in

	port int
	dir  string
	args []string
}

// Start starts a server, with lines added to its configuration.
func Start(config ...string) (*Server, error) {
	return start(nil, append([]string{`save ""`, "repl-diskless-sync yes", "repl-diskless-sync-delay 0"}, config...))
}

func start(args, config []string) (s *Server, err error) {
	for range 5 { // another process may take the port first
		s = &Server{port: freePort(), args: args}
		s.Addr = child.Loopback(s.port)
		if s.dir, err = os.MkdirTemp("", "corral-redis-"); err != nil {
			return nil, err
		}
		s.Admin = redis.NewClient(&redis.Options{Addr: s.Addr, ContextTimeoutEnabled: true, DialerRetries: 1})
		text := fmt.Sprintf("bind 127.0.0.1\nport %d\nlogfile log\n%s\n", s.port, strings.Join(config, "\n"))
		if err = os.WriteFile(filepath.Join(s.dir, "conf"), []byte(text), 0o600); err == nil {
			err = s.launch()
		}
		if err == nil {
			return s, nil
		}
		s.Stop()
	}
	return nil, err
}

// freePort picks a port that, like its Cluster bus 10,000 above, is below those
// that the kernel hands out, so that it stays free across a restart.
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
	binary, err := Binary()
	if err != nil {
		return err
	}
	logFile := filepath.Join(s.dir, "log")
	_ = os.Remove(logFile)
	cmd := exec.Command(binary, append([]string{filepath.Join(s.dir, "conf")}, s.args...)...)
	cmd.Dir = s.dir
	if s.Process, err = child.Start(cmd); err != nil {
		return err
	}
	return s.AwaitLog(logFile, ready)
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

func (s *Server) portText() string { return strconv.Itoa(s.port) }
