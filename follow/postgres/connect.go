package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/safecall"
)

// mostHooks is how many calls of BeforeConnect may hang before no more are made.
const mostHooks = 16

// valueSettings decide how the stream spells values.
var valueSettings = map[string]string{
	"datestyle":          "ISO",
	"timezone":           "UTC",
	"intervalstyle":      "postgres",
	"extra_float_digits": "1",
	"bytea_output":       "hex",
	"lc_monetary":        "C",
	"search_path":        "pg_catalog",
}

// plannerSettings have the control's queries planned once, and go by the catalogue's indexes. With
// the stale statistics that follow a migration, a plan could scan a catalogue for each table.
var plannerSettings = map[string]string{
	"jit":              "off",
	"plan_cache_mode":  "force_generic_plan",
	"enable_seqscan":   "off",
	"enable_hashjoin":  "off",
	"enable_mergejoin": "off",
}

// parse reads the DSN, and the files that it names.
func (s dsnSource) parse() (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(s.dsn)
	if err != nil { // The error's text can have the password.
		return nil, errors.New("the DSN is neither a URL like postgres://user@host:5432/database " +
			"nor key=value pairs, or one of its settings or files is wrong")
	}
	return config, nil
}

// configure returns the settings of one new connection. Those that it sends at start-up override
// the role's, the database's, and any in the DSN's "options".
func (db *database) configure(ctx context.Context) (*pgx.ConnConfig, error) {
	config, err := db.parse()
	if err != nil {
		return nil, err
	}
	if err := db.callHook(ctx, config); err != nil {
		return nil, fmt.Errorf("BeforeConnect failed: %w", err)
	}
	params := map[string]string{"application_name": "corral_" + db.Name}
	for name, value := range config.RuntimeParams {
		name = strings.ToLower(name) // The server ignores case, so "TimeZone" would vie with ours.
		switch {
		case name == "replication" || strings.HasPrefix(name, "pool_"):
		case name == "application_name" && value == "":
		case name == readOnlySetting: // It would hide the server's own.
		default:
			params[name] = value
		}
	}
	params["default_transaction_isolation"] = "read committed"
	params["quote_all_identifiers"] = "off" // It would change the names that the catalogue gives.
	params["lock_timeout"] = "0"
	params["idle_in_transaction_session_timeout"] = "0"
	params["idle_session_timeout"] = db.patienceMillis() // A leader that vanishes loses its lock.
	config.RuntimeParams = params
	return config, nil
}

func (db *database) patienceMillis() string {
	return strconv.FormatInt(db.IdleTimeout.Milliseconds(), 10)
}

func (db *database) callHook(ctx context.Context, config *pgx.ConnConfig) error {
	if db.opts.BeforeConnect == nil {
		return nil
	}
	select {
	case db.hooks <- struct{}{}:
	default:
		return fmt.Errorf("%d earlier calls have not returned", mostHooks)
	}
	_, err := safecall.Run(ctx, func(ctx context.Context) (struct{}, error) {
		defer func() { <-db.hooks }()
		return struct{}{}, db.opts.BeforeConnect(ctx, config)
	})
	return err
}

// addValidation has pgx go on to the DSN's next host or address if validate fails.
func addValidation(config *pgx.ConnConfig, validate pgconn.ValidateConnectFunc) {
	first := config.ValidateConnect
	config.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		if first != nil {
			if err := first(ctx, conn); err != nil {
				return err
			}
		}
		return validate(ctx, conn)
	}
}

// connect returns a control, if the server and the publication are as they should be.
func (db *database) connect(ctx context.Context) (*control, error) {
	dialling, cancel := context.WithTimeout(ctx, db.IdleTimeout)
	defer cancel()
	config, err := db.configure(dialling)
	if err != nil {
		return nil, err
	}
	config.RuntimeParams["statement_timeout"] = db.patienceMillis()
	maps.Copy(config.RuntimeParams, plannerSettings)
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
	config.StatementCacheCapacity = max(config.StatementCacheCapacity, 32)

	c := &control{database: db}
	addValidation(config, c.inspect)
	c.conn, err = pgx.ConnectConfig(dialling, config)
	if hasCode(err, undefinedObject) && strings.Contains(err.Error(), "idle_session_timeout") {
		return nil, source.NewSetupError("", "PostgreSQL is older than version 14: upgrade it, or use follow/outbox")
	} else if err != nil {
		return nil, err
	}
	c.alive, c.die = context.WithCancelCause(context.Background())
	if err := c.checkServer(ctx); err != nil {
		c.close()
		return nil, err
	}
	c.pinging.Go(c.ping)
	return c, nil
}

// connectForReplication returns a replication connection to the server that c is connected to.
func (c *control) connectForReplication(ctx context.Context) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, c.IdleTimeout)
	defer cancel()
	config, err := c.configure(ctx)
	if err != nil {
		return nil, err
	}
	params := config.RuntimeParams
	maps.Copy(params, valueSettings)
	params["replication"] = "database"
	params["statement_timeout"] = "0"
	params["wal_sender_timeout"] = c.patienceMillis()
	params["client_encoding"] = c.streamEncoding()
	if c.version >= 170000 {
		params["transaction_timeout"] = "0"
	}
	addValidation(config, c.checkSameServer)

	conn, err := pgconn.ConnectConfig(ctx, &config.Config)
	switch {
	case hasCode(err, insufficientPrivilege):
		role := pgsql.Name(config.User)
		return nil, source.NewSetupError("ALTER ROLE "+role+" WITH REPLICATION;",
			"role %s lacks the REPLICATION right, which on RDS is the role rds_replication", role)
	case hasCode(err, tooManyConnections):
		return nil, c.reportUsedUp(ctx, "max_wal_senders")
	case err != nil:
		return nil, err
	}
	// This has a WAL sender that waits or works notice that its client has gone. Only an SQL
	// statement starts the timer, which then runs on through the replication commands that follow.
	// A server whose platform lacks the check refuses it, and endOrphans then sets the limit.
	_, _ = conn.Exec(ctx, "SET client_connection_check_interval = '1s'; SELECT").ReadAll()
	return conn, nil
}
