package postgres

import (
	_ "embed" // The set-up's plan is a file of its own.
	"strings"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// setupPlan is the plan for pgsql.Setup. setupSQL fills in its {placeholders}, most of them with
// expressions from replica_identity.go.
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
