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

	"github.com/corral/corral/internal/child"
)

const stopTimeout = 10 * time.Second

// ErrNoServer means that PostgreSQL is not installed.
var ErrNoServer = errors.New("no PostgreSQL: initdb is neither on PATH nor in /usr/lib/postgresql/*/bin")

// A Server is one PostgreSQL, with its files in a temporary directory.
type Server struct {
	URL string // of its superuser, whose password is random

	bin, dir string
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
	s := &Server{bin: bin, settings: append([]string{"max_connections=300", "shared_preload_libraries=pg_stat_statements"}, settings...)}
	if err := s.start(); err != nil {
		s.Stop()
		return nil, fmt.Errorf("starting PostgreSQL: %w", err)
	}
	return s, nil
}

// BinDir returns the directory of PostgreSQL's programs, or ErrNoServer.
func BinDir() (string, error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		return filepath.Dir(initdb), nil
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	return "", ErrNoServer
}

func (s *Server) start() (err error) {
	if s.account, err = serverAccount(); err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "corral-postgres-"); err != nil {
		return err
	}
	password := rand.Text()
	if err := s.initialize(password); err != nil {
		return err
	}
	for range 3 { // another process may take the port first
		var port int
		if port, err = child.FreePort(); err != nil {
			return err
		}
		s.URL = fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", password, child.Loopback(port))
		if err = s.launch(port); !errors.Is(err, child.ErrExited) {
			break
		}
	}
	return err
}

func (s *Server) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, name), args...)
	cmd.Dir, cmd.SysProcAttr = s.dir, s.account.attributes()
	return cmd
}

func (s *Server) initialize(password string) error {
	file := filepath.Join(s.dir, "password")
	if err := errors.Join(os.WriteFile(file, []byte(password), 0o600), s.account.own(file), s.account.own(s.dir)); err != nil {
		return err
	}
	out, err := s.command("initdb", "-D", "data", "-U", "postgres", "-A", "password", "--pwfile", file,
		"-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w: %s", err, child.Tail(out))
	}
	return nil
}

var ready = regexp.MustCompile("ready to accept connections")

func (s *Server) launch(port int) error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	s.cmd = s.command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(port), "-k", "", "-F")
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

// Stop ends the server and removes its files.
func (s *Server) Stop() {
	if s.process != nil {
		// Unlike a kill, this lets it end its backends and free its shared memory.
		if s.cmd.Process.Signal(syscall.SIGQUIT) == nil {
			select {
			case <-s.process.Exited():
			case <-time.After(stopTimeout):
			}
		}
		s.process.Kill()
	}
	_ = os.RemoveAll(s.dir)
}
