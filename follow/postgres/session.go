package postgres

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// A session is what a control learns of its server as it connects.
type session struct {
	version                        int
	serverEncoding, clientEncoding string
	started                        string // The server's start time tells it from other servers.
	lastCrash                      string // This text changes with each crash.
	asynchronous                   bool   // Some commits are visible before they are on disk.
	rolesQuery                     string
}

const startedExpression = "extract(epoch FROM pg_postmaster_start_time())::text"

// sessionQuery takes the time at which statistics were reset for that of the last crash, since
// recovery discards them and a clean restart does not.
const sessionQuery = `SELECT json_build_object(
	'Version', current_setting('server_version_num')::int,
	'Standby', pg_is_in_recovery(),
	'Started', ` + startedExpression + `,
	'LastCrash', (SELECT extract(epoch FROM stats_reset)::text FROM pg_stat_archiver WHERE $1),
	'Asynchronous', current_setting('synchronous_commit') = 'off' OR EXISTS (
		SELECT FROM pg_db_role_setting, unnest(setconfig) setting
		WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
			AND setting ~* '^synchronous_commit=(off|false|no|0)$'),
	'Overridden', (
		SELECT source IN ('global', 'database', 'user', 'database user', 'client')
		FROM pg_settings WHERE name = '` + readOnlySetting + `'),
	'ReadsFiles', has_table_privilege('pg_file_settings', 'SELECT')
		AND has_function_privilege('pg_show_all_file_settings()', 'EXECUTE'))`

// inspect fills c.session in from a new connection, and fails unless that leads to the primary.
func (c *control) inspect(ctx context.Context, conn *pgconn.PgConn) error {
	// The setting is new in version 17, and so cannot be sent before the version is known.
	const noTimeout = `SELECT CASE WHEN current_setting('transaction_timeout', true) IS NOT NULL
		THEN set_config('transaction_timeout', '0', false) END`
	if _, err := queryValue(ctx, conn, noTimeout); err != nil {
		return err
	}
	needsLastCrash := "false" // Version 14 can be slow to give statistics.
	if c.opts.Permanent {
		needsLastCrash = "true"
	}
	text, err := queryValue(ctx, conn, sessionQuery, needsLastCrash)
	if err != nil {
		return err
	}
	var found struct {
		Version                                       int
		Started, LastCrash                            string
		Standby, Asynchronous, Overridden, ReadsFiles bool
	}
	if err := json.Unmarshal([]byte(text), &found); err != nil {
		return err
	}
	if found.Standby {
		return errors.New("the DSN leads to a standby, and must lead to the primary")
	}
	c.session = session{
		version:        found.Version,
		serverEncoding: conn.ParameterStatus("server_encoding"),
		clientEncoding: conn.ParameterStatus("client_encoding"),
		started:        found.Started,
		lastCrash:      found.LastCrash,
		asynchronous:   found.Asynchronous,
		rolesQuery:     rolesQuery(found.Overridden, found.ReadsFiles),
	}
	if err := c.checkPrimary(ctx, conn); err != nil {
		return err
	}
	_, err = queryValue(ctx, conn, "SET synchronous_commit = local") // A marker waits for no standby.
	return err
}

// checkSameServer keeps a term's two connections together when the DSN leads to several servers.
func (c *control) checkSameServer(ctx context.Context, conn *pgconn.PgConn) error {
	results, err := conn.Exec(ctx, "SELECT "+startedExpression).ReadAll()
	if err != nil {
		return err
	}
	if string(results[0].Rows[0][0]) != c.started {
		return errors.New("the replication connection has reached another server than the first connection")
	}
	return nil
}

// queryValue returns the first value of a statement's result, if it has any.
func queryValue(ctx context.Context, conn *pgconn.PgConn, sql string, args ...string) (string, error) {
	values := make([][]byte, len(args))
	for i, arg := range args {
		values[i] = []byte(arg)
	}
	result := conn.ExecParams(ctx, sql, values, nil, nil, nil).Read()
	if result.Err != nil || len(result.Rows) == 0 {
		return "", result.Err
	}
	return string(result.Rows[0][0]), nil
}
