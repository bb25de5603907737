package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// postgres is the dialect of PostgreSQL.
type postgres struct {
	store   *store
	version int
}

// openPostgres returns the dialect, and sets the store's schema.
func openPostgres(ctx context.Context, q querier, s *store) (postgres, error) {
	const query = "SELECT coalesce(current_schema(), ''), current_setting('server_version_num')::int"
	p := postgres{store: s}
	err := q.QueryRowContext(ctx, query).Scan(&s.schema, &p.version)
	return p, err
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
