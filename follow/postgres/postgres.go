// Package postgres lets package follow read PostgreSQL's logical replication, from version 14 on.
// It needs no trigger and no other process: only wal_level=logical, a role with REPLICATION, and
// the publication that [SetupSQL] makes.
//
// The leader has two connections, which must reach the primary itself and not a pooler. The other
// instances have none.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/feed"
)

// Source returns the changes of the database at dsn, a URL or key=value pairs as pgx takes them. Its
// slot is temporary: once every follower is dead the database keeps no WAL for them, and the next to
// lead clears the caches.
func Source(dsn string) follow.Source { return source{dsn: dsn} }

// PermanentSource is Source with a permanent slot, named as the follower is. No crash or restart then
// clears a cache, but the database keeps WAL while nobody follows, until its disk is full: set
// max_slot_wal_keep_size, and drop the slot when you stop following for good.
func PermanentSource(dsn string) follow.Source { return source{dsn: dsn, permanent: true} }

type source struct {
	dsn       string
	permanent bool
}

// String keeps the password out of a log that is given a Source.
func (source) String() string   { return "a PostgreSQL source" }
func (source) GoString() string { return "postgres.Source(...)" }

// A database is a source, for one follower.
type database struct {
	feed.Plan
	config    *pgx.ConnConfig
	permanent bool
}

func (s source) Open(plan feed.Plan) (feed.Database, error) {
	if strings.TrimSpace(s.dsn) == "" {
		return nil, errors.New("the DSN is empty")
	}
	config, err := pgx.ParseConfig(s.dsn)
	if err != nil { // its text can have the password
		return nil, errors.New("the DSN is neither a URL like postgres://user@host:5432/database nor key=value pairs, or one of its settings is wrong")
	}
	params := config.RuntimeParams
	maps.DeleteFunc(params, func(name, _ string) bool { return name == "replication" || strings.HasPrefix(name, "pool_") })
	if params["application_name"] == "" {
		params["application_name"] = "corral_" + plan.Name
	}
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
	config.StatementCacheCapacity = max(config.StatementCacheCapacity, 16)
	return &database{Plan: plan, config: config, permanent: s.permanent}, nil
}

func (db *database) Place() (name, server string) {
	return cmp.Or(db.config.Database, db.config.User), fmt.Sprint(db.config.Host, ":", db.config.Port)
}

func (db *database) Probe(ctx context.Context) error {
	c, err := db.connect(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	stream, err := db.connectForReplication(ctx)
	if err == nil {
		closeQuickly(stream)
	}
	return err
}
