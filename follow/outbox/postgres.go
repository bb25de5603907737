package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// postgres is the dialect of PostgreSQL.
type postgres struct {
	store   *store
	version int
}

func (postgres) syntax() source.Dialect     { return pgsql.Dialect }
func (postgres) grantee(user string) string { return pgsql.Name(user) }
func (postgres) nowMillis() string          { return "(extract(epoch FROM clock_timestamp()) * 1000)::bigint" }

// guardWrite runs the statement at READ COMMITTED, because as a serializable transaction it could
// make one of the application's fail. The two statements are sent together, so they form one
// transaction.
func (postgres) guardWrite(statement string) string {
	return "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; " + statement
}

func (p postgres) deleteRows(ids []string) string {
	return fmt.Sprintf("DELETE FROM %s WHERE id IN (%s)", p.store.outbox(), strings.Join(ids, ","))
}

// postgresWritable is true if the leader's role can write. ALTER DATABASE and ALTER ROLE make only
// later connections read-only, so the expression also looks up the setting that a new connection
// would get. A setting that the client itself has given this connection takes precedence.
const postgresWritable = `current_setting('transaction_read_only') = 'off' AND CASE WHEN (
	SELECT split_part(setting, '=', 2)::boolean FROM pg_db_role_setting, unnest(setconfig) setting
	WHERE setting LIKE 'default_transaction_read_only=%'
		AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
		AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
	ORDER BY setrole DESC, setdatabase DESC LIMIT 1)
THEN (SELECT source IN ('client', 'session') FROM pg_settings WHERE name = 'default_transaction_read_only')
ELSE true END`

func (p postgres) serverQuery() string {
	id := "extract(epoch FROM pg_postmaster_start_time())::text"
	if p.version >= 150000 {
		// When one backend crashes, the server recovers without changing its start time, but it
		// does reset its statistics. Before version 15, reading statistics can take seconds.
		id = "concat(" + id + ", ' ', extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))"
	}
	return "SELECT " + id + ", " + postgresWritable
}

// lastID returns the sequence's last value. It returns 0 if the user may not read the sequence, or
// if connections cache IDs in advance.
func (p postgres) lastID(ctx context.Context, q querier) (id int64, err error) {
	const query = `SELECT coalesce((
		SELECT CASE WHEN has_sequence_privilege(seqrelid, 'SELECT') THEN pg_sequence_last_value(seqrelid) END
		FROM pg_sequence WHERE seqrelid = pg_get_serial_sequence($1, 'id')::regclass AND seqcache = 1 AND seqincrement > 0), 0)`
	err = q.QueryRowContext(ctx, query, p.store.outbox()).Scan(&id)
	return id, err
}

