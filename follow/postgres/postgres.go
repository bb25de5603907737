// Package postgres lets package follow read PostgreSQL's logical replication, from version 14 on.
// It needs no trigger and no other process: only wal_level=logical, a role with REPLICATION, and
// the publication that [SetupSQL] makes.
//
// The leader has two connections, which must reach the primary itself and not a pooler. The other
// instances have none. About once a second the leader commits a marker: a logical decoding message
// with the prefix "corral:NAME", which the database's other logical slots can see.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
)

// For maintainers: package follow drives this package through the interfaces in
// follow/internal/source. To trace a commit, read these files in order:
//
//  1. term.go: Lead takes an advisory lock and starts a term, which is one period of leadership.
//  2. connect.go, control.go: the term opens a control connection for ordinary queries, and a
//     replication connection (the stream). server.go checks the server.
//  3. slot.go, newslot.go: the term resumes an earlier term's replication slot, or creates one.
//  4. read.go, decode.go: one goroutine reads the stream and passes each changed row to the rules.
//  5. deliver.go: another goroutine waits until the commit is visible, and then delivers it.
//  6. barrier.go: Barrier commits a marker, and returns the marker's position once the stream has
//     reached it. Confirm then lets the server discard the WAL before that position.
//
// Each Barrier also reads the catalogue (catalog.go), and reports any table that cannot be
// followed, with the SQL that fixes it (faults.go).

// Source returns a source that reads the changes of the database at dsn, which is a URL or
// key=value pairs as pgx takes them. Its slot is temporary: once every follower is gone the
// database keeps no WAL for them, and the next leader clears the caches.
//
// A passfile or a certificate that dsn names is read again for each connection. If dsn has several
// hosts, the first that takes writes is followed.
func Source(dsn string) follow.Source { return NewSource(dsn, Options{}) }

// PermanentSource is like [Source], with a permanent slot that has the follower's name. A crash or
// a restart then clears no cache, unless it may have lost commits. But the database keeps WAL while
// nobody follows, until its disk is full: set max_slot_wal_keep_size, and drop the slot when you
// stop following for good.
func PermanentSource(dsn string) follow.Source { return NewSource(dsn, Options{Permanent: true}) }

// Options configure a source. With the zero value, [NewSource] is the same as [Source].
type Options struct {
	// Permanent gives the source a permanent slot, as [PermanentSource] describes.
	Permanent bool
	// BeforeConnect is called before each connection, and may change its settings, for example to
	// supply a password that expires. If it fails, panics or outlasts its context, that connection
	// is not made: Status has the reason, and the follower tries again.
	BeforeConnect func(context.Context, *pgx.ConnConfig) error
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
func (dsnSource) String() string   { return "a PostgreSQL source" }
func (dsnSource) GoString() string { return "postgres.Source(...)" }

// A database is a source that one follower has opened. It implements source.Database, and holds the
// state that outlives a term.
type database struct {
	source.Plan
	dsnSource
	firstConfig *pgx.ConnConfig // firstConfig is the DSN as Open parsed it. Only Identity reads it.

	hooks          source.HookCaller[*pgx.ConnConfig]
	roles          roleHistory
	failures       failureCount
	untranslatable atomic.Bool // untranslatable is set once the stream has failed to convert text.
	warnedTables   sync.Map    // warnedTables has the indexes that warnOfKeylessRoot has logged.
}

func (s dsnSource) Open(plan source.Plan) (source.Database, error) {
	if strings.TrimSpace(s.dsn()) == "" {
		return nil, errors.New("the DSN is empty")
	}
	config, err := s.parse()
	if err != nil {
		return nil, err
	}
	return &database{Plan: plan, dsnSource: s, firstConfig: config}, nil
}

func (db *database) Identity() (name, server string) {
	config := db.firstConfig
	return cmp.Or(config.Database, config.User), fmt.Sprint(config.Host, ":", config.Port)
}

// Probe checks that both of a leader's connections can be opened.
func (db *database) Probe(ctx context.Context) error {
	c, err := db.connect(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	stream, err := c.connectForReplication(ctx)
	if err == nil {
		closeQuickly(stream)
	}
	return err
}
