package db

import (
	"context"
	"database/sql"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/binlog"
	"github.com/corral/corral/follow/outbox"
	followpg "github.com/corral/corral/follow/postgres"
)

// A Feed is a way for a follower to read the changes of a Versions table.
type Feed string

// BinaryLog is for MySQL, and the other feeds are for PostgreSQL.
const (
	Replication Feed = "replication"
	Outbox      Feed = "outbox"
	BinaryLog   Feed = "binlog"
)

// SetUp prepares the table for feed. The binary log needs no set-up.
func (v *Versions) SetUp(ctx context.Context, feed Feed) (err error) {
	var setup string
	switch feed {
	case Replication:
		setup = followpg.SetupSQL(v.Name, v.Table())
	case Outbox:
		setup, err = outbox.SetupSQL(ctx, v.SQL(), v.Name, outbox.Table{Name: v.Table(), Columns: []string{"id"}})
	}
	if err != nil || setup == "" {
		return err
	}
	_, err = v.SQL().ExecContext(ctx, setup)
	return err
}

// Source returns the source that reads feed. An outbox uses pool, and the others connect to a.DSN.
func (a VersionsAddress) Source(feed Feed, pool *sql.DB) (follow.Source, error) {
	switch feed {
	case Replication:
		return followpg.Source(a.DSN), nil
	case Outbox:
		return outbox.Source(pool, outbox.Options{}), nil
	}
	config, err := parseMySQLDSN(a.DSN)
	if err != nil {
		return nil, err
	}
	config.DBName = a.Name
	return binlog.Source(config.FormatDSN()), nil
}
