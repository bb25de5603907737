package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// A planned switch-over can leave the old primary up, with its transactions read-only by default.
// Markers still pass through it, so it would pass for a quiet database. The follower's own setting
// is no guide: its role may be read-only by design, and an open connection keeps the settings that
// it began with. So the follower asks what a new connection of each role that writes would get.

const readOnlySetting = "default_transaction_read_only"

var errReadOnly = errors.New("the database is read-only (" + readOnlySetting + "), as an old primary " +
	"is after a switch-over: the DSN must lead to the server that takes the writes")

// A writingRole is a role that has the right to write a followed table.
type writingRole struct {
	Name      string
	ReadOnly  bool // Its new connections are read-only by default.
	Connected bool // It has a connection to this database.
}

// rolesQuery returns a query for the JSON of a []writingRole, for the tables in $1. A superuser
// counts only if it owns one of them.
//
// overridden says that the follower's own setting hides the server's. That is then read from the
// configuration files, if the role may read them.
func rolesQuery(overridden, readsFiles bool) string {
	server := "current_setting('" + readOnlySetting + "')"
	switch {
	case overridden && readsFiles:
		server = "(SELECT setting FROM pg_file_settings WHERE lower(name) = '" + readOnlySetting + "' AND applied)"
	case overridden:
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

// checkPrimary is checkStillPrimary for a connection that is being made.
func (c *control) checkPrimary(ctx context.Context, conn *pgconn.PgConn) error {
	result, err := queryValue(ctx, conn, c.rolesQuery, pgsql.TablesArgument(source.Names(c.Tables)))
	if err != nil {
		return err
	}
	return c.roles.judge(result)
}

// checkStillPrimary fails if the application can no longer write to this server.
func (c *control) checkStillPrimary(ctx context.Context) error {
	var result string
	if err := c.scan(ctx, c.rolesQuery, []any{pgsql.TablesArgument(source.Names(c.Tables))}, &result); err != nil {
		return err
	}
	return c.roles.judge(result)
}

// A roleHistory has the roles that may be the application's, as of the last time that this
// instance accepted a server. A role that appears later is among them only once it has connected,
// since one for reports can write for a moment, between the statements that make it.
type roleHistory struct {
	mu    sync.Mutex
	roles map[string]bool
}

// judge takes the result of a rolesQuery. It refuses a server on which all the roles are
// read-only, or one in the history is. A role that always was read-only is so by design.
func (h *roleHistory) judge(result string) error {
	var roles []writingRole
	if err := json.Unmarshal([]byte(result), &roles); err != nil {
		return err
	}
	if len(roles) > 0 && !slices.ContainsFunc(roles, func(role writingRole) bool { return !role.ReadOnly }) {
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
