package postgres

import (
	"fmt"
	"strings"

	"github.com/corral/corral/internal/feed"
	"github.com/corral/corral/internal/pgsql"
)

const setupBody = `DECLARE
  part record;
BEGIN
  IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = %[1]s) THEN
    CREATE PUBLICATION %[2]s;
  END IF;
  FOR part IN
    WITH RECURSIVE member AS (
      SELECT unnest(ARRAY[%[3]s]::regclass[])::oid AS oid, true AS named
      UNION SELECT inhrelid, false FROM member JOIN pg_inherits ON inhparent = oid)
    SELECT oid::regclass AS name, relkind, relreplident, named OR NOT relispartition AS listed
    FROM member JOIN pg_class USING (oid) ORDER BY named
  LOOP
    IF part.relkind = 'r' AND part.relreplident <> 'f' THEN
      EXECUTE format('ALTER TABLE %%s REPLICA IDENTITY FULL', part.name);
    END IF;
    IF part.listed AND NOT EXISTS (
      SELECT FROM pg_publication p LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid
      WHERE pubname = %[1]s AND (puballtables OR prrelid = part.name)
    ) THEN
      EXECUTE format('ALTER PUBLICATION %%I ADD TABLE ONLY %%s', %[1]s, part.name);
    END IF;
  END LOOP;
END`

// SetupSQL returns one statement for the tables' owner to run. It makes a publication called name, adds
// tables to it, and has them and their partitions log whole old rows, which is enough for any rule. That
// locks each for a moment. It can be run again, with more tables or after adding a partition, and then
// leaves alone what is right.
func SetupSQL(name string, tables ...string) string {
	names := make([]feed.TableName, len(tables))
	for i, table := range tables {
		names[i] = feed.ParseTable(table)
	}
	return setupSQL(name, names...)
}

func setupSQL(name string, tables ...feed.TableName) string {
	literals := make([]string, len(tables))
	for i, table := range tables {
		literals[i] = pgsql.Literal(table.Quoted(pgsql.Name))
	}
	return "DO " + pgsql.Body(fmt.Sprintf(setupBody, pgsql.Literal(name), pgsql.Name(name), strings.Join(literals, ", "))) + ";"
}
