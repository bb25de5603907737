package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

var nextAutoIncrement = regexp.MustCompile(`\bAUTO_INCREMENT=(\d+)`)

type mysql struct {
	b           *box
	maria       bool
	ignoresCase bool // The server takes the names of tables in any case.

	// The user lacks the right to read these, and asking again would only fill the server's log.
	accountsHidden, storageHidden bool
}

func openMySQL(ctx context.Context, q querier, b *box, maria bool) (*mysql, error) {
	const query = "SELECT coalesce(database(), ''), @@lower_case_table_names <> 0"
	m := &mysql{b: b, maria: maria}
	err := q.QueryRowContext(ctx, query).Scan(&b.schema, &m.ignoresCase)
	return m, err
}

func backticks(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// mysqlText quotes text, whatever sql_mode and the connection's character set are.
func mysqlText(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' && r != '\n' || r > '~' || r == '\\' }) {
		return fmt.Sprintf("CONVERT(X'%x' USING utf8mb4)", text)
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

func (*mysql) spelling() source.Dialect {
	return source.Dialect{Quote: backticks, Retype: func(column string, to source.Kind) string {
		name := map[source.Kind]string{source.Integer: "bigint", source.Text: "varchar(255)", source.UUID: "binary(16)", source.Bool: "boolean"}[to]
		return "MODIFY " + column + " " + name
	}}
}

// grantee also takes one of MariaDB's roles, which has no host.
func (*mysql) grantee(account string) string {
	at := strings.LastIndexByte(account, '@')
	if at < 0 || at == len(account)-1 {
		return backticks(strings.TrimSuffix(account, "@"))
	}
	return backticks(account[:at]) + "@" + backticks(account[at+1:])
}

func (*mysql) nowMillis() string {
	return "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000"
}

const mysqlWritable = "CAST(@@read_only AS CHAR) IN ('0', 'OFF')"

// safely checks read_only itself, because that does not stop an administrator's account. It also
// lifts sql_safe_updates, which takes a join for a statement without a key.
func (m *mysql) safely(statement string) string {
	statement += " AND " + mysqlWritable
	if m.maria {
		return "SET STATEMENT sql_safe_updates = 0 FOR " + statement
	}
	return strings.Replace(statement, " ", " /*+ SET_VAR(sql_safe_updates = 0) */ ", 1)
}

// local leaves out the default schema, so that a dump can be restored under another name.
func (m *mysql) local(name source.TableName) string {
	if name.Schema == m.b.schema {
		name.Schema = ""
	}
	return name.Quoted(backticks)
}

// deleteRows looks up each id by itself. For a list after IN, the server may scan a range, and then
// it waits for any open transaction that has a row in that range or just after it.
func (m *mysql) deleteRows(ids []string) string {
	return fmt.Sprintf("DELETE %[1]s FROM (SELECT %[2]s) AS delivered STRAIGHT_JOIN %[1]s FORCE INDEX (PRIMARY) WHERE %[1]s.id = delivered.id",
		m.b.outbox(), ids[0]+" AS id"+strings.Join(append([]string{""}, ids[1:]...), " UNION ALL SELECT "))
}

// serverQuery finds the second at which the server started. Both of its terms count from the start
// of the statement, so their difference never varies.
func (m *mysql) serverQuery() string {
	status := "performance_schema.global_status"
	if m.maria {
		status = "information_schema.global_status"
	}
	return fmt.Sprintf("SELECT CONCAT_WS(' ', @@server_id, @@hostname, @@port, "+
		"(SELECT UNIX_TIMESTAMP() - variable_value FROM %s WHERE variable_name = 'Uptime')), %s", status, mysqlWritable)
}

// limited has the server give up on a SELECT. It would go on with one whose client has left.
func (m *mysql) limited(query string) string {
	if m.maria {
		return fmt.Sprintf("SET STATEMENT max_statement_time = %g FOR %s", m.b.queryLimit.Seconds(), query)
	}
	return strings.Replace(query, "SELECT", fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */", m.b.queryLimit.Milliseconds()), 1)
}

// lastID reads the table's definition, since information_schema may give a cached number.
func (m *mysql) lastID(ctx context.Context, q querier) (int64, error) {
	// A cluster with several primaries, each of which has ids of its own, raises this step.
	var step int
	if err := q.QueryRowContext(ctx, "SELECT @@auto_increment_increment").Scan(&step); err != nil || step > 1 {
		return 0, err
	}
	var name, definition string
	if err := q.QueryRowContext(ctx, "SHOW CREATE TABLE "+m.b.outbox()).Scan(&name, &definition); err != nil {
		return 0, err
	}
	if strings.Contains(strings.ToLower(definition), "uuid_short") { // It rises for as long as the server runs.
		return math.MaxInt64, nil
	}
	match := nextAutoIncrement.FindStringSubmatch(definition)
	if match == nil {
		return 0, nil
	}
	next, err := strconv.ParseInt(match[1], 10, 64)
	return next - 1, err
}

// openWriters looks for uncommitted rows, which takes no right. It cannot tell their writers apart.
func (m *mysql) openWriters(ctx context.Context, c *sql.Conn, ranges []idRange) (writers []string, err error) {
	if len(ranges) == 0 {
		return nil, nil
	}
	err = inTransaction(ctx, c, sql.LevelReadUncommitted, func(tx *sql.Tx) error {
		ids, err := collect(ctx, tx, itself[int64], selectRanges("id", m.b.outbox(), ranges, 1, 0))
		if len(ids) > 0 {
			writers = []string{"some transaction"}
		}
		return err
	})
	return writers, err
}
