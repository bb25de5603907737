// Package pgsql is the PostgreSQL that both sources of package follow speak. It links no driver.
package pgsql

import (
	"fmt"
	"strings"

	"github.com/corral/corral/internal/feed"
)

// Spelling is PostgreSQL's.
var Spelling = feed.Spelling{Quote: Name, Retype: func(column string, to feed.Kind) string {
	name := map[feed.Kind]string{feed.Integer: "bigint", feed.Text: "text", feed.UUID: "uuid", feed.Bool: "boolean"}[to]
	return fmt.Sprintf("ALTER COLUMN %s TYPE %s USING %[1]s::%[2]s", column, name)
}}

// Name quotes an identifier.
func Name(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Literal quotes text, whatever standard_conforming_strings is.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// Body quotes the body of a function, with dollars that it does not hold.
func Body(text string) string {
	tag := "$corral$"
	for strings.Contains(text, tag) {
		tag = "$_" + tag[1:]
	}
	return tag + "\n" + text + "\n" + tag
}

// Family starts a query about the table named by $1, a schema or ”, and $2. Its "root" is that table,
// and "member" adds its partitions and children. It takes no lock, and needs no rights.
const Family = `
WITH RECURSIVE root AS (
	SELECT c.oid, n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relname = $2::text::name AND CASE WHEN $1::text = '' THEN pg_table_is_visible(c.oid) ELSE n.nspname = $1::text::name END
), member AS (
	SELECT oid FROM root UNION SELECT inhrelid FROM member JOIN pg_inherits ON inhparent = oid
)`

// Columns is an expression for root's columns, as the JSON of a []feed.Column.
const Columns = `(
	SELECT json_agg(json_build_object(
		'Name', attname, 'Type', format_type(atttypid, atttypmod), 'Generated', attgenerated <> '', 'Version', attnum::text,
		'Kind', CASE
			WHEN typoutput::text IN ('int2out', 'int4out', 'int8out', 'oidout') THEN 'integer'
			WHEN typcategory IN ('S', 'E') THEN 'text'
			ELSE CASE typoutput::text
				WHEN 'numeric_out' THEN 'decimal' WHEN 'uuid_out' THEN 'uuid' WHEN 'byteaout' THEN 'bytes'
				WHEN 'boolout' THEN 'bool' WHEN 'date_out' THEN 'date' ELSE 'other' END
			END) ORDER BY attnum)
	FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
	WHERE attrelid = root.oid AND attnum > 0 AND NOT attisdropped)`
