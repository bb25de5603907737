package postgres

import (
	_ "embed" // The set-up's plan is a file of its own.
	"strings"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// setupPlan is the plan for pgsql.Setup. setupSQL fills in its {placeholders}.
//
//go:embed setup.sql
var setupPlan string

// SetupSQL returns one statement for the tables' owner to run. The statement creates a publication
// called name, and adds tables to it. It changes only what is missing, and waits about a second at
// most for locks, so every instance may run it at every start. If it cannot get a lock, or would
// leave a table unwritable, it changes nothing and says why.
//
// Up to PostgreSQL 17 it sets REPLICA IDENTITY FULL on the tables and their partitions, so that
// they log whole old rows, which is enough for any rule. It skips a table for which a publication
// has a column list, or whose replica identity is an index that another publication relies on. From
// version 18 on it never sets FULL, because adding a generated column could then make the table's
// updates fail. A rule that needs the old value of a column outside the key reports that, with the
// SQL.
//
// A partitioned table with no primary key has its partitions published one by one, so that a
// partition added later stays writable. Run the statement again after adding one.
func SetupSQL(name string, tables ...string) string {
	names := make([]source.TableName, len(tables))
	for i, table := range tables {
		names[i] = source.ParseTable(table)
	}
	return setupSQL(name, names...)
}

func setupSQL(name string, tables ...source.TableName) string {
	literals := make([]string, len(tables))
	for i, table := range tables {
		literals[i] = pgsql.Literal(table.Quoted(pgsql.Name))
	}
	return pgsql.Setup(strings.NewReplacer(
		"{name}", pgsql.Literal(name),
		"{tables}", strings.Join(literals, ", "),
		"{line}", partitionLine("oid"),
		"{hasKey}", hasKey,
		"{identifiedByKey}", identifiedByKey,
		"{columnList}", columnList,
		"{fullFault}", fullFault("ours"),
		"{publishes}", publishes,
		"{publishesImplicitly}", publishesImplicitly,
	).Replace(setupPlan))
}

// PostgreSQL refuses updates and deletes on a published table whose replica identity does not suit
// each of its publications. The SQL expressions below test for that, in the set-up and
// in the follower. Each expression is about the pg_class row "c". It may also read
// "own.line", an array of that table and the tables that it is a partition of. Catalogue columns
// that version 14 lacks are read through to_jsonb.

// hasKey is true if the table has a primary key that can be its replica identity.
const hasKey = `EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate AND indisvalid)`

// identifiedByKey is true if the table's replica identity is an index that exists.
const identifiedByKey = `EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate AND indisvalid
  AND (c.relreplident = 'd' AND indisprimary OR c.relreplident = 'i' AND indisreplident))`

// publishesImplicitly is true if publication "p" includes all tables, or all in the table's schema.
const publishesImplicitly = `(p.puballtables OR EXISTS (
  SELECT FROM pg_depend a JOIN pg_depend b USING (classid, objid) JOIN pg_class k ON k.relnamespace = b.refobjid
  WHERE a.refclassid = 'pg_publication'::regclass AND a.refobjid = p.oid
    AND b.refclassid = 'pg_namespace'::regclass AND k.oid = ANY (own.line)))`

// publishes is true if publication "p" includes the table in any way.
const publishes = `(EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = ANY (own.line))
  OR ` + publishesImplicitly + `)`

// fromColumnLists is a FROM clause for the publications that have a column list for the table.
const fromColumnLists = `FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
  WHERE prrelid = ANY (own.line) AND to_jsonb(r) ->> 'prattrs' IS NOT NULL`

// columnList is the name of a publication that has a list of columns for the table, or NULL.
const columnList = `(SELECT min(pubname::text) ` + fromColumnLists + `)`

// fullFault returns an expression for the reason why REPLICA IDENTITY FULL makes the table's writes
// fail, or for NULL if it does not. ours is an expression for the name of the follower's
// publication, which is assumed to include the table and its stored generated columns.
func fullFault(ours string) string {
	return `coalesce(
  (SELECT min(format('publication %I has a list of columns for it', pubname)) ` + fromColumnLists + `
    AND (pubupdate OR pubdelete) AND (prrelid = c.oid OR pubviaroot)),
  CASE (SELECT max(attgenerated::text) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
      AND current_setting('server_version_num')::int >= 180000)
    WHEN 'v' THEN 'it has a virtual column'
    WHEN 's' THEN (SELECT min(format('publication %I leaves out its generated columns', pubname)) FROM pg_publication p
      WHERE pubname <> ` + ours + ` AND (pubupdate OR pubdelete) AND to_jsonb(p) ->> 'pubgencols' = 'n' AND ` + publishes + `)
  END)`
}

// partitionLine returns an array expression for a table and the tables that it is a partition of.
func partitionLine(oid string) string {
	return "ARRAY(SELECT relid::oid FROM pg_partition_ancestors(" + oid + ") UNION SELECT " + oid + ")"
}
