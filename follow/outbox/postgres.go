package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

type postgres struct {
	b       *box
	version int
}

func openPostgres(ctx context.Context, q querier, b *box) (postgres, error) {
	const query = "SELECT coalesce(current_schema(), ''), current_setting('server_version_num')::int"
	p := postgres{b: b}
	err := q.QueryRowContext(ctx, query).Scan(&b.schema, &p.version)
	return p, err
}

func (postgres) spelling() source.Dialect   { return pgsql.Dialect }
func (postgres) grantee(user string) string { return pgsql.Name(user) }
func (postgres) nowMillis() string          { return "(extract(epoch FROM clock_timestamp()) * 1000)::bigint" }

// safely keeps the statement out of the application's serializable transactions, which it could
// otherwise make fail. The two statements are sent together, and so form one transaction.
func (postgres) safely(statement string) string {
	return "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; " + statement
}

func (p postgres) deleteRows(ids []string) string {
	return fmt.Sprintf("DELETE FROM %s WHERE id IN (%s)", p.b.outbox(), strings.Join(ids, ","))
}

// ALTER DATABASE and ALTER ROLE make only later connections read-only, so the setting that this
// connection would get now is looked up. A setting that it was given on purpose stands.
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
		// When one backend crashes, the server recovers without a new postmaster, but it does
		// reset its statistics. Before version 15, reading those can take seconds.
		id = "concat(" + id + ", ' ', extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))"
	}
	return "SELECT " + id + ", " + postgresWritable
}

// lastID can tell only if it may read the sequence, and if no connection draws ids in advance.
func (p postgres) lastID(ctx context.Context, q querier) (id int64, err error) {
	const query = `SELECT coalesce((
		SELECT CASE WHEN has_sequence_privilege(seqrelid, 'SELECT') THEN pg_sequence_last_value(seqrelid) END
		FROM pg_sequence WHERE seqrelid = pg_get_serial_sequence($1, 'id')::regclass AND seqcache = 1 AND seqincrement > 0), 0)`
	err = q.QueryRowContext(ctx, query, p.b.outbox()).Scan(&id)
	return id, err
}

// openWriters goes by the lock that a writer takes before it draws an id, and keeps until others
// can see its commit.
func (p postgres) openWriters(ctx context.Context, c *sql.Conn, _ []idRange) (writers []string, err error) {
	const query = `SELECT virtualtransaction FROM pg_locks WHERE relation = $1::text::regclass AND mode = 'RowExclusiveLock'
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
	err = inTransaction(ctx, c, sql.LevelReadCommitted, func(tx *sql.Tx) error {
		writers, err = collect(ctx, tx, itself[string], query, p.b.outbox())
		return err
	})
	return writers, err
}
