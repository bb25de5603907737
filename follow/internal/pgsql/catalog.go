package pgsql

import (
	"encoding/json"

	"github.com/corral/corral/follow/internal/source"
)

// A Table has the fields that TablesQuery adds to the description of every table.
type Table struct {
	// Definitions is a digest that changes when DDL alters query results without writing a row,
	// such as renaming an enum label or altering a policy. It is empty for most tables.
	Definitions string
	Inexact     []string // Inexact is the value for source.Row.Inexact.
}

// TablesQuery returns a query that takes a TablesArgument as $1, and needs no lock or privilege.
// Its one value is a JSON array with an object for each table, or null for a missing one.
//
// fields has the caller's arguments to json_build_object. They can select from "root", which is the
// table itself, from "member", which also has the table's partitions and children, and from
// moreCTEs, which is a comma followed by more common table expressions.
func TablesQuery(moreCTEs, fields string) string {
	return `SELECT coalesce(json_agg((` + memberCTEs + moreCTEs + `
	SELECT json_build_object(` + fields + `, 'Definitions', ` + definitions + `, 'Inexact', ` + inexact + `)
	FROM root) ORDER BY wanted.place), '[]')
FROM json_array_elements($1::text::json) WITH ORDINALITY AS wanted (name, place)`
}

// SettingsOff names the settings to turn off for a TablesQuery. Otherwise compiling the query takes
// longer than running it, stale statistics can make it scan a whole catalogue for each table, and
// quoted names would change table signatures.
var SettingsOff = []string{"jit", "enable_seqscan", "enable_hashjoin", "enable_mergejoin", "quote_all_identifiers"}

// TablesArgument returns the first argument of a TablesQuery.
func TablesArgument(names []source.TableName) string {
	text, _ := json.Marshal(append([]source.TableName{}, names...)) // Strings cannot fail to marshal.
	return string(text)
}

// memberCTEs defines "root" and "member" for the table that "wanted" names.
const memberCTEs = `
WITH RECURSIVE root AS (
	SELECT c.oid, n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relname = (wanted.name ->> 'Name')::name AND CASE
		WHEN wanted.name ->> 'Schema' = '' THEN pg_table_is_visible(c.oid)
		ELSE n.nspname = (wanted.name ->> 'Schema')::name END
), member AS (
	SELECT oid FROM root UNION SELECT inhrelid FROM member JOIN pg_inherits ON inhparent = oid
)`

// definitions is the expression for Table.Definitions. It covers enums, composite types, the
// expressions of virtual columns, half-detached partitions and row security. It also finds the
// types inside domains, arrays and ranges. It skips built-in types (OIDs below 16384), which never
// change.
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

// inexact is the expression for Table.Inexact. It classifies a type by its output function, because
// a domain shares that function with its base type.
const inexact = `ARRAY(
	SELECT attname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
	WHERE attrelid = root.oid AND attnum > 0 AND NOT attisdropped AND (
		typoutput::text NOT IN ('textout', 'varcharout', 'nameout', 'enum_out')
		OR attcollation IN (SELECT oid FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic)))`

// Columns is an expression for the columns of "root", as the JSON of a []source.Column. Its output
// is part of both sources' table signatures, so it must never change.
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
