package postgres

import (
	"fmt"
	"strings"

	"github.com/corral/corral/internal/feed"
	"github.com/corral/corral/internal/pgsql"
)

// From version 18 on, a table that logs whole rows cannot be updated unless its generated columns are
// published, which virtual ones cannot be.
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
    SELECT oid::regclass AS name, relkind, relreplident, named OR NOT relispartition AS listed,
      ARRAY(SELECT attgenerated::text FROM pg_attribute WHERE attrelid = oid AND NOT attisdropped) AS generated,
      relreplident = 'i' OR relreplident = 'd' AND EXISTS (SELECT FROM pg_index WHERE indrelid = oid AND indisprimary AND indimmediate) AS keyed
    FROM member JOIN pg_class USING (oid) ORDER BY named
  LOOP
    IF 's' = ANY (part.generated) AND (SELECT to_jsonb(p) ->> 'pubgencols' = 'n' FROM pg_publication p WHERE pubname = %[1]s) THEN
      EXECUTE format('ALTER PUBLICATION %%I SET (publish_generated_columns = stored)', %[1]s);
    END IF;
    IF part.relkind = 'r' AND 'v' = ANY (part.generated) THEN
      IF NOT part.keyed THEN
        RAISE 'table %% has a virtual column, so its replica identity must be a primary key or an index', part.name;
      END IF;
    ELSIF part.relkind = 'r' AND part.relreplident <> 'f' THEN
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
// leaves alone what is right. A table with a virtual generated column goes on logging its key alone.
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
