// Package mysqlproc runs a throwaway MariaDB on a free loopback port. If the environment variable
// CORRAL_MYSQL_SERVER names a mysqld, it runs that MySQL instead.
package mysqlproc

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/corral/corral/internal/testenv/child"
)

// Admin is the name of a user who has every privilege.
const Admin = "admin"

// ErrNoServer means that neither MariaDB nor MySQL is installed.
var ErrNoServer = errors.New("no MariaDB or MySQL")

var ready = regexp.MustCompile("ready for connections")

// A Server is one MariaDB or MySQL, with its files in a temporary directory.
type Server struct {
	Addr     string
	Password string // Password is Admin's, and is random.
	Dir      string // Dir has the server's socket, its log, and its files under "data".

	port     int
	settings []string
	process  *child.Process
}

// IsMariaDB reports whether Start runs MariaDB, and not MySQL.
func IsMariaDB() bool { return os.Getenv("CORRAL_MYSQL_SERVER") == "" }

// BinaryLog returns the settings that following the binary log needs, and no others.
func BinaryLog() []string {
	if IsMariaDB() {
		return []string{"--log-bin=binlog", "--binlog-format=ROW"}
	}
	return []string{"--gtid-mode=ON", "--enforce-gtid-consistency=ON"}
}

// Start starts a server, with settings such as "--max-connections=50".
func Start(settings ...string) (*Server, error) {
	s := &Server{Password: rand.Text(), settings: slices.Clone(settings)}
	if err := s.start(); err != nil {
		s.Stop()
		return nil, fmt.Errorf("starting MariaDB or MySQL: %w", err)
	}
	return s, nil
}

func (s *Server) start() error {
	files, err := emptyDataDirectory()
	if err != nil {
		return err
	}
	if s.Dir, err = os.MkdirTemp("", "corral-mysql-"); err != nil {
		return err
	}
	if err := os.CopyFS(filepath.Join(s.Dir, "data"), files); err != nil {
		return err
	}
	// The statements are not logged, so that a replica does not receive them.
	const initSQL = "SET sql_log_bin = 0;\nCREATE USER IF NOT EXISTS %s IDENTIFIED BY '%s';\nGRANT ALL ON *.* TO %[1]s WITH GRANT OPTION;\n"
	if err := os.WriteFile(filepath.Join(s.Dir, "init.sql"), fmt.Appendf(nil, initSQL, Admin, s.Password), 0o600); err != nil {
		return err
	}

	// Launching is retried, because another process may take the port first.
	for range 3 {
		if s.port, err = child.FreePort(); err != nil {
			return err
		}
		s.Addr = child.Loopback(s.port)
		if err = s.Restart(); !errors.Is(err, child.ErrExited) {
			break
		}
	}
	return err
}

// Restart starts a server that has ended, on the same port and data, with settings added.
func (s *Server) Restart(settings ...string) error {
	s.settings = append(s.settings, settings...)
	program, err := serverProgram()
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(s.Dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()

	own := []string{
		"--bind-address=127.0.0.1", fmt.Sprint("--port=", s.port), "--socket=" + filepath.Join(s.Dir, "socket"),
		"--user=root", "--init-file=" + filepath.Join(s.Dir, "init.sql"), "--skip-name-resolve",
		"--max-connections=300", "--innodb-flush-log-at-trx-commit=2",
	}
	cmd := exec.Command(program, slices.Concat(commonSettings(s.Dir), own, s.settings)...)
	cmd.Stderr = log
	if s.process, err = child.Start(cmd); err != nil {
		return err
	}
	return s.process.AwaitLog(log.Name(), ready)
}

// DSN returns a go-sql-driver DSN with which Admin reaches database. If addr is not empty, it
// replaces the server's address.
func (s *Server) DSN(addr, database string) string {
	return fmt.Sprintf("%s:%s@tcp(%s)/%s?multiStatements=true", Admin, s.Password, cmp.Or(addr, s.Addr), database)
}

// Crash kills the server.
func (s *Server) Crash() {
	if s.process != nil {
		s.process.Kill()
		s.process = nil
	}
}

// Stop ends the server and removes its files.
func (s *Server) Stop() {
	s.Crash()
	_ = os.RemoveAll(s.Dir)
}
