package outbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"strings"
	"sync"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/outbox"
)

// A queryLog keeps the text of every statement that goes through the pools that it opens.
type queryLog struct {
	driver driver.Driver
	dsn    string

	mu      sync.Mutex
	queries []string
}

// logQueries makes the fixture's followers use pools that log their statements.
func (f *fixture) logQueries() *queryLog {
	log := &queryLog{driver: f.Driver(), dsn: f.server.dsn("", f.database, "")}
	f.Source = func(string) follow.Source {
		pool := sql.OpenDB(log)
		f.T.Cleanup(func() { _ = pool.Close() })
		return outbox.Source(pool, f.opts)
	}
	return log
}

func (l *queryLog) count(text string) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, query := range l.queries {
		if strings.Contains(query, text) {
			n++
		}
	}
	return n
}

func (l *queryLog) Driver() driver.Driver { return l.driver }

func (l *queryLog) Connect(context.Context) (driver.Conn, error) {
	conn, err := l.driver.Open(l.dsn)
	if err != nil {
		return nil, err
	}
	return loggedConn{conn, conn.(driver.ConnBeginTx), l}, nil
}

// A loggedConn logs its statements. It hides the driver's QueryerContext, so that every query goes
// through Prepare.
type loggedConn struct {
	driver.Conn
	driver.ConnBeginTx
	log *queryLog
}

func (l *queryLog) add(query string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queries = append(l.queries, query)
}

func (c loggedConn) Prepare(query string) (driver.Stmt, error) {
	c.log.add(query)
	return c.Conn.Prepare(query)
}

func (c loggedConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	c.log.add(query)
	return c.Conn.(driver.ExecerContext).ExecContext(ctx, query, args)
}
