package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/corral/corral/follow/internal/mysqlsql"
	"github.com/corral/corral/follow/internal/source"
)

var nextAutoIncrement = regexp.MustCompile(`\bAUTO_INCREMENT=(\d+)`)

// mysql is the dialect of MySQL and MariaDB.
type mysql struct {
	store       *store
	maria       bool
	ignoresCase bool // ignoresCase means that the server ignores the case of table names.

	// These are set once the server has denied access to mysql.user or to InnoDB's views. Querying
	// again would only fill the server's log.
	accountsHidden, storageHidden bool
}

// mysqlLiteral quotes text so that it is valid under any sql_mode and connection character set.
func mysqlLiteral(text string) string {
	needsHex := func(r rune) bool {
		control := r < ' ' && r != '\n'
		return control || r > '~' || r == '\\'
	}
	if strings.ContainsFunc(text, needsHex) {
		return fmt.Sprintf("CONVERT(X'%x' USING utf8mb4)", text)
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

func (*mysql) syntax() source.Dialect        { return mysqlsql.Dialect }
func (*mysql) grantee(account string) string { return mysqlsql.Grantee(account) }

func (*mysql) nowMillis() string {
	return "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000"
}

const mysqlWritable = "CAST(@@read_only AS CHAR) IN ('0', 'OFF')"

// guardWrite tests read_only in the statement itself, because that setting does not stop an
// administrator. It also turns off sql_safe_updates, which mistakes a join for a statement without
// a key.
func (m *mysql) guardWrite(statement string) string {
	statement += " AND " + mysqlWritable
	if m.maria {
		return "SET STATEMENT sql_safe_updates = 0 FOR " + statement
	}
	return strings.Replace(statement, " ", " /*+ SET_VAR(sql_safe_updates = 0) */ ", 1)
}

// relativeName quotes a name and omits the default schema, so that a dump can be restored into a
// database with another name.
func (m *mysql) relativeName(name source.TableName) string {
	if name.Schema == m.store.schema {
		name.Schema = ""
	}
	return name.Quoted(mysqlsql.Name)
}

// deleteRows joins on a list of IDs, so that each is looked up by itself. With IN, the server may
// scan a range, and would then wait for any open transaction that has a row in or just after that
// range.
func (m *mysql) deleteRows(ids []string) string {
	list := slices.Concat([]string{ids[0] + " AS id"}, ids[1:])
	return fmt.Sprintf("DELETE %[1]s FROM (SELECT %[2]s) AS delivered STRAIGHT_JOIN %[1]s FORCE INDEX (PRIMARY) "+
		"WHERE %[1]s.id = delivered.id", m.store.outbox(), strings.Join(list, " UNION ALL SELECT "))
}

func (m *mysql) serverQuery() string {
	return "SELECT " + mysqlsql.ServerIdentity(m.maria) + ", " + mysqlWritable
}

// withTimeout adds a server-side timeout to a SELECT. Without one, the server would go on with a
// query whose client has left.
func (m *mysql) withTimeout(query string) string {
	if m.maria {
		return fmt.Sprintf("SET STATEMENT max_statement_time = %g FOR %s", m.store.queryTimeout.Seconds(), query)
	}
	return strings.Replace(query, "SELECT", fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */", m.store.queryTimeout.Milliseconds()), 1)
}

// lastID reads the table's definition, because information_schema may cache AUTO_INCREMENT.
func (m *mysql) lastID(ctx context.Context, q querier) (int64, error) {
	// A step above 1 suggests a cluster with several primaries, whose IDs do not rise together.
	var step int
	if err := q.QueryRowContext(ctx, "SELECT @@auto_increment_increment").Scan(&step); err != nil || step > 1 {
		return 0, err
	}

	var name, definition string
	if err := q.QueryRowContext(ctx, "SHOW CREATE TABLE "+m.store.outbox()).Scan(&name, &definition); err != nil {
		return 0, err
	}
	if strings.Contains(strings.ToLower(definition), "uuid_short") { // UUID_SHORT rises for as long as the server runs.
		return math.MaxInt64, nil
	}
	match := nextAutoIncrement.FindStringSubmatch(definition)
	if match == nil {
		return 0, nil
	}
	next, err := strconv.ParseInt(match[1], 10, 64)
	return next - 1, err
}

// openWriters looks for uncommitted rows, which needs no extra privilege. It cannot tell their
// writers apart, so it reports them all under one name.
func (m *mysql) openWriters(ctx context.Context, c *sql.Conn, ranges []idRange) ([]string, error) {
	if len(ranges) == 0 {
		return nil, nil
	}
	query := selectRanges("id", m.store.outbox(), ranges, 1, 0)
	ids, err := collectInTransaction(ctx, c, sql.LevelReadUncommitted, oneColumn[int64], query)
	if len(ids) == 0 {
		return nil, err
	}
	return []string{"some transaction"}, err
}
