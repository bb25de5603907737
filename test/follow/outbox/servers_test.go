package outbox

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/pgproc"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

// A server is a running PostgreSQL, MariaDB or MySQL.
type server struct {
	addr        string
	crash, stop func()
	restart     func() error
	driver      string
	// dsn returns a connection string. user is "" for the superuser, or a user whose password is
	// its name.
	dsn func(addr, database, user string) string
}

// A kind is a database product that the tests run on.
type kind struct {
	name  string
	start func(t *testing.T, settings ...string) *server

	mu     sync.Mutex
	shared *server
}

var (
	onPostgres = &kind{name: "PostgreSQL", start: startPostgres}
	onMySQL    = &kind{name: "MySQL", start: startMySQL}
	kinds      = []*kind{onPostgres, onMySQL}
)

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(&mysql.NopLogger{})
	Main(m)
	for _, k := range kinds {
		if k.shared != nil {
			k.shared.stop()
		}
	}
}

// server returns the kind's shared server, or if own is true a new one that ends with the test.
func (k *kind) server(t *testing.T, own bool, settings ...string) *server {
	if own {
		s := k.start(t, settings...)
		t.Cleanup(s.stop)
		return s
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.shared == nil {
		k.shared = k.start(t)
	}
	return k.shared
}

func startPostgres(t *testing.T, settings ...string) *server {
	pg, err := pgproc.Start(append([]string{"wal_level=replica"}, settings...)...)
	pgtest.Must(t, err)
	return &server{
		addr: pg.Addr, crash: pg.Crash, stop: pg.Stop, restart: func() error { return pg.Restart() },
		driver: "pgx",
		dsn: func(addr, database, user string) string {
			var info *url.Userinfo
			if user != "" {
				info = url.UserPassword(user, user)
			}
			return followtest.ChangeURL(t, pg.URL, addr, database, info)
		},
	}
}

// startMySQL starts MariaDB, or the MySQL that CORRAL_MYSQL_SERVER names.
func startMySQL(t *testing.T, settings ...string) *server {
	own := os.Getenv("CORRAL_MYSQL_SERVER")
	binary, err := exec.LookPath(cmp.Or(own, "mariadbd"))
	if err != nil {
		if binary, err = exec.LookPath("/usr/sbin/mariadbd"); err != nil || own != "" {
			Missing(t, fmt.Errorf("no MariaDB or MySQL: %w", err))
		}
	}
	dir, err := os.MkdirTemp("", "corral-mysql-")
	Must(t, err)
	password := rand.Text()
	initFile := filepath.Join(dir, "init.sql")
	const initSQL = "CREATE USER IF NOT EXISTS admin IDENTIFIED BY '%s';\nGRANT ALL ON *.* TO admin WITH GRANT OPTION;\n"
	Must(t, os.WriteFile(initFile, fmt.Appendf(nil, initSQL, password), 0o600))
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir}
	install := exec.Command("mariadb-install-db", append(common, "--skip-test-db", "--innodb-log-file-size=16M")...)
	flags := []string{"--innodb-log-file-size=16M", "--skip-name-resolve"}
	if own != "" {
		install = exec.Command(binary, append(common, "--initialize")...)
		flags = []string{"--mysqlx=off", "--skip-log-bin"}
	}
	flags = append(flags, settings...)
	if install.Err != nil { // The server can be installed without its installer.
		_ = os.RemoveAll(dir)
		Missing(t, install.Err)
	}
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, child.Tail(out))
	}

	var port int
	var process *child.Process
	s := &server{driver: "mysql", crash: func() { process.Kill() }}
	s.stop = func() {
		s.crash()
		_ = os.RemoveAll(dir)
	}
	s.restart = func() error {
		log, err := os.Create(filepath.Join(dir, "log"))
		if err != nil {
			return err
		}
		defer log.Close()
		cmd := exec.Command(binary, append(append(common, flags...), "--bind-address=127.0.0.1", fmt.Sprint("--port=", port),
			"--user=root",
			"--socket="+filepath.Join(dir, "socket"), "--init-file="+initFile,
			"--max-connections=300", "--innodb-flush-log-at-trx-commit=2")...)
		cmd.Stderr = log
		if process, err = child.Start(cmd); err != nil {
			return err
		}
		return process.AwaitLog(log.Name(), regexp.MustCompile("ready for connections"))
	}
	s.dsn = func(addr, database, user string) string {
		secret := cmp.Or(user, password)
		return fmt.Sprintf("%s:%s@tcp(%s)/%s?multiStatements=true", cmp.Or(user, "admin"), secret, cmp.Or(addr, s.addr), database)
	}
	for range 3 { // Another process may take the port first.
		port, err = child.FreePort()
		Must(t, err)
		s.addr = child.Loopback(port)
		err = s.restart()
		if err == nil {
			break
		}
	}
	Must(t, err)
	return s
}

func (s *server) connect(t *testing.T, addr, database, user string) *sql.DB {
	db, err := sql.Open(s.driver, s.dsn(addr, database, user))
	Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func uniqueName() string { return "n" + strings.ToLower(rand.Text()[:8]) }
