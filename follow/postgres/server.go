package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// serverInfo is what a control connection learns about its server as it connects. The exported
// fields are decoded from the result of serverInfoQuery.
type serverInfo struct {
	Version      int
	Standby      bool
	Started      string // Started is the server's start time, which tells it from other servers.
	LastCrash    string // LastCrash changes with each crash. It is read only for a permanent slot.
	Asynchronous bool   // Asynchronous means that some commits are visible before they are on disk.
	Overridden   bool   // Overridden means that this session's readOnlySetting hides the server's.
	ReadsFiles   bool   // ReadsFiles means that the follower's role may read pg_file_settings.

	serverEncoding, clientEncoding string
}

const startedExpression = "extract(epoch FROM pg_postmaster_start_time())::text"

// serverInfoQuery uses the time of the last statistics reset as the time of the last crash, because
// crash recovery discards the statistics and a clean restart does not.
const serverInfoQuery = `SELECT json_build_object(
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

// inspect fills in c.server from a new connection, and fails unless that is a writable primary.
func (c *controlConn) inspect(ctx context.Context, conn *pgconn.PgConn) error {
	// transaction_timeout cannot be sent at start-up, because servers before version 17 lack it.
	const noTimeout = `SELECT CASE WHEN current_setting('transaction_timeout', true) IS NOT NULL
		THEN set_config('transaction_timeout', '0', false) END`
	if _, err := queryValue(ctx, conn, noTimeout); err != nil {
		return err
	}

	// Only a permanent slot needs LastCrash, and version 14 can be slow to return statistics.
	result, err := queryValue(ctx, conn, serverInfoQuery, strconv.FormatBool(c.opts.Permanent))
	if err != nil {
		return err
	}
	c.server = serverInfo{
		serverEncoding: conn.ParameterStatus("server_encoding"),
		clientEncoding: conn.ParameterStatus("client_encoding"),
	}
	if err := json.Unmarshal([]byte(result), &c.server); err != nil {
		return err
	}
	if c.server.Standby {
		return errors.New("the DSN leads to a standby, and must lead to the primary")
	}

	roles, err := queryValue(ctx, conn, c.server.rolesQuery(), c.tablesArgument())
	if err != nil {
		return err
	}
	if err := c.roles.check(roles); err != nil {
		return err
	}
	_, err = queryValue(ctx, conn, "SET synchronous_commit = local") // Markers must not wait for a standby.
	return err
}

// checkSameServer fails if conn has reached a different server than c, as it can when the DSN
// resolves to several.
func (c *controlConn) checkSameServer(ctx context.Context, conn *pgconn.PgConn) error {
	results, err := conn.Exec(ctx, "SELECT "+startedExpression).ReadAll()
	if err != nil {
		return err
	}
	if string(results[0].Rows[0][0]) != c.server.Started {
		return errors.New("the replication connection has reached another server than the first connection")
	}
	return nil
}

// queryValue runs a statement on a connection that pgx is still setting up. It returns the first
// value of the result, or "" if there is no row.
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

// standbyName matches each name in synchronous_standby_names, whether quoted or not.
var standbyName = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,()]+`)

// checkServer checks the settings of the server and of the publication. Each Barrier repeats the
// check, because a reload or an ALTER can change them while the stream runs.
func (c *controlConn) checkServer(ctx context.Context) error {
	const query = `SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'),
		current_setting('application_name'),
		(SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = $1::text::name)`
	var level, standbys, ownName string
	var publishesAll *bool
	if err := c.queryRow(ctx, query, []any{c.Name}, &level, &standbys, &ownName, &publishesAll); err != nil {
		return err
	}

	if level != "logical" {
		return source.NewSetupError("ALTER SYSTEM SET wal_level = logical;",
			"wal_level is %s, and must be logical, which takes a restart", level)
	}
	for _, name := range standbyName.FindAllString(standbys, -1) {
		name = source.ParseTable(name).String() // This removes the quotes.
		if name == "*" || strings.EqualFold(name, ownName) {
			// The error offers no SQL, because a wrong name in the list would block every commit.
			return source.NewSetupError("", "synchronous_standby_names has %s, so the follower would pass for a replica, "+
				"and release commits that none has: list the replicas there by name", name)
		}
	}
	switch {
	case publishesAll == nil:
		return source.NewSetupError(setupSQL(c.Name, source.Names(c.Tables)...), "publication %s does not exist", pgsql.Name(c.Name))
	case !*publishesAll:
		return c.partialPublicationError(ctx)
	}
	return nil
}

// limitReachedError returns the error for a server limit that is used up. Its SQL raises the
// present value, because a fixed value might be lower, which can keep the server from starting.
func (c *controlConn) limitReachedError(ctx context.Context, setting string) error {
	var limit int
	if err := c.queryRow(ctx, "SELECT current_setting($1)::int", []any{setting}, &limit); err != nil {
		return err
	}
	return source.NewSetupError(fmt.Sprintf("ALTER SYSTEM SET %s = %d;", setting, limit+10),
		"%s is used up, and raising it takes a restart, on any standbys first", setting)
}

// unsafeTableQuery finds a table in publication $1 whose updates might fail if the publication
// included updates.
var unsafeTableQuery = `SELECT coalesce(min(c.oid::regclass::text), '')
	FROM pg_publication p, pg_class c, LATERAL (SELECT ` + partitionLine("c.oid") + ` AS line) own
	WHERE pubname = $1::text::name AND relkind = 'r' AND relpersistence = 'p' AND c.oid >= 16384
		AND ` + publishes + ` AND (
			CASE relreplident WHEN 'f' THEN ` + fullFault("''") + ` IS NOT NULL ELSE NOT ` + identifiedByKey + ` END
			OR EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid = ANY (own.line)
				AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
			OR to_jsonb(p) ->> 'pubgencols' = 'n' AND EXISTS (
				SELECT FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped AND attgenerated <> ''))`

// partialPublicationError returns the error for a publication that leaves out inserts, updates,
// deletes or truncates.
func (c *controlConn) partialPublicationError(ctx context.Context) error {
	var unsafeTable string
	if err := c.queryRow(ctx, unsafeTableQuery, []any{c.Name}, &unsafeTable); err != nil {
		return err
	}
	name := pgsql.Name(c.Name)
	if unsafeTable != "" {
		return source.NewSetupError("", "publication %s leaves out some kinds of change, and adding them could make "+
			"the updates of table %s fail: give the follower a Name, and so a publication, of its own", name, unsafeTable)
	}
	return source.NewSetupError(withLockTimeout("ALTER PUBLICATION "+name+" SET (publish = 'insert, update, delete, truncate');"),
		"publication %s leaves out some kinds of change", name)
}
