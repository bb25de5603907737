package outbox

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/internal/feed"
	"github.com/corral/corral/internal/pgsql"
)

type postgres struct{ b *box }

// A member is a table itself, or a partition or child of it.
type member struct {
	Name      string // quoted
	Kind      string
	Inherited bool // it gets its parent's triggers for rows
}

func (postgres) spelling() feed.Spelling        { return pgsql.Spelling }
func (postgres) nowMillis() string              { return "(extract(epoch FROM clock_timestamp()) * 1000)::bigint" }
func (postgres) deleteFrom(table string) string { return "DELETE FROM " + table }

// The trigger's arguments are the table's name, and then the columns to record, if not all. It runs with
// its owner's rights, so that those who write the table need none on the outbox.
const recordBody = `DECLARE
  before jsonb := to_jsonb(OLD);
  after jsonb := to_jsonb(NEW);
BEGIN
  IF TG_NARGS > 1 THEN
    SELECT jsonb_object_agg(key, value) INTO before FROM jsonb_each(before) WHERE key = ANY (TG_ARGV[1:]);
    SELECT jsonb_object_agg(key, value) INTO after FROM jsonb_each(after) WHERE key = ANY (TG_ARGV[1:]);
  END IF;
  INSERT INTO %s (table_name, old_row, new_row) VALUES (TG_ARGV[0], before, after);
  RETURN NULL;
END`

func (p postgres) create() []string {
	outbox := p.b.outbox()
	return append(p.b.createLeader(""),
		"CREATE TABLE IF NOT EXISTS "+outbox+" (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, table_name text NOT NULL, old_row jsonb, new_row jsonb)",
		"CREATE OR REPLACE FUNCTION "+outbox+"() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS "+
			pgsql.Body(fmt.Sprintf(recordBody, outbox)))
}

func (p postgres) rowTrigger() string      { return p.b.name + "_outbox" }
func (p postgres) truncateTrigger() string { return p.b.name + "_outbox_truncate" }

func (p postgres) createTriggers(t *table, columns []string) (statements []string) {
	args := []string{pgsql.Literal(t.String())}
	for _, column := range columns {
		args = append(args, pgsql.Literal(column))
	}
	create := func(on member, name, events string) {
		name = pgsql.Name(name)
		statements = append(statements,
			fmt.Sprintf("DROP TRIGGER IF EXISTS %s ON %s", name, on.Name),
			fmt.Sprintf("CREATE TRIGGER %s AFTER %s EXECUTE FUNCTION %s(%s)", name, strings.Replace(events, "$", on.Name, 1), p.b.outbox(), strings.Join(args, ", ")),
			fmt.Sprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", on.Name, name)) // also for a restore, and on a subscriber
	}
	for _, m := range t.Members {
		if !m.Inherited {
			create(m, p.rowTrigger(), "INSERT OR UPDATE OR DELETE ON $ FOR EACH ROW")
			create(m, p.truncateTrigger(), "TRUNCATE ON $")
		}
	}
	return statements
}

var describeQuery = pgsql.TablesQuery(`, part AS (
	SELECT c.oid, format('%I.%I', nspname, relname) AS name, relkind, relfilenode, relispartition AND c.oid NOT IN (SELECT oid FROM root) AS inherited
	FROM member JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
)`, `json_build_object('Schema', nspname, 'Columns', `+pgsql.Columns+`,
	'Storage', ARRAY(SELECT oid || ' ' || relfilenode FROM part ORDER BY oid),
	'Members', ARRAY(SELECT json_build_object('Name', name, 'Kind', relkind, 'Inherited', inherited) FROM part ORDER BY oid),
	'Triggers', ARRAY(
		SELECT json_build_object('Name', tgname, 'Table', name, 'Version', t.xmin::text, 'Body', encode(tgargs, 'hex'))
		FROM part JOIN pg_trigger t ON tgrelid = part.oid WHERE tgname = $2::text::name AND tgenabled IN ('O', 'A') ORDER BY t.oid))`)

func (p postgres) describe(ctx context.Context, name feed.TableName) (*table, error) {
	found, err := collect(ctx, p.b.db, itself[string], describeQuery, pgsql.TablesArgument([]feed.TableName{name}), p.rowTrigger())
	if len(found) == 0 {
		return nil, err
	}
	tables, err := pgsql.ParseTables(found[0])
	if err != nil || tables[0].Description == "" {
		return nil, err
	}
	t := &table{TableName: name}
	return t, json.Unmarshal([]byte(tables[0].Description), t)
}

// argument returns one as it stands in a trigger's Body.
func argument(text string) string { return fmt.Sprintf("%x00", text) }

// checkTriggers leaves TRUNCATE to the table's Storage: its trigger only makes that quicker.
func (postgres) checkTriggers(t *table) string {
	for _, m := range t.Members {
		found := slices.ContainsFunc(t.Triggers, func(g trigger) bool { return g.Table == m.Name && strings.HasPrefix(g.Body, argument(t.String())) })
		if m.Kind != "r" && m.Kind != "p" {
			return m.Name + " is a view or a foreign table, which has no changes of its own: name the tables under it"
		} else if !found {
			return "the trigger on " + m.Name + " is missing, is disabled, or was made for another name"
		}
	}
	return ""
}

func (postgres) records(t *table, column string) bool {
	return !slices.ContainsFunc(t.Triggers, func(g trigger) bool {
		return g.Body != argument(t.String()) && !strings.Contains(g.Body, "00"+argument(column))
	})
}

func (postgres) grantee(user string) string { return pgsql.Name(user) }
