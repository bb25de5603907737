package postgres

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// valueSettings fix the text format of the values in the stream. The trigger function of
// follow/outbox has the same settings, so that a rule sees the same text from either source.
var valueSettings = map[string]string{
	"datestyle":          "ISO",
	"timezone":           "UTC",
	"intervalstyle":      "postgres",
	"extra_float_digits": "1",
	"bytea_output":       "hex",
	"lc_monetary":        "C",
	"search_path":        "pg_catalog",
}

// parse reads the DSN and the files that it names.
func (s dsnSource) parse() (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(s.dsn())
	if err != nil { // The error is dropped, because its text can contain the password.
		return nil, errors.New("the DSN is neither a URL like postgres://user@host:5432/database " +
			"nor key=value pairs, or one of its settings or files is wrong")
	}
	return config, nil
}

// configure returns the configuration for one new connection. Its run-time parameters are sent at
// start-up, so they override the role's settings, the database's, and any in the DSN's "options".
func (db *database) configure(ctx context.Context) (*pgx.ConnConfig, error) {
	config, err := db.parse()
	if err != nil {
		return nil, err
	}
	if err := db.hooks.Call(ctx, db.opts.BeforeConnect, config); err != nil {
		return nil, err
	}

	params := map[string]string{"application_name": "corral_" + db.Name}
	for name, value := range config.RuntimeParams {
		name = strings.ToLower(name) // The server ignores case, so "TimeZone" would clash with "timezone".
		switch {
		case name == "replication" || strings.HasPrefix(name, "pool_"):
		case name == "application_name" && value == "":
		case name == readOnlySetting: // The DSN's value would hide the server's.
		default:
			params[name] = value
		}
	}
	params["default_transaction_isolation"] = "read committed"
	params["lock_timeout"] = "0"
	params["idle_in_transaction_session_timeout"] = "0"
	params["idle_session_timeout"] = db.idleTimeoutMillis() // A leader that vanishes loses its lock.
	config.RuntimeParams = params
	return config, nil
}

func (db *database) idleTimeoutMillis() string {
	return strconv.FormatInt(db.IdleTimeout.Milliseconds(), 10)
}

// addValidation adds a check of each new connection. If the check fails, pgx tries the DSN's next
// host or address.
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

// connect opens a control connection, and checks the server and the publication.
func (db *database) connect(ctx context.Context) (*controlConn, error) {
	dialling, cancel := context.WithTimeout(ctx, db.IdleTimeout)
	defer cancel()
	config, err := db.configure(dialling)
	if err != nil {
		return nil, err
	}
	config.RuntimeParams["statement_timeout"] = db.idleTimeoutMillis()
	config.RuntimeParams["plan_cache_mode"] = "force_generic_plan" // Each query is planned once.
	for _, name := range pgsql.SettingsOff {
		config.RuntimeParams[name] = "off"
	}
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
	config.StatementCacheCapacity = max(config.StatementCacheCapacity, 32)

	c := &controlConn{database: db}
	addValidation(config, c.inspect)
	c.conn, err = pgx.ConnectConfig(dialling, config)
	if hasCode(err, undefinedObject) && strings.Contains(err.Error(), "idle_session_timeout") {
		return nil, source.NewSetupError("", "PostgreSQL is older than version 14: upgrade it, or use follow/outbox")
	} else if err != nil {
		return nil, err
	}

	c.alive, c.kill = context.WithCancelCause(context.Background())
	if err := c.checkServer(ctx); err != nil {
		c.close()
		return nil, err
	}
	c.pinging.Go(c.ping)
	return c, nil
}

// connectForReplication opens a replication connection to the same server as c.
func (c *controlConn) connectForReplication(ctx context.Context) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, c.IdleTimeout)
	defer cancel()
	config, err := c.configure(ctx)
	if err != nil {
		return nil, err
	}
	params := config.RuntimeParams
	maps.Copy(params, valueSettings)
	params["quote_all_identifiers"] = "off"
	params["replication"] = "database"
	params["statement_timeout"] = "0"
	params["wal_sender_timeout"] = c.idleTimeoutMillis()
	params["client_encoding"] = c.streamEncoding()
	if c.server.Version >= 170000 {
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
		return nil, c.limitReachedError(ctx, "max_wal_senders")
	case err != nil:
		return nil, err
	}

	// This setting makes a busy or waiting WAL sender notice that its client has gone. Only an SQL
	// statement starts its timer. On platforms that refuse it, endOrphans cleans up instead.
	_, _ = conn.Exec(ctx, "SET client_connection_check_interval = '1s'; SELECT").ReadAll()
	return conn, nil
}

// streamsASCIIOnly reports whether text other than ASCII may have different bytes in the stream
// than in the application's keys. It cannot in a UTF8 database, or in an SQL_ASCII one, which
// converts nothing. Elsewhere the DSN's client_encoding is the only evidence of the application's.
func (c *controlConn) streamsASCIIOnly() bool {
	if c.server.Encoding == "UTF8" || c.server.Encoding == "SQL_ASCII" {
		return false
	}
	return c.server.ClientEncoding != "UTF8" || c.untranslatable.Load()
}

// streamEncoding returns the stream's client_encoding. It avoids needless conversions, because a
// conversion that fails ends the stream.
func (c *controlConn) streamEncoding() string {
	if c.server.Encoding == "SQL_ASCII" || c.streamsASCIIOnly() {
		return c.server.Encoding
	}
	return "UTF8"
}
