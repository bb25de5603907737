package outbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/pgsql"
)

const (
	// largeValue is roughly the size in bytes at which PostgreSQL stores a value outside its row.
	largeValue = 2000
	// comparesLargeComment is in the text of a function that was made with Table.CompareLarge.
	comparesLargeComment = "-- This function compares large values too."
)

// functionOptions make the function SECURITY DEFINER, so that writers need no privilege on the
// outbox. They also make a value's text the same for every writer, and the same as in
// follow/postgres.
const functionOptions = `RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'postgres' SET extra_float_digits = 1
SET bytea_output = 'hex' SET lc_monetary = 'C'`

// functionBody is the template of a trigger function. The database stores it with its digest, so
// any edit, even to a comment, makes the next set-up replace every function.
//
// The function names each column, because converting the whole row would read every large value,
// and fails on some JSON. The exception blocks that run for every row write nothing, so they use up
// no transaction IDs.
const functionBody = `DECLARE
  outbox regclass;
  old_pairs text[] := '{}';
  new_pairs text[] := '{}';
  retyped text[] := '{}';
  column_name text;
  old_text text;
  new_text text;
  new_id bigint;
BEGIN
  -- If the outbox cannot be written, the follower reports that, and the application's write goes on.
  IF has_schema_privilege(to_regnamespace({schema name}), 'USAGE') THEN
    outbox := to_regclass({outbox name});
  END IF;
  IF (has_table_privilege(outbox, 'INSERT') AND NOT row_security_active(outbox)) IS NOT TRUE THEN
    RETURN NULL;
  END IF;
  -- A subscription, whose workers have no query, may bring the publisher's outbox rows already.
  IF current_query() IS NULL THEN
    IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = outbox) THEN
      RETURN NULL;
    END IF;
  END IF;

  -- A column that was dropped or renamed is left out. One whose type has changed fails in the
  -- sessions that ran this function before, and is then read by a new statement.{columns}
  FOREACH column_name IN ARRAY retyped LOOP
    EXECUTE format('SELECT {any texts}', column_name) INTO old_text, new_text USING OLD, NEW;
    old_pairs := old_pairs || ARRAY[column_name, old_text];
    new_pairs := new_pairs || ARRAY[column_name, new_text];
  END LOOP;
  IF TG_OP = 'UPDATE' THEN
    BEGIN
      -- The follower learns which columns have changed, but not their values.
      new_pairs := new_pairs || ARRAY[{changes field}, {changes}];
    EXCEPTION WHEN OTHERS THEN
      NULL;
    END;
  END IF;

  -- An id is taken if rows were copied to this database without their sequence.
  LOOP
    INSERT INTO {outbox} (table_name, old_row, new_row) VALUES (TG_ARGV[0],
      CASE WHEN TG_OP IN ('UPDATE', 'DELETE') THEN jsonb_object(old_pairs) END,
      CASE WHEN TG_OP IN ('UPDATE', 'INSERT') THEN jsonb_object(new_pairs) END)
      ON CONFLICT DO NOTHING RETURNING id INTO new_id;
    EXIT WHEN FOUND;
  END LOOP;

  -- While nobody follows, the outbox must not fill the disk. So now and then, rows that are a
  -- million ids old give way to one row for each of their tables, which clears its caches.
  -- A serializable transaction is spared this, since reading the outbox could make it fail.
  IF new_id % 1000 = 0 AND current_setting('transaction_isolation') <> 'serializable' THEN
    BEGIN
      WITH old_rows AS (
        DELETE FROM {outbox} WHERE id = ANY (ARRAY(
          SELECT id FROM {outbox} WHERE id BETWEEN new_id - 1020000 AND new_id - 1000000 FOR UPDATE SKIP LOCKED))
        RETURNING table_name)
      INSERT INTO {outbox} (table_name) SELECT DISTINCT table_name FROM old_rows;
    EXCEPTION WHEN OTHERS THEN
      NULL;
    END;
  END IF;
  RETURN NULL;
END`

// columnBlock is the part of a functionBody that records one column. Its arguments are the column's
// name, and expressions for the old and the new text.
const columnBlock = `
  BEGIN
    old_pairs := old_pairs || ARRAY[%[1]s, %[2]s];
    new_pairs := new_pairs || ARRAY[%[1]s, %[3]s];
  EXCEPTION WHEN undefined_column THEN NULL; WHEN datatype_mismatch THEN retyped := array_append(retyped, %[1]s);
  END;`

// function returns the quoted name of the function that t's triggers call.
func (p postgres) function(t *table) string {
	return pgsql.Name(p.store.schema) + "." + pgsql.Name(p.store.outboxName().Name+"_"+digest(t.Schema, t.Name))
}

func (p postgres) functionBody(plan tablePlan) string {
	var columns strings.Builder
	for _, column := range plan.columns {
		name := pgsql.Name(column)
		fmt.Fprintf(&columns, columnBlock, pgsql.Literal(column), textOf("OLD."+name, "'%s'"), textOf("NEW."+name, "'%s'"))
	}
	anyTexts := textOf("($1).%1$I", "''%%s''") + ", " + textOf("($2).%1$I", "''%%s''")
	body := strings.NewReplacer(
		"{outbox}", p.store.outbox(),
		"{outbox name}", pgsql.Literal(p.store.outbox()),
		"{schema name}", pgsql.Literal(pgsql.Name(p.store.schema)),
		"{columns}", columns.String(),
		"{any texts}", anyTexts,
		"{changes field}", pgsql.Literal(changesField),
		"{changes}", postgresChanges(plan),
	).Replace(functionBody)
	if plan.compareLarge {
		body = comparesLargeComment + "\n" + body
	}
	return body
}

// textOf returns an expression for a value as its type's output function prints it, which a cast to
// text does not always give. placeholder is the literal '%s', quoted as the surrounding text needs.
func textOf(value, placeholder string) string {
	return "CASE WHEN num_nulls(" + value + ") = 0 THEN format(" + placeholder + ", " + value + ") END"
}

// postgresChanges returns an expression for the changesField. It compares stored bytes, because
// some types have no equality operator, and others treat different values as equal.
func postgresChanges(plan tablePlan) string {
	flags := make([]string, len(plan.Columns))
	for i, c := range plan.Columns {
		before := "OLD." + pgsql.Name(c.Name)
		after := "NEW." + pgsql.Name(c.Name)
		var large string
		if !plan.compareLarge {
			large = fmt.Sprintf("WHEN pg_column_size(%s) > %d THEN '%s' ", before, largeValue, flagUncompared)
		}
		flags[i] = fmt.Sprintf("\n        CASE %sWHEN record_image_eq(ROW(%s), ROW(%s)) THEN '%s' ELSE '%s' END",
			large, before, after, flagSame, flagChanged)
		if slices.Contains(plan.virtual, c.Name) { // A virtual column changes only when its inputs do.
			flags[i] = "'" + flagSame + "'"
		}
	}
	return fmt.Sprintf("'%s:' || array_to_string(ARRAY[%s]::text[], '')", plan.layout(), strings.Join(flags, ","))
}
