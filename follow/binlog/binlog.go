// Package binlog lets package follow read the binary log of MySQL or MariaDB. It changes no schema
// and writes nothing. Its user needs REPLICATION SLAVE, REPLICATION CLIENT and SELECT. The server
// needs log_bin and binlog_format=ROW, and MySQL also gtid_mode=ON.
//
// The leader has two connections, which must reach the primary itself and not a proxy that parses
// queries. The other instances have none. docs/binlog.md describes the set-up and the limits.
//
// The package is a module of its own, so that only its users depend on go-mysql, which decodes
// the log.
package binlog

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
)

// For maintainers: package follow drives this package through the interfaces in
// follow/internal/source. To trace a commit, read these files in order:
//
//  1. term.go: Lead takes a named lock and starts a term, which is one period of leadership.
//  2. config.go, control.go: the term opens a control connection for ordinary queries. server.go
//     checks the server's settings.
//  3. resume.go, dump.go: the term chooses a position in the log (position.go), and asks the server
//     to dump the log from there, on a second connection.
//  4. read.go: one goroutine groups the log's events into transactions. It passes changed rows to
//     the rules (row.go, image.go), and handles statements that are logged as text (text.go).
//  5. deliver.go: another goroutine waits until a commit is visible (visibility.go, and
//     snapshot.go on MariaDB), and then delivers it.
//  6. term.go again: Barrier reads where the log ends, and waits until that much is delivered.
//
// Row events have no column names, so those come from the catalogue (catalog.go, table.go).

// Source returns a source that reads the binary log of the server at dsn, which is in the format of
// github.com/go-sql-driver/mysql, such as "user:password@tcp(host:3306)/shop?tls=true". A table
// that a rule names without a schema is in the DSN's database.
func Source(dsn string) follow.Source { return NewSource(dsn, Options{}) }

// Options configure a source. With the zero value, [NewSource] is the same as [Source].
type Options struct {
	// BeforeConnect is called before each connection, and may change its settings, for example to
	// supply a password that expires, or a DialFunc. If it fails, panics or outlasts its context,
	// that connection is not made: Status has the reason, and the follower tries again.
	BeforeConnect func(context.Context, *mysql.Config) error
}

// NewSource is [Source] with options.
func NewSource(dsn string, opts Options) follow.Source {
	return dsnSource{dsn: func() string { return dsn }, opts: opts}
}

type dsnSource struct {
	dsn  func() string // dsn is a function, so that printing a struct that holds it shows no password.
	opts Options
}

// String and GoString keep the password out of any log that prints a Source.
func (dsnSource) String() string   { return "a MySQL source" }
func (dsnSource) GoString() string { return "binlog.Source(...)" }

// Replicas' server ids are often small numbers or IPv4 addresses. No address is this high.
const (
	minServerID   = 0xf000_0000
	serverIDCount = 0x0fff_ffff
)

// A database is a source that one follower has opened. It implements source.Database, and holds the
// state that outlives a term.
type database struct {
	source.Plan
	dsnSource
	schema, addr string // These are the DSN's, as Open parsed it.

	// A server ends a dump when another reader asks for one with the same server id. So the id is
	// random. The follower keeps it from term to term, which ends any dump that it has left behind.
	serverID uint32

	hooks source.HookCaller[*mysql.Config]
	// unreadableAt is nil unless the last term failed on an event, which the next must not replay.
	unreadableAt atomic.Pointer[position]
	warned       sync.Map // warned has the messages and arguments that warnOnce has logged.
}

func (s dsnSource) Open(plan source.Plan) (source.Database, error) {
	if strings.TrimSpace(s.dsn()) == "" {
		return nil, errors.New("the DSN is empty")
	}
	config, err := parseDSN(s.dsn())
	if err != nil {
		return nil, err
	}
	for _, t := range plan.Tables {
		if t.Schema == "" && config.DBName == "" {
			return nil, fmt.Errorf("the DSN names no database, and neither does the rule for table %q", t.Name)
		}
	}
	return &database{
		Plan: plan, dsnSource: s, schema: config.DBName, addr: config.Addr,
		serverID: minServerID + rand.Uint32N(serverIDCount),
	}, nil
}

func (db *database) Identity() (name, server string) { return db.schema, db.addr }

// Probe checks the server, and that this instance may read its log.
func (db *database) Probe(ctx context.Context) error {
	c, err := db.connect(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	if err := c.checkSettings(ctx); err != nil {
		return err
	}
	d, err := c.openDumpAtEnd(ctx)
	if err == nil {
		d.close()
	}
	return err
}

// warnOnce logs a message unless it has logged the same with the same arguments.
func (db *database) warnOnce(message string, args ...any) {
	if _, logged := db.warned.LoadOrStore(fmt.Sprint(message, args), true); !logged {
		db.Logger.Warn(message, args...)
	}
}
