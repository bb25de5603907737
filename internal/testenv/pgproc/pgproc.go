// Package pgproc runs a throwaway PostgreSQL on a free loopback port.
package pgproc

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/internal/testenv/child"
)

const stopTimeout = 30 * time.Second

// ErrNoServer means that PostgreSQL is not installed.
var ErrNoServer = errors.New("no PostgreSQL: initdb is neither on PATH nor in /usr/lib/postgresql/*/bin")

// A Server is one PostgreSQL, with its files in a temporary directory.
type Server struct {
	URL  string // URL connects as the superuser, whose password is random.
	Addr string

	bin, dir string
	port     int
	password string
	settings []string
	account  account
	cmd      *exec.Cmd
	process  *child.Process
}

// Start starts a server, with settings such as "max_connections=50".
func Start(settings ...string) (*Server, error) {
	bin, err := BinDir()
	if err != nil {
		return nil, err
	}
	defaults := []string{"max_connections=300", "wal_level=logical", "shared_preload_libraries=pg_stat_statements"}
	s := &Server{bin: bin, password: rand.Text(), settings: append(defaults, settings...)}
	if err := s.start(s.initialize); err != nil {
		s.Stop()
		return nil, fmt.Errorf("starting PostgreSQL: %w", err)
	}
	return s, nil
}

// BinDir returns the directory of PostgreSQL's programs, or ErrNoServer.
func BinDir() (string, error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
		return filepath.Dir(initdb), err
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	return "", ErrNoServer
}

// start makes the server's directory, has createData fill it, and launches the server.
func (s *Server) start(createData func() error) (err error) {
	if s.account, err = serverAccount(); err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "corral-postgres-"); err != nil {
		return err
	}
	if err := s.account.own(s.dir); err != nil {
		return err
	}
	if err := createData(); err != nil {
		return err
	}
	// Launching is retried, because another process may take the port first.
	for range 3 {
		if s.port, err = child.FreePort(); err != nil {
			return err
		}
		s.Addr = child.Loopback(s.port)
		s.URL = fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", s.password, s.Addr)
		if err = s.launch(); !errors.Is(err, child.ErrExited) {
			break
		}
	}
	return err
}

func (s *Server) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, name), args...)
	cmd.Dir = s.dir
	cmd.SysProcAttr = s.account.attributes()
	return cmd
}

func (s *Server) initialize() error {
	file := filepath.Join(s.dir, "password")
	if err := errors.Join(os.WriteFile(file, []byte(s.password), 0o600), s.account.own(file)); err != nil {
		return err
	}
	out, err := s.command("initdb", "-D", "data", "-U", "postgres", "-A", "password", "--pwfile", file,
		"-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w: %s", err, child.Tail(out))
	}
	return nil
}

var ready = regexp.MustCompile("ready to accept (read.only )?connections")

func (s *Server) launch() error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	s.cmd = s.command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(s.port), "-k", "", "-F")
	for _, setting := range s.settings {
		s.cmd.Args = append(s.cmd.Args, "-c", setting)
	}
	s.cmd.Stderr = log
	if s.process, err = child.Start(s.cmd); err != nil {
		return err
	}
	return s.process.AwaitLog(log.Name(), ready)
}

// Calls returns how many statements that contain text the server has completed,
// by its own count.
func (s *Server) Calls(ctx context.Context, text string) (calls int64, err error) {
	err = s.connected(ctx, func(conn *pgx.Conn) error {
		if _, err := conn.Exec(ctx, "CREATE EXTENSION IF NOT EXISTS pg_stat_statements"); err != nil {
			return err
		}
		return conn.QueryRow(ctx, "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE strpos(query, $1) > 0", text).Scan(&calls)
	})
	return calls, err
}

func (s *Server) connected(ctx context.Context, use func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(ctx, s.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(conn)
}

// ShutDown requests a fast shutdown, and reports whether the server ended without being killed.
func (s *Server) ShutDown() bool { return s.end(syscall.SIGINT) }

// Crash ends the server with no checkpoint. Unlike a kill, this lets the server end its backends
// and free its shared memory.
func (s *Server) Crash() { s.end(syscall.SIGQUIT) }

func (s *Server) end(signal os.Signal) (exited bool) {
	if s.process == nil {
		return true
	}
	if s.cmd.Process.Signal(signal) == nil {
		select {
		case <-s.process.Exited():
			exited = true
		case <-time.After(stopTimeout):
		}
	}
	s.process.Kill()
	s.process = nil
	return exited
}

// Age moves transaction IDs past 32 bits, as on a long-running server. The server must have been
// shut down.
func (s *Server) Age() error {
	if out, err := s.command("pg_resetwal", "-e", "7", "data").CombinedOutput(); err != nil {
		return fmt.Errorf("pg_resetwal: %w: %s", err, child.Tail(out))
	}
	return nil
}

// Restart starts a server that has ended, on the same port and data, with settings added.
func (s *Server) Restart(settings ...string) error {
	s.settings = append(s.settings, settings...)
	return s.launch()
}

// Stop ends the server and removes its files.
func (s *Server) Stop() {
	s.Crash()
	_ = os.RemoveAll(s.dir)
}