// openWriters lists the holders of the outbox's write lock. A writer takes that lock before it
// draws an ID, and keeps it until its commit is visible.
func (p postgres) openWriters(ctx context.Context, c *sql.Conn, _ []idRange) ([]string, error) {
	const query = `SELECT virtualtransaction FROM pg_locks WHERE relation = $1::text::regclass AND mode = 'RowExclusiveLock'
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
	return collectInTransaction(ctx, c, sql.LevelReadCommitted, oneColumn[string], query, p.store.outbox())
}

// A member is a followed table itself, or one of its partitions or inheritance children.
type member struct {
	Name      string // Name is qualified and quoted.
	Kind      string // Kind is the relkind: "r" for an ordinary table, "p" for a partitioned one.
	Inherited bool   // Inherited means that the member gets its row triggers from its parent.
}

// describeQuery describes each table with JSON for the exported fields of table, and then for
// postgresDetails. $2 is the name of the row triggers, and $3 is the outbox's quoted name.
var describeQuery = pgsql.TablesQuery(`, part AS (
	SELECT c.oid, format('%I.%I', nspname, relname) AS name, relkind, relfilenode,
		relispartition AND c.oid NOT IN (SELECT oid FROM root) AS inherited
	FROM member JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
), own_trigger AS (
	SELECT t.oid, t.xmin::text AS version, tgname, part.name, tgargs, tgenabled, tgfoid
	FROM part JOIN pg_trigger t ON tgrelid = part.oid WHERE tgname = $2::text::name AND tgenabled IN ('O', 'A')
)`, `'Schema', nspname, 'Columns', `+pgsql.Columns+`,
	'Storage', ARRAY(SELECT oid || ' ' || relfilenode FROM part ORDER BY oid),
	'Members', ARRAY(SELECT json_build_object('Name', name, 'Kind', relkind, 'Inherited', inherited) FROM part ORDER BY oid),
	'Triggers', ARRAY(
		SELECT json_build_object('Name', tgname, 'Table', name, 'Version', version, 'Body', encode(tgargs, 'hex'))
		FROM own_trigger ORDER BY oid),

	'NotAlways', ARRAY(SELECT name FROM own_trigger WHERE tgenabled <> 'A' ORDER BY oid),
	'Functions', ARRAY(
		SELECT json_build_object('Name', proname, 'Owner', proowner::regrole::text,
			'MayInsert', (
				SELECT has_table_privilege(proowner, oid, 'INSERT') AND has_schema_privilege(proowner, relnamespace, 'USAGE')
				FROM pg_class WHERE oid = to_regclass($3)),
			'OwnerMayExecute', (
				SELECT relkind <> 'p' OR has_function_privilege(relowner, pg_proc.oid, 'EXECUTE') FROM pg_class WHERE oid = root.oid),
			'ComparesLarge', strpos(prosrc, '`+comparesLargeComment+`') > 0)
		FROM pg_proc WHERE oid IN (SELECT tgfoid FROM own_trigger) ORDER BY oid),
	'Indexed', ARRAY(
		SELECT attname FROM pg_attribute WHERE attrelid = root.oid AND attnum IN (
			SELECT unnest(conkey) FROM pg_constraint WHERE conrelid = root.oid AND contype IN ('p', 'u', 'f')
			UNION ALL
			SELECT unnest(indkey[0:indnkeyatts - 1]) FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am ON pg_am.oid = i.relam
			WHERE indrelid = root.oid AND amname = 'btree'
		) AND atttypid NOT IN ('json'::regtype, 'jsonb'::regtype)),
	'Virtual', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = root.oid AND attgenerated = 'v'),
	'Rights', (SELECT c.xmin || ' ' || n.xmin FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = root.oid),
	'RowSecurity', row_security_active(root.oid) OR (
		SELECT relrowsecurity AND (relforcerowsecurity OR EXISTS (
			SELECT FROM pg_proc WHERE proname ~ ('^' || $2::text || '_[0-9a-f]{12}$') AND pronamespace = relnamespace
				AND NOT pg_has_role(proowner, relowner, 'USAGE')))
		FROM pg_class WHERE oid = root.oid)`)

// postgresDetails are the parts of describeQuery's JSON that are not fields of table.
type postgresDetails struct {
	pgsql.Table
	NotAlways []string   // NotAlways lists the members whose triggers are not enabled ALWAYS.
	Functions []struct { // Functions describes the functions that the triggers call.
		Name, Owner     string
		MayInsert       bool // MayInsert means that Owner may insert into the outbox.
		ComparesLarge   bool
		OwnerMayExecute bool // OwnerMayExecute is false if the table's owner lacks a needed EXECUTE.
	}
	Indexed, Virtual []string
	Rights           string
	RowSecurity      bool // RowSecurity means that policies bind the follower or a trigger function.
}

func (p postgres) describe(ctx context.Context, q querier, names []source.TableName) ([]*table, error) {
	var result []byte
	err := inTransaction(ctx, q, sql.LevelReadCommitted, func(tx *sql.Tx) error {
		settings := "SELECT set_config(name, 'off', true) FROM unnest('{" + strings.Join(pgsql.SettingsOff, ",") + "}'::text[]) name"
		if _, err := tx.ExecContext(ctx, settings); err != nil {
			return err
		}
		return tx.QueryRowContext(ctx, describeQuery, pgsql.TablesArgument(names), p.rowTrigger(), p.store.outbox()).Scan(&result)
	})
	if err != nil {
		return nil, err
	}
	var found []*struct {
		table
		postgresDetails
	}
	if err := json.Unmarshal(result, &found); err != nil {
		return nil, err
	}

	tables := make([]*table, len(names))
	for i, t := range found {
		if t != nil {
			t.Name = names[i].Name
			p.interpret(&t.table, t.postgresDetails)
			tables[i] = &t.table
		}
	}
	return tables, nil
}

// interpret fills in t's unexported fields, which includes checking its triggers.
func (p postgres) interpret(t *table, details postgresDetails) {
	t.definitions = details.Definitions
	t.inexact = details.Inexact
	t.indexed = details.Indexed
	t.virtual = details.Virtual
	t.grantsVersion = details.Rights
	if p.store.owns(t.TableName) && details.RowSecurity {
		t.unsupported = fmt.Sprintf("row security on table %q can hide its rows from the follower, "+
			"or keep the triggers from adding any: disable it", t.TableName)
	}

	// Only the row trigger is checked. A TRUNCATE changes the table's Storage, so its trigger
	// merely gets it noticed sooner.
	for _, m := range t.Members {
		found := slices.ContainsFunc(t.Triggers, func(g trigger) bool {
			return g.Table == m.Name && arguments(g)[0] == t.String()
		})
		if m.Kind != "r" && m.Kind != "p" {
			t.unsupported = m.Name + " is a view or a foreign table, which has no changes of its own: name the tables under it"
		} else if !found {
			t.fault = cmp.Or(t.fault, "the trigger on "+m.Name+" is missing, is disabled, or was made for another name")
		}
	}
	if len(details.NotAlways) > 0 {
		t.fault = cmp.Or(t.fault, "the trigger on "+details.NotAlways[0]+
			" misses writes under session_replication_role=replica, as it does after ENABLE TRIGGER ALL")
	}

	for _, f := range details.Functions {
		if f.Name == p.store.outboxName().Name { // Legacy triggers share a function with this name.
			t.legacy = true
		}
		t.comparesLarge = f.ComparesLarge
		if !f.OwnerMayExecute {
			p.store.warn("corral: a table's owner may not execute its trigger's function, and so cannot add a partition: "+
				"run outbox.SetupSQL again", "table", t.String())
		}
		if !f.MayInsert {
			t.fault = cmp.Or(t.fault,
				fmt.Sprintf("role %s owns the trigger's function %q, and may not insert into %s", f.Owner, f.Name, p.store.outbox()))
		}
	}

	// A column counts as recorded only if the triggers of all the members record it.
	for _, c := range t.Columns {
		leftOut := slices.ContainsFunc(t.Triggers, func(g trigger) bool {
			listed := arguments(g)[1:]
			recordsAll := t.legacy && len(listed) == 0
			return !recordsAll && !slices.Contains(listed, c.Name)
		})
		if len(t.Triggers) > 0 && !leftOut && !slices.Contains(t.virtual, c.Name) {
			t.recorded = append(t.recorded, c.Name)
		}
	}
}

// arguments returns a trigger's arguments: the table's name, and then the columns to record.
func arguments(g trigger) []string {
	text, _ := hex.DecodeString(g.Body) // The server's encoding is always valid.
	return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
}
