package db

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral/bench/internal/row"
)

const (
	connectTimeout = 5 * time.Second
	dropTimeout    = 30 * time.Second
)

// In each statement, %[1]s is the run's table.
const (
	createSQL = `CREATE UNLOGGED TABLE %[1]s (id bigint PRIMARY KEY, name text, email text,
			created timestamptz, active boolean, roles text[], bio text);
		CREATE UNLOGGED TABLE %[1]s_log (at timestamptz, ids int, n bigserial)`
	dropSQL = `DROP TABLE IF EXISTS %[1]s, %[1]s_log`

	// The statement logs itself, so the server does the counting. It logs before it sleeps. A
	// cancellation rolls back the log row, but not the sequence that numbers it.
	querySQL = `WITH logged AS (INSERT INTO %[1]s_log VALUES (statement_timestamp(), cardinality($1::bigint[])) RETURNING n)
		SELECT t.* FROM %[1]s t WHERE id = ANY($1) AND (SELECT pg_sleep($2) FROM logged) IS NOT NULL`
	begunSQL = `SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM %[1]s_log_n_seq`
	drainSQL = `WITH drained AS (DELETE FROM %[1]s_log RETURNING *) SELECT at - $1, ids FROM drained ORDER BY at`
)

// errBadDSN replaces the parser's own error, which can quote the password.
var errBadDSN = errors.New("-postgres is not a DSN of the form postgres://user:password@host:port/database")

type postgres struct {
	addr    Address
	pool    *pgxpool.Pool
	version string
	drained time.Time // This is the time of the last Drain, by the server's clock.
}

// newPool returns a pool with all its connections made, so that no query waits for a dial.
// Its default schema is the DSN's, unless one is given.
func newPool(ctx context.Context, dsn, schema string, size int) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(dsn)
	if err != nil || strayPassword(dsn) {
		return nil, errBadDSN
	}
	cfg.MaxConns = int32(size)
	cfg.ConnConfig.ConnectTimeout = connectTimeout
	if schema != "" {
		cfg.ConnConfig.RuntimeParams["search_path"] = schema
	}
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if err := dial(ctx, pool, size); err != nil {
		pool.Close()
		return nil, fmt.Errorf("cannot use PostgreSQL: %w", err)
	}
	return pool, nil
}

// strayPassword reports whether an unescaped '/' has cut a URL's password short. The parts of the
// password would then be parsed as a port and a database, and printed in errors.
func strayPassword(dsn string) bool {
	u, err := url.Parse(dsn)
	return err == nil && u.Host != "" && strings.Contains(u.EscapedPath()+u.Fragment, "@")
}

func dial(ctx context.Context, pool *pgxpool.Pool, n int) error {
	for range n {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
	}
	return nil
}

func newName() string { return "corral_bench_" + strings.ToLower(rand.Text()[:8]) }

func openPostgres(ctx context.Context, cfg Config) (Database, error) {
	pool, err := newPool(ctx, cfg.DSN, "", 1)
	if err != nil {
		return nil, err
	}
	p := &postgres{addr: Address{Config: cfg, Table: newName()}, pool: pool}
	if err := p.create(ctx); err != nil {
		_ = p.Close()
		return nil, fmt.Errorf("creating table %s: %w", p.addr.Table, err)
	}
	return p, nil
}

func (p *postgres) create(ctx context.Context) error {
	if _, err := p.pool.Exec(ctx, fmt.Sprintf(createSQL, p.addr.Table)); err != nil {
		return err
	}
	columns := []string{"id", "name", "email", "created", "active", "roles", "bio"}
	rows := pgx.CopyFromSlice(p.addr.Rows, func(i int) ([]any, error) {
		r := row.New(int64(i), p.addr.RowSize)
		return []any{r.ID, r.Name, r.Email, r.Created, r.Active, r.Roles, r.Bio}, nil
	})
	if _, err := p.pool.CopyFrom(ctx, pgx.Identifier{p.addr.Table}, columns, rows); err != nil {
		return err
	}
	return p.pool.QueryRow(ctx, `SELECT split_part(current_setting('server_version'), ' ', 1), now()`).Scan(&p.version, &p.drained)
}

func (p *postgres) Address() Address { return p.addr }

func (p *postgres) Drain(ctx context.Context) ([]Query, error) {
	rows, _ := p.pool.Query(ctx, fmt.Sprintf(drainSQL, p.addr.Table), p.drained) // CollectRows returns Query's error.
	log, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Query])
	if err != nil {
		return nil, fmt.Errorf("reading PostgreSQL's log of queries: %w", err)
	}
	return log, p.pool.QueryRow(ctx, `SELECT now()`).Scan(&p.drained)
}

func (p *postgres) Begun(ctx context.Context) (n int, err error) {
	if err := p.pool.QueryRow(ctx, fmt.Sprintf(begunSQL, p.addr.Table)).Scan(&n); err != nil {
		return 0, fmt.Errorf("reading PostgreSQL's count of queries: %w", err)
	}
	return n, nil
}

func (p *postgres) Description() string {
	return fmt.Sprintf("PostgreSQL %s, %d connections, %v a query", p.version, p.addr.share()*p.addr.Instances, p.addr.Latency)
}

func (p *postgres) Close() error {
	defer p.pool.Close()
	ctx, cancel := context.WithTimeout(context.Background(), dropTimeout)
	defer cancel()
	if _, err := p.pool.Exec(ctx, fmt.Sprintf(dropSQL, p.addr.Table)); err != nil {
		return fmt.Errorf("dropping table %s: %w", p.addr.Table, err)
	}
	return nil
}

// share returns one instance's part of the pool.
func (c Config) share() int { return max(1, c.Pool/c.Instances) }

type postgresConn struct {
	pool    *pgxpool.Pool
	query   string
	latency time.Duration
}

func connectPostgres(ctx context.Context, addr Address) (Conn, error) {
	pool, err := newPool(ctx, addr.DSN, "", addr.share())
	return postgresConn{pool, fmt.Sprintf(querySQL, addr.Table), addr.Latency}, err
}

func (c postgresConn) Rows(ctx context.Context, ids []int64) (map[int64]row.Row, error) {
	result, _ := c.pool.Query(ctx, c.query, ids, c.latency.Seconds()) // CollectRows returns Query's error.
	found, err := pgx.CollectRows(result, pgx.RowToStructByPos[row.Row])
	rows := make(map[int64]row.Row, len(found))
	for _, r := range found {
		rows[r.ID] = r
	}
	return rows, err
}
