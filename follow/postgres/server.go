package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// serverInfo is the result of serverInfoQuery, which a control connection runs as it connects.
type serverInfo struct {
	Version                  int
	Standby                  bool
	Encoding, ClientEncoding string

	Started      string // Started is the server's start time, which tells it from other servers.
	LastCrash    string // LastCrash changes with each crash. It is read only for a permanent slot.
	Asynchronous bool   // Asynchronous means that some commits are visible before they are on disk.
	Overridden   bool   // Overridden means that this session's readOnlySetting hides the server's.
	ReadsFiles   bool   // ReadsFiles means that the follower's role may read pg_file_settings.
}

const startedExpression = "extract(epoch FROM pg_postmaster_start_time())::text"

// serverInfoQuery takes LastCrash from the last statistics reset, because crash recovery discards
// the statistics and a clean restart does not. It reads LastCrash only if $1 is true.
const serverInfoQuery = `SELECT json_build_object(
	'Version', current_setting('server_version_num')::int,
	'Standby', pg_is_in_recovery(),
	'Encoding', current_setting('server_encoding'), 'ClientEncoding', current_setting('client_encoding'),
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
	if err := conn.Exec(ctx, noTimeout).Close(); err != nil {
		return err
	}

	// Only a permanent slot needs LastCrash, and version 14 can be slow to return statistics.
	c.server = serverInfo{}
	if err := queryJSON(ctx, conn, serverInfoQuery, strconv.FormatBool(c.opts.Permanent), &c.server); err != nil {
		return err
	}
	if c.server.Standby {
		return errors.New("the DSN leads to a standby, and must lead to the primary")
	}

	var roles []writingRole
	if err := queryJSON(ctx, conn, c.server.rolesQuery(), c.tablesArgument(), &roles); err != nil {
		return err
	}
	if err := c.roles.check(roles); err != nil {
		return err
	}
	return conn.Exec(ctx, "SET synchronous_commit = local").Close() // Markers must not wait for a standby.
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

// queryJSON decodes the one value of a query, on a connection that pgx is still setting up.
func queryJSON(ctx context.Context, conn *pgconn.PgConn, sql, arg string, into any) error {
	result := conn.ExecParams(ctx, sql, [][]byte{[]byte(arg)}, nil, nil, nil).Read()
	if result.Err != nil {
		return result.Err
	}
	return json.Unmarshal(result.Rows[0][0], into)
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

// A planned switch-over can leave the old primary running, with its transactions read-only by
// default. Markers still pass through such a server, so it looks like a database with no changes.
// The follower's own setting proves nothing: its role may be read-only by design, and an open
// connection keeps the settings that it began with. So the follower looks up the setting that a new
// connection would get, for each role that may write to a followed table.

const readOnlySetting = "default_transaction_read_only"

var errReadOnly = errors.New("the database is read-only (" + readOnlySetting + "), as an old primary " +
	"is after a switch-over: the DSN must lead to the server that takes the writes")

// A writingRole is a role that has the right to write a followed table.
type writingRole struct {
	Name      string
	ReadOnly  bool // ReadOnly means that the role's new connections are read-only by default.
	Connected bool // Connected means that the role has a connection to this database.
}

// rolesQuery returns a query for the JSON of a []writingRole, for the tables in $1. A superuser
// counts only if it owns one of the tables.
func (s *serverInfo) rolesQuery() string {
	// If the follower's own setting hides the server's, only the configuration files can show it.
	server := "current_setting('" + readOnlySetting + "')"
	switch {
	case s.Overridden && s.ReadsFiles:
		server = "(SELECT setting FROM pg_file_settings WHERE lower(name) = '" + readOnlySetting + "' AND applied)"
	case s.Overridden:
		server = "NULL"
	}
	return `WITH followed AS (
		SELECT min(c.oid) AS oid, relowner FROM json_array_elements($1::text::json) wanted (name)
		JOIN pg_class c ON c.relname = (wanted.name ->> 'Name')::name
		JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE CASE WHEN wanted.name ->> 'Schema' = '' THEN pg_table_is_visible(c.oid)
			ELSE n.nspname = (wanted.name ->> 'Schema')::name END
		GROUP BY relowner, relacl::text
	), configured AS (
		SELECT setrole, setdatabase, split_part(setting, '=', 2) AS value
		FROM pg_db_role_setting, unnest(setconfig) setting
		WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
			AND lower(split_part(setting, '=', 1)) = '` + readOnlySetting + `'
	)
	SELECT coalesce(json_agg(json_build_object(
		'Name', rolname,
		'ReadOnly', coalesce(
			(SELECT value FROM configured WHERE setrole IN (0, r.oid) ORDER BY setrole DESC, setdatabase DESC LIMIT 1),
			` + server + `, 'off')::bool,
		'Connected', r.oid IN (SELECT usesysid FROM pg_stat_activity WHERE datname = current_database())
	) ORDER BY rolname), '[]')
	FROM pg_roles r
	WHERE EXISTS (SELECT FROM followed WHERE relowner = r.oid
		OR rolcanlogin AND NOT rolsuper AND has_table_privilege(r.oid, followed.oid, 'INSERT, UPDATE, DELETE'))`
}

// checkStillPrimary fails if the application can no longer write to this server.
func (c *controlConn) checkStillPrimary(ctx context.Context) error {
	var roles []writingRole
	if err := c.queryRow(ctx, c.server.rolesQuery(), []any{c.tablesArgument()}, &roles); err != nil {
		return err
	}
	return c.roles.check(roles)
}

// A roleHistory remembers which roles may be the application's, as of the last time that this
// instance accepted a server. A role that is created later joins the history only once it has
// connected, because a read-only role can be writable for a moment while it is being set up.
type roleHistory struct {
	mu    sync.Mutex
	roles map[string]bool
}

// check updates the history. It fails if all the roles are read-only, or if a role in the history
// has become so. A role that has always been read-only is assumed to be so by design.
func (h *roleHistory) check(roles []writingRole) error {
	anyWritable := slices.ContainsFunc(roles, func(role writingRole) bool { return !role.ReadOnly })
	if len(roles) > 0 && !anyWritable {
		return errReadOnly
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	first := len(h.roles) == 0
	kept := make(map[string]bool)
	for _, role := range roles {
		known := h.roles[role.Name]
		if role.ReadOnly && known {
			return fmt.Errorf("for role %s, %w; if the role is meant to stay read-only, "+
				"revoke its rights to write, or restart the service", pgsql.Name(role.Name), errReadOnly)
		}
		if !role.ReadOnly && (first || known || role.Connected) {
			kept[role.Name] = true
		}
	}
	h.roles = kept
	return nil
}
