// Package pgsql holds the PostgreSQL SQL that follow/postgres and follow/outbox share, and links no
// driver. This file has the quoting and the set-up program, and catalog.go describes tables.
package pgsql

import (
	"fmt"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

// Dialect lets the checks in package source write PostgreSQL's SQL into their errors.
var Dialect = source.Dialect{Quote: Name, Retype: func(column string, to source.Kind) string {
	return fmt.Sprintf("ALTER COLUMN %s TYPE %s USING %[1]s::%[2]s", column, typeForKey[to])
}}

// typeForKey is the column type that an error suggests for each kind of key.
var typeForKey = map[source.Kind]string{source.Integer: "bigint", source.Text: "text", source.UUID: "uuid", source.Bool: "boolean"}

// Name quotes an identifier.
func Name(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Literal quotes text as a string literal that is valid under any standard_conforming_strings.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// DollarQuote quotes the body of a function or a DO block, with a tag that text does not contain.
func DollarQuote(text string) string {
	tag := "$corral$"
	for strings.Contains(text, tag) {
		tag = "$_" + tag[1:]
	}
	return tag + "\n" + text + "\n" + tag
}

// setupProgram runs the statements that a plan has collected, in up to three tries. Each try gives
// up well within deadlock_timeout (a second by default), so in a deadlock with an application's
// transaction it is always the set-up that fails. The exception that ends a try releases the locks
// that the try has taken.
const setupProgram = `DECLARE
  statements text[] := '{}';
  relations oid[] := '{}';
  statement text;
  deadline timestamptz;
  usual_timeout text := current_setting('lock_timeout');
BEGIN
  -- Set-ups take turns, and the application never waits for this lock.
  PERFORM set_config('lock_timeout', '60s', true);
  PERFORM pg_advisory_xact_lock(hashtextextended('corral set-up', 0));
  PERFORM set_config('lock_timeout', '1s', true);

  /* plan */

  FOR try IN 1..3 LOOP
    BEGIN
      deadline := clock_timestamp() + least('300 ms', current_setting('deadlock_timeout')::interval / 3);
      FOREACH statement IN ARRAY statements LOOP
        PERFORM set_config('lock_timeout',
          greatest(1000 * extract(epoch FROM deadline - clock_timestamp()), 10)::int::text, true);
        EXECUTE statement;
      END LOOP;
      EXIT;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
      IF try = 3 THEN
        RAISE lock_not_available USING MESSAGE = format(
          'the set-up changed nothing, because it could not get a lock within a second: run it again once these have ended: %s',
          coalesce((
            SELECT string_agg(DISTINCT format('%s on table %s',
              coalesce('the transaction of process ' || pid, 'a prepared transaction'), relation::regclass), ', ')
            FROM pg_locks
            WHERE granted AND relation = ANY (relations) AND pid IS DISTINCT FROM pg_backend_pid()
              AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
          ), 'the transactions that use its tables'));
      END IF;
      PERFORM pg_sleep(0.05);
    END;
  END LOOP;
  PERFORM set_config('lock_timeout', usual_timeout, true);
END`

// Setup returns one DO statement that makes schema changes without blocking the application. The
// statement makes all of the changes or none, waits about a second in total for locks, and may run
// in several sessions at once.
//
// plan is PL/pgSQL that only reads the catalogue. It appends the SQL for whatever is missing to the
// text array "statements", and the tables that this SQL locks to the oid array "relations". To
// refuse the set-up, it raises an exception.
func Setup(plan string) string {
	return "DO " + DollarQuote(strings.Replace(setupProgram, "/* plan */", plan, 1)) + ";"
}
