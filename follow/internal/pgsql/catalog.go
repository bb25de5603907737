package pgsql

import (
	"encoding/json"

	"github.com/corral/corral/follow/internal/source"
)

// A Table is what the catalogue says of one table.
type Table struct {
	// Description is the source's own JSON about the table. It is empty if there is no such table.
	Description string
	// Definitions changes with the DDL that alters what a query finds without changing a row, such
	// as renaming an enum's label or altering a policy. It is empty for most tables.
	Definitions string
	// Inexact is for the field of that name in a feed.Row.
	Inexact []string
}

// TablesQuery returns one query about any number of tables. Its $1 is a TablesArgument, and its
// one value is for ParseTables. It takes no lock, and needs no rights.
//
// description is an expression for the JSON about one table. It can read "root", which is that
// table, and "member", which adds its partitions and children. moreCTEs is empty, or else a comma
// and more common table expressions for it to read.
func TablesQuery(moreCTEs, description string) string {
	return `SELECT coalesce(json_agg((` + family + moreCTEs + `
	SELECT json_build_object(
		'Description', (` + description + `)::text, 'Definitions', ` + definitions + `, 'Inexact', ` + inexact + `)
	FROM root) ORDER BY wanted.place), '[]')::text
FROM json_array_elements($1::text::json) WITH ORDINALITY AS wanted (name, place)`
}

// TablesArgument returns the first argument of a TablesQuery.
func TablesArgument(names []source.TableName) string {
	text, _ := json.Marshal(append([]source.TableName{}, names...)) // Strings cannot fail to marshal.
	return string(text)
}

// ParseTables reads the result of a TablesQuery, which has a Table for each name, in order.
func ParseTables(result string) (tables []Table, err error) {
	err = json.Unmarshal([]byte(result), &tables)
	return tables, err
}

const family = `
WITH RECURSIVE root AS (
	SELECT c.oid, n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relname = (wanted.name ->> 'Name')::name AND CASE
		WHEN wanted.name ->> 'Schema' = '' THEN pg_table_is_visible(c.oid)
		ELSE n.nspname = (wanted.name ->> 'Schema')::name END
), member AS (
	SELECT oid FROM root UNION SELECT inhrelid FROM member JOIN pg_inherits ON inhparent = oid
)`

// definitions covers enums, composite types, the expressions of virtual columns, partitions that
// are half detached, and row security. It finds types through domains, arrays and ranges too. Those
// that are built in have object ids below 16384, and never change.
const definitions = `(
	WITH RECURSIVE used (oid) AS (
		SELECT atttypid FROM pg_attribute WHERE attrelid = root.oid AND atttypid >= 16384
		UNION
		SELECT part.oid FROM used JOIN pg_type t USING (oid), LATERAL (
			SELECT t.typbasetype
			UNION ALL SELECT t.typelem
			UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid
			UNION ALL SELECT refobjid FROM pg_depend
				WHERE classid = 'pg_type'::regclass AND objid = t.oid AND refclassid = classid
		) part (oid) WHERE part.oid >= 16384
	)
	SELECT sum(hashtextextended(definition, 0))::text FROM (
		SELECT e.oid || ' ' || enumlabel FROM used JOIN pg_enum e ON enumtypid = used.oid
		UNION ALL
		SELECT concat_ws(' ', attrelid, attnum, attname, atttypid)
		FROM used JOIN pg_type t USING (oid) JOIN pg_attribute ON attrelid = t.typrelid AND attnum > 0
		UNION ALL
		SELECT d.oid::text FROM member JOIN pg_attrdef d ON adrelid = member.oid
			JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE attgenerated = 'v'
		UNION ALL
		SELECT oid::text FROM member WHERE (
			SELECT bool_or(to_jsonb(i) ->> 'inhdetachpending' = 'true') FROM pg_inherits i WHERE inhrelid = member.oid)
		UNION ALL
		SELECT concat_ws(' ', relforcerowsecurity, p.oid, p.xmin) FROM pg_class c
			LEFT JOIN pg_policy p ON polrelid = c.oid WHERE c.oid = root.oid AND relrowsecurity
	) parts (definition))`

// inexact goes by a type's output function, which a domain shares with the type under it.
const inexact = `ARRAY(
	SELECT attname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
	WHERE attrelid = root.oid AND attnum > 0 AND NOT attisdropped AND (
		typoutput::text NOT IN ('textout', 'varcharout', 'nameout', 'enum_out')
		OR attcollation IN (SELECT oid FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic)))`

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
