package outbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/internal/pgsql"
)

const (
	// largeValue is about the size at which PostgreSQL stores a value apart from its row.
	largeValue = 2000
	// comparesLargeMark is in the text of a function that was made with Table.CompareLarge.
	comparesLargeMark = "-- This function compares large values too."
)

// functionOptions let those who write the table do without rights on the outbox. They also make a
// value's text the same for every writer, and the same as in package follow/postgres.
const functionOptions = `RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'postgres' SET extra_float_digits = 1
SET bytea_output = 'hex' SET lc_monetary = 'C'`

// functionBody names each column, because converting the whole row would read every large value,
// and fails on some JSON. Its exception blocks write nothing, so they use up no transaction ids.
const functionBody = `DECLARE
  outbox regclass := to_regclass({outbox name});
  old_values jsonb;
  new_values jsonb;
  column_name text;
  old_text text;
  new_text text;
BEGIN
  -- Without its outbox the follower reports a fault, and the write must go on.
  IF has_table_privilege(outbox, 'INSERT') IS NOT TRUE THEN
    RETURN NULL;
  END IF;
  -- A subscription, whose workers have no query, may bring the publisher's outbox rows already.
  IF current_query() IS NULL THEN
    IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = outbox) THEN
      RETURN NULL;
    END IF;
  END IF;

  IF TG_LEVEL = 'ROW' THEN
    BEGIN
      old_values := {old values};
      new_values := {new values};
    EXCEPTION WHEN OTHERS THEN
      -- A migration has dropped, renamed or retyped a column. The others are still recorded.
      old_values := '{}';
      new_values := '{}';
      FOR column_name IN SELECT attname FROM pg_attribute WHERE attrelid = TG_RELID AND attname = ANY (TG_ARGV[1:]) LOOP
        EXECUTE format('SELECT {any texts}', column_name) INTO old_text, new_text USING OLD, NEW;
        old_values := old_values || jsonb_build_object(column_name, old_text);
        new_values := new_values || jsonb_build_object(column_name, new_text);
      END LOOP;
    END;
  END IF;
  IF TG_OP = 'INSERT' THEN
    old_values := NULL;
  ELSIF TG_OP = 'DELETE' THEN
    new_values := NULL;
  ELSIF TG_OP = 'UPDATE' THEN
    BEGIN
      -- The follower learns which columns have changed, but not their values.
      new_values := new_values || jsonb_build_object({changes field}, {changes});
    EXCEPTION WHEN OTHERS THEN
      NULL;
    END;
  END IF;

  -- An id is taken if rows were copied to this database without their sequence.
  LOOP
    INSERT INTO {outbox} (table_name, old_row, new_row) VALUES (TG_ARGV[0], old_values, new_values) ON CONFLICT DO NOTHING;
    EXIT WHEN FOUND;
  END LOOP;
  RETURN NULL;
END`

// function returns the quoted name of the function that t's triggers call.
func (p postgres) function(t *table) string {
	return pgsql.Name(p.b.schema) + "." + pgsql.Name(p.b.outboxName().Name+"_"+digest(t.Schema, t.Name))
}

func (p postgres) functionBody(plan tablePlan) string {
	anyTexts := textOf("($1).%1$I", "''%%s''") + ", " + textOf("($2).%1$I", "''%%s''")
	body := strings.NewReplacer(
		"{outbox}", p.b.outbox(),
		"{outbox name}", pgsql.Literal(p.b.outbox()),
		"{old values}", valuesOf("OLD", plan.columns),
		"{new values}", valuesOf("NEW", plan.columns),
		"{any texts}", anyTexts,
		"{changes field}", pgsql.Literal(changesField),
		"{changes}", postgresChanges(plan),
	).Replace(functionBody)
	if plan.compareLarge {
		body = comparesLargeMark + "\n" + body
	}
	return body
}

// textOf returns an expression for a value as its type prints it, which a cast to text does not
// always give. placeholder is the literal '%s', quoted as the surrounding text needs.
func textOf(value, placeholder string) string {
	return "CASE WHEN num_nulls(" + value + ") = 0 THEN format(" + placeholder + ", " + value + ") END"
}

// valuesOf returns an expression for some columns of a row, as a JSON object of strings.
func valuesOf(row string, columns []string) string {
	pairs := make([]string, len(columns))
	for i, column := range columns {
		pairs[i] = "\n        " + pgsql.Literal(column) + ", " + textOf(row+"."+pgsql.Name(column), "'%s'")
	}
	return "jsonb_object(ARRAY[" + strings.Join(pairs, ",") + "]::text[])"
}

// postgresChanges returns an expression for the changesField. It compares stored bytes, since some
// types have no equality, and others call different values equal.
func postgresChanges(plan tablePlan) string {
	marks := make([]string, len(plan.Columns))
	for i, c := range plan.Columns {
		before, after := "OLD."+pgsql.Name(c.Name), "NEW."+pgsql.Name(c.Name)
		var large string
		if !plan.compareLarge {
			large = fmt.Sprintf("WHEN pg_column_size(%s) > %d THEN '%s' ", before, largeValue, markUncompared)
		}
		marks[i] = fmt.Sprintf("\n        CASE %sWHEN record_image_eq(ROW(%s), ROW(%s)) THEN '%s' ELSE '%s' END", large, before, after, markSame, markChanged)
		if slices.Contains(plan.virtual, c.Name) { // It changes only along with the columns that it is computed from.
			marks[i] = "'" + markSame + "'"
		}
	}
	return fmt.Sprintf("'%s:' || array_to_string(ARRAY[%s]::text[], '')", plan.layout(), strings.Join(marks, ","))
}
