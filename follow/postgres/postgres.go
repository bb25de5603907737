// Package postgres lets package follow read PostgreSQL's logical replication, from version 14 on.
// It needs no trigger and no other process: only wal_level=logical, a role with REPLICATION, and
// the publication that [SetupSQL] makes.
//
// The leader has two connections, which must reach the primary itself and not a pooler. The other
// instances have none. About once a second the leader commits a marker, a logical decoding message
// with the prefix "corral:NAME", which other logical slots of the database can see.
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

// Source returns the changes of the database at dsn, a URL or key=value pairs as pgx takes them.
// Its slot is temporary: once every follower is dead the database keeps no WAL for them, and the
// next to lead clears the caches.
//
// A passfile or a certificate that dsn names is read again for each connection. If dsn has several
// hosts, the first that takes writes is followed.
func Source(dsn string) follow.Source { return NewSource(dsn, Options{}) }

// PermanentSource is Source with a permanent slot, named as the follower is. A crash or a restart
// then clears no cache, unless it may have lost commits. But the database keeps WAL while nobody
// follows, until its disk is full: set max_slot_wal_keep_size, and drop the slot when you stop
// following for good.
func PermanentSource(dsn string) follow.Source { return NewSource(dsn, Options{Permanent: true}) }

// Options configure a source. The zero value gives what [Source] does.
type Options struct {
	// Permanent gives the source a permanent slot, as [PermanentSource] describes.
	Permanent bool
	// BeforeConnect is called before each connection, and may change its settings, for example to
	// supply a password that expires. If it fails, panics or outlasts its context, that connection
	// is not made: Status has the reason, and the follower tries again.
	BeforeConnect func(context.Context, *pgx.ConnConfig) error
}

// NewSource is [Source] with options.
func NewSource(dsn string, opts Options) follow.Source { return dsnSource{dsn: dsn, opts: opts} }

type dsnSource struct {
	dsn  string
	opts Options
}

// String keeps the password out of a log that is given a Source.
func (dsnSource) String() string   { return "a PostgreSQL source" }
func (dsnSource) GoString() string { return "postgres.Source(...)" }

// A database is a source, for one follower. It has what the follower remembers between its terms.
type database struct {
	source.Plan
	dsnSource
	name, server string // These are as the DSN has them.

	hooks          chan struct{} // It has an element for each BeforeConnect that is running.
	roles          roleHistory
	failures       failureCount
	untranslatable atomic.Bool // The stream has met a character that UTF-8 lacks.
	warned         sync.Map    // Its keys are the indexes of the tables that were warned of.
}

func (s dsnSource) Open(plan source.Plan) (source.Database, error) {
	if strings.TrimSpace(s.dsn) == "" {
		return nil, errors.New("the DSN is empty")
	}
	config, err := s.parse()
	if err != nil {
		return nil, err
	}
	return &database{
		Plan:      plan,
		dsnSource: s,
		name:      cmp.Or(config.Database, config.User),
		server:    fmt.Sprint(config.Host, ":", config.Port),
		hooks:     make(chan struct{}, mostHooks),
	}, nil
}

func (db *database) Identity() (name, server string) { return db.name, db.server }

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
