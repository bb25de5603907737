package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/corral/corral/follow/internal/pgsql"
)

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
	) ORDER BY rolname), '[]')::text
	FROM pg_roles r
	WHERE EXISTS (SELECT FROM followed WHERE relowner = r.oid
		OR rolcanlogin AND NOT rolsuper AND has_table_privilege(r.oid, followed.oid, 'INSERT, UPDATE, DELETE'))`
}

// checkStillPrimary fails if the application can no longer write to this server.
func (c *controlConn) checkStillPrimary(ctx context.Context) error {
	var result string
	if err := c.queryRow(ctx, c.server.rolesQuery(), []any{c.tablesArgument()}, &result); err != nil {
		return err
	}
	return c.roles.check(result)
}

// A roleHistory remembers which roles may be the application's, as of the last time that this
// instance accepted a server. A role that is created later joins the history only once it has
// connected, because a read-only role can be writable for a moment while it is being set up.
type roleHistory struct {
	mu    sync.Mutex
	roles map[string]bool
}

// check takes the result of a rolesQuery, and updates the history. It fails if all the roles are
// read-only, or if a role in the history has become so. A role that has always been read-only is
// assumed to be so by design.
func (h *roleHistory) check(result string) error {
	var roles []writingRole
	if err := json.Unmarshal([]byte(result), &roles); err != nil {
		return err
	}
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
