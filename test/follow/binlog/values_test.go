package binlog_test

import (
	"database/sql"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/outbox"
	"github.com/corral/corral/internal/testenv/mysqlproc"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

// recordedNull is how a rowRecorder writes NULL.
const recordedNull = "(null)"

// A rowRecorder keeps the values that a rule is given. A value that the source lacks is "".
type rowRecorder struct {
	mu   sync.Mutex
	rows [][]string
}

// record adds a rule that records the given columns of each row, and removes nothing.
func (w *tableWatcher) record(table string, columns ...string) *rowRecorder {
	seen := new(rowRecorder)
	c := followtest.NewCache(w.Instance, fmt.Sprint("recorded", len(w.rules)), cache.Options[int, string]{})
	w.rules = append(w.rules, follow.KeysFunc(c, w.expand(table), func(r follow.Row) ([]int, error) {
		row := make([]string, len(columns))
		for i, column := range columns {
			row[i] = r.Text(column)
			if r.IsNull(column) {
				row[i] = recordedNull
			}
		}
		seen.mu.Lock()
		defer seen.mu.Unlock()
		seen.rows = append(seen.rows, row)
		return nil, nil
	}))
	return seen
}

// take returns the rows that have been recorded since the last call.
func (r *rowRecorder) take() [][]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	rows := r.rows
	r.rows = nil
	return rows
}

// wantSameText reports the first place where two texts differ, since they may be long.
func wantSameText(t *testing.T, what, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	from := max(0, same-30)
	t.Errorf("%s: from byte %d on, got %.70q, want %.70q", what, from, got[from:], want[from:])
}

// A typedColumn is a column's type, with SQL expressions for values of that type.
type typedColumn struct {
	definition string
	values     []string
}

// typed returns a typedColumn. A semicolon and a space separate the values.
func typed(definition, values string) typedColumn {
	return typedColumn{definition, strings.Split(values, "; ")}
}

// numberedLabels returns n labels for an ENUM or a SET.
func numberedLabels(n int) string {
	labels := make([]string, n)
	for i := range labels {
		labels[i] = fmt.Sprintf("'l%d'", i+1)
	}
	return strings.Join(labels, ",")
}

func columnsOfEveryType() []typedColumn {
	const (
		floats = "0; -0e0; 1; 0.1; -1.5; 1234567; 16777217; 123456.789; 1e14; 1e15; 1e16; 1.2345678e-4; 1e-5; 1e-15; 1e-16; " +
			"3.4e38; 1.1754944e-38; 1e-45; 999999.5; 1000005"
		doubles = floats + "; 0.1e0 + 0.2e0; 123456789012345678; 1234567890123456.7; 1.7976931348623157e308; 5e-324; -1.2345678901234567e-7"
		times   = "'00:00:00'; '838:59:59'; '-838:59:59'; '-00:00:01'; '-00:00:00.5'; '-00:00:00.000001'; '-01:02:03.04'; " +
			"'100:00:00.123456'; '00:00:00.9'; '-12:00:00.999'"
		dates = "'0000-00-00 00:00:00'; '1000-01-01 00:00:00'; '9999-12-31 23:59:59'; '2024-02-29 01:02:03.000456'; " +
			"'2024-00-00 00:00:00'; '0001-01-01 00:00:00.1'; '1969-12-31 23:59:59.120'; '2024-02-31 00:00:00'; '0000-00-00 00:00:00.5'"
		instants = "'1970-01-01 05:30:01'; '2038-01-19 08:44:07'; '2024-03-01 00:00:00.000456'; '2024-03-31 02:30:00.12'"
		texts    = `''; 'a'; 'a  '; '  a'; ' '; 'é€'; 'a\0'; 'a\t'; '"\\'''`
		bytes    = "''; X'00'; X'ff00'; X'00ff'; X'61202020'; X'ffffffff'; X'c328'"
		labels   = `'plain','it''s','back\\slash','"q"','é€',' lead','(x)','new\nline','nul\0','tab\t','cr\r','7','a'')'`
	)
	columns := []typedColumn{
		typed("tinyint", "-128; 127; 0; -1"), typed("tinyint unsigned", "255; 128; 0"), typed("bool", "TRUE; FALSE"),
		typed("smallint", "-32768; 32767"), typed("year", "0; 1901; 2155; 2000"), typed("smallint unsigned", "65535; 32768"),
		typed("mediumint", "-8388608; 8388607; -1"), typed("mediumint unsigned", "16777215; 8388608"),
		typed("int", "-2147483648; 2147483647"), typed("int unsigned", "4294967295; 2147483648"),
		typed("bigint", "-9223372036854775808; 9223372036854775807"), typed("bigint unsigned", "18446744073709551615; 9223372036854775808"),
		typed("int(8) zerofill", "0; 42; 4294967295"),
		typed("bit(1)", "0; 1"), typed("bit(9)", "256; 511"), typed("bit(64)", "0; 18446744073709551615; 9223372036854775808"),
		typed("decimal(10,0)", "0; -1; 9999999999; 1000000000"), typed("decimal(5,2)", "0; 1.5; -0.01; 999.99; 100"),
		typed("decimal(4,4)", "0; -0.5; 0.0001"), typed("decimal(8,2) zerofill", "0; 1.5"),
		typed("decimal(65,30)", "0; -1e-30; 1000000000.000000001; "+strings.Repeat("9", 35)+"."+strings.Repeat("9", 30)),
		typed("float", floats), typed("double", doubles), typed("float unsigned", "1.5"),
		typed("float(7,3)", "0; 1.5; -9999.999; 0.001; 1234.567"), typed("float(20,0)", "123456789012; 0.5"),
		typed("float(30,15)", "0.1; 123456.789"), typed("double(30,20)", "0.1; 123456789.123456789"), typed("double(10,2)", "0; 1.005; -3"),
		typed("date", "'0000-00-00'; '1000-01-01'; '9999-12-31'; '2024-00-00'; '0001-02-03'; '2024-02-31'"),
		typed("char(5)", texts), typed("char(100)", texts),
		typed("char(5) COLLATE "+either("utf8mb4_nopad_bin", "utf8mb4_0900_bin"), texts),
		typed("varchar(5)", texts+"; '😀'"), typed("varchar(300)", "REPEAT('é', 300)"), typed("char(5) CHARACTER SET latin1", texts),
		typed("char(2) CHARACTER SET utf16", "'😀'"), typed("char(2) CHARACTER SET utf32", "'😀'"),
		typed("tinytext", texts), typed("text", texts), typed("mediumtext", "REPEAT('é', 40000)"), typed("longtext", texts),
		typed("binary(4)", bytes), typed("binary(255)", bytes), typed("varbinary(4)", bytes), typed("char(4) CHARACTER SET binary", bytes),
		typed("tinyblob", bytes), typed("blob", bytes), typed("mediumblob", bytes), typed("longblob", bytes),
		typed("enum("+labels+",'a,b','')", "1; 2; 3; 4; 5; 6; 7; 8; 9; 10; 11; 12; 13; 14; 15; 'invalid'"),
		typed("set("+labels+")", "0; 1; 6; 24; 4096; 8191"),
		typed("enum('é','€') CHARACTER SET latin1", "1; 2"), typed("enum('a','é') CHARACTER SET utf16", "1; 2"),
		typed("enum("+numberedLabels(300)+")", "1; 128; 256; 300"), typed("set("+numberedLabels(64)+")", "'l64'; 'l1,l33,l64'"),
		typed("enum('unsigned','zerofill')", "1; 2"),
		typed("json", `'true'; 'null'; '"text"'; '1.50'; '{"b":1, "a" : [ ]}'`),
	}
	for _, digits := range []int{0, 1, 2, 3, 4, 5, 6} {
		columns = append(columns, typed(fmt.Sprintf("time(%d)", digits), times), typed(fmt.Sprintf("datetime(%d)", digits), dates),
			typed(fmt.Sprintf("timestamp(%d) NULL", digits), instants))
	}
	if mysqlproc.IsMariaDB() {
		columns = append(columns,
			typed("uuid", "'123e4567-e89b-12d3-a456-426614174000'; '00000000-0000-0000-0000-000000000000'; "+
				"'01020300-0000-4000-8000-000000000000'; '018f3c4d-1111-7abc-9def-0123456789ab'; 'ffffffff-ffff-ffff-ffff-ffffffffffff'"),
			typed("inet4", "'0.0.0.0'; '192.0.2.0'; '255.255.255.255'"),
			typed("inet6", "'::'; '::1'; '2001:db8::'; '::ffff:192.0.2.1'; '::192.0.2.1'; '2001:db8:0:1:1:1:1:1'; '2001:0:0:1:0:0:0:1'; "+
				"'1:0:0:2:0:0:3:4'; '::ffff:0:0'; '::1:0'; '::100'; '1:2:3:4:5:6:7:0'; '0:2:3:4:5:6:7:8'"))
	}
	return columns
}

func TestValuesAreSpeltAsByTheOutbox(t *testing.T) {
	t.Parallel()
	checkValuesAgainstTheOutbox(t, newFleet(t, sharedServer(t)))
}

// checkValuesAgainstTheOutbox follows one table with both sources. The table has a column for each
// type, and row i has value i of each column, or NULL.
func checkValuesAgainstTheOutbox(t *testing.T, f *fleet) {
	columns := columnsOfEveryType()
	var names, definitions []string
	rows := 0
	for i, c := range columns {
		names = append(names, fmt.Sprint("c", i))
		definitions = append(definitions, names[i]+" "+c.definition)
		rows = max(rows, len(c.values))
	}
	w := newTableWatcher(f, "CREATE TABLE typed (id int AUTO_INCREMENT PRIMARY KEY, "+strings.Join(definitions, ", ")+")")
	fromLog := w.record("typed", names...)

	setup, err := outbox.SetupSQL(t.Context(), f.DB, "oracle", outbox.Table{Name: "typed", Columns: names})
	Must(t, err)
	f.Run(setup)
	oracle := newTableWatcher(f)
	fromOutbox := oracle.record("typed", names...)
	oracle.Follower, err = follow.Start(outbox.Source(f.DB, outbox.Options{}), follow.Options{Name: "oracle"}, oracle.rules...)
	Must(t, err)
	oracle.Synced()
	w.start()

	// Neither the writer's time zone nor its padding of CHAR may show in the text.
	script := "SET sql_mode = 'ALLOW_INVALID_DATES,PAD_CHAR_TO_FULL_LENGTH', time_zone = '+05:30'"
	for row := range rows {
		values := slices.Repeat([]string{"NULL"}, len(columns))
		for i, c := range columns {
			if row < len(c.values) {
				values[i] = c.values[row]
			}
		}
		script += "; INSERT INTO typed VALUES (NULL, " + strings.Join(values, ", ") + ")"
	}
	w.want("", script)
	oracle.Synced()

	got := fromLog.take()
	want := fromOutbox.take()
	Equal(t, "rows from the outbox", len(want), rows)
	Equal(t, "rows from the log", len(got), rows)
	for i, c := range columns {
		for row := range rows {
			wantSameText(t, fmt.Sprintf("value %d of %.40s", row+1, c.definition), got[row][i], want[row][i])
		}
	}
	w.wantUndisturbed()
}

// wantAsPrinted checks the recorded rows against the rows that a query selects.
func (w *tableWatcher) wantAsPrinted(seen *rowRecorder, query string) {
	w.t.Helper()
	got := seen.take()
	rows, err := w.writer.Query(query)
	Must(w.t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	Must(w.t, err)
	printed := make([]any, len(columns))
	for i := range printed {
		printed[i] = &sql.NullString{}
	}
	var n, differences int
	for ; rows.Next(); n++ {
		Must(w.t, rows.Scan(printed...))
		for i := 0; i < len(columns) && n < len(got); i++ {
			want := printed[i].(*sql.NullString)
			if !want.Valid {
				want.String = recordedNull
			}
			if got[n][i] != want.String && differences < 20 { // More would only flood the output.
				differences++
				wantSameText(w.t, fmt.Sprintf("row %d of %s", n+1, columns[i]), got[n][i], want.String)
			}
		}
	}
	Must(w.t, rows.Err())
	Equal(w.t, "rows that the rule was given", len(got), n)
}

func TestRandomNumbersAreSpeltAsByTheServer(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)),
		"CREATE TABLE numbers (id int AUTO_INCREMENT PRIMARY KEY, f float, d double, ff float(40,6), fd double(45,12), n decimal(50,19))")
	seen := w.record("numbers", "f", "d", "ff", "fd", "n")
	w.start()

	random := rand.New(rand.NewPCG(1, 2))
	var rows []string
	for range 500 {
		x := (random.Float64() - 0.5) * math.Pow10(random.IntN(50)-25)
		rows = append(rows, fmt.Sprintf("(NULL, %s, %[1]s, %[1]s, %[1]s, %[1]s)", fmt.Sprintf("%.*e", random.IntN(17), x)))
	}
	w.want("", "INSERT INTO numbers VALUES "+strings.Join(rows, ", "))
	w.wantAsPrinted(seen, "SELECT CONCAT(f), CONCAT(d), CONCAT(ff), CONCAT(fd), CONCAT(n) FROM numbers ORDER BY id")
	w.wantUndisturbed()
}

func TestJSONIsSpeltAsByTheServer(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), "CREATE TABLE docs (id int AUTO_INCREMENT PRIMARY KEY, doc json)")
	seen := w.record("docs", "doc")
	w.start()
	docs := []string{
		`NULL`, `'{}'`, `'[]'`, `'null'`, `'true'`, `'""'`,
		`'"é\\n\\"\\\\ <&>, \\u0001: \\b\\f\\u2028 \\u007f/😀"'`,
		`'{"bb": 1, "a": [1, {"c,\\"": null}], "B": false, "": {}}'`,
		`'[-1, 65536, -9223372036854775808, 18446744073709551615]'`,
		`'[1.0, 1.5, 100000.0, 1e14, 0.001, 0.00001]'`, `'[1e100, 1e15, 123456789012345678901]'`, `'[1e-7, 1.5e-20]'`, `'-0.0'`,
		`JSON_ARRAY(1.50, -0.001, 100.)`,
		`JSON_ARRAY(DATE '2024-01-02', TIME '-01:02:03.5', TIME '00:00:00', TIMESTAMP '2024-01-02 03:04:05')`,
		`JSON_ARRAY(REPEAT('a', 70000), 70000)`,
		either(`'[1,2 ]'`, `JSON_ARRAY(X'00ff')`),
	}
	w.want("", "INSERT INTO docs (doc) VALUES ("+strings.Join(docs, "), (")+")")
	w.wantAsPrinted(seen, "SELECT CONVERT(doc USING utf8mb4) AS doc FROM docs ORDER BY id")
	w.wantUndisturbed()
}

func TestEveryCharacterSet(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	var list string
	Must(t, f.QueryRow(`SELECT GROUP_CONCAT(character_set_name) FROM information_schema.character_sets
		WHERE character_set_name <> 'binary'`).Scan(&list))

	// The server turns a character that a set lacks into a question mark.
	var characters strings.Builder
	for r := rune(1); r <= 0xffff; r++ {
		if r < 0x3400 || r >= 0xf900 || r%23 == 0 {
			characters.WriteRune(r)
		}
	}
	var names, definitions, printed []string
	for _, set := range strings.Split(list, ",") {
		for _, kind := range []string{"mediumtext", "char(4)"} {
			name := set + "_" + kind[:4]
			names = append(names, name)
			definitions = append(definitions, fmt.Sprintf("%s %s CHARACTER SET %s", name, kind, set))
			printed = append(printed, fmt.Sprintf("CONVERT(%s USING utf8mb4) AS %[1]s", name))
		}
	}
	w := newTableWatcher(f, "CREATE TABLE texts (id int AUTO_INCREMENT PRIMARY KEY, "+strings.Join(definitions, ", ")+")")
	seen := w.record("texts", names...)
	w.start()

	// The last byte of Ġ in UTF-16, and of † in UTF-16LE, is that of a space, and is not padding.
	for _, text := range []string{"a b ", `\~[@`, "Ġ", "†", "éЖ", "表", "", characters.String()} {
		w.run(fmt.Sprintf("SET sql_mode = '', @text = _utf8mb4 X'%x'; INSERT INTO texts VALUES (NULL%s)",
			text, strings.Repeat(", @text", len(names))))
	}
	w.Synced()
	w.wantAsPrinted(seen, "SELECT "+strings.Join(printed, ", ")+" FROM texts ORDER BY id")
	w.wantUndisturbed()
}

func TestKeysOfAwkwardTypes(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), `CREATE TABLE awkward (id bigint unsigned PRIMARY KEY, token binary(16),
		state enum('new', 'old'), name varchar(9) CHARACTER SET latin1 COLLATE latin1_general_ci, code varchar(9) COLLATE `+
		either("utf8mb4_nopad_bin", "utf8mb4_0900_bin")+")")
	ids := followtest.NewCache(w.Instance, "ids", cache.Options[uint64, string]{})
	tokens := followtest.NewCache(w.Instance, "tokens", cache.Options[[16]byte, string]{})
	texts := followtest.NewCache(w.Instance, "texts", cache.Options[string, string]{})
	w.Follow(follow.Keys(ids, "awkward", "id"), follow.Keys(tokens, "awkward", "token"), follow.Keys(texts, "awkward", "state"),
		follow.Keys(texts, "awkward", "name"), follow.Keys(texts, "awkward", "code")).Synced()

	words := []string{"new", "old", "2", "Zoë", "zOË", "Zed", "abc", "aBc"}
	followtest.Fill(w.Instance, ids, math.MaxUint64, 1)
	followtest.Fill(w.Instance, tokens, [16]byte{1}, [16]byte{2})
	followtest.Fill(w.Instance, texts, words...)
	w.want("", "INSERT INTO awkward VALUES (18446744073709551615, X'01', 'old', 'Zoë', 'abc')")
	followtest.WantLeft(w.Instance, ids, "[1]", math.MaxUint64, 1)
	followtest.WantLeft(w.Instance, tokens, fmt.Sprint([][16]byte{{2}}), [16]byte{1}, [16]byte{2})
	followtest.WantLeft(w.Instance, texts, "[new 2 Zed aBc]", words...)
	w.wantUndisturbed()
}

func TestHiddenColumns(t *testing.T) {
	t.Parallel()
	checkHiddenColumns(newFleet(t, sharedServer(t)))
}

// checkHiddenColumns follows tables whose logged rows have more values than SELECT * shows, or than
// the catalogue lists.
func checkHiddenColumns(f *fleet) {
	tables := [][2]string{
		{"computed", "(v int AS (id + 1) VIRTUAL, s int AS (id + 2) STORED, h int INVISIBLE, id int PRIMARY KEY, n int, seen int)"},
		{"searched", "(body text, id int PRIMARY KEY, n int, seen int, FULLTEXT (body))"},
	}
	tables = append(tables, either([][2]string{
		{"hashed", "(body text, id int PRIMARY KEY, n int, seen int, more blob, UNIQUE (body), UNIQUE (more, n))"},
		{"in_memory", "(id int PRIMARY KEY, n int, seen int, UNIQUE (n) USING HASH) ENGINE = MEMORY"},
	}, [][2]string{
		{"functional", "(n int, id int PRIMARY KEY, seen int, INDEX ((n + 1)), INDEX ((seen * 2), (id - 1)))"},
		{"listed", "(tags json, id int PRIMARY KEY, n int, seen int, INDEX ((CAST(tags AS unsigned ARRAY))))"},
		{"keyless", "(n int, id int, seen int)"},
	})...)
	w := newTableWatcher(f)
	for _, table := range tables {
		w.run(either("", "SET sql_generate_invisible_primary_key = ON; ") + "CREATE TABLE " + table[0] + table[1])
		w.watch(table[0]).watchIgnoring(table[0], "seen")
	}
	computed := w.record("computed", "v", "s", "h")
	w.start()

	for _, table := range tables {
		name := table[0]
		w.want(fmt.Sprintf("%s: 1, ignoring %[1]s: 1", name), "INSERT INTO "+name+" (id, n, seen) VALUES (1, 4, 5)")
		w.want(name+": 1", "UPDATE "+name+" SET seen = 6")
		w.run("ALTER TABLE " + name + " ADD later int DEFAULT 5")
		w.Synced()
		w.want(fmt.Sprintf("%s: 1, ignoring %[1]s: 1", name), "UPDATE "+name+" SET seen = 7, later = 4")
		w.want(fmt.Sprintf("%s: 1 2, ignoring %[1]s: 1 2", name), "UPDATE "+name+" SET id = 2")
	}
	Equal(w.t, "the computed columns", fmt.Sprint(computed.take()), "["+strings.Repeat("[2 3 (null)] ", 6)+"[3 4 (null)]]")
	w.wantUndisturbed()
}

func TestSystemVersionedTables(t *testing.T) {
	if !mysqlproc.IsMariaDB() {
		t.Skip("only MariaDB has system versioning")
	}
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)))
	const columns = "(n int, id int PRIMARY KEY, seen int"
	tables := [][2]string{
		{"implicit", columns + ") WITH SYSTEM VERSIONING"},
		{"hashed", columns + ", body text, UNIQUE (body)) WITH SYSTEM VERSIONING"},
		{"parted", columns + ") COMMENT 'a' WITH SYSTEM VERSIONING PARTITION BY SYSTEM_TIME"},
		{"explicit", columns + `, since timestamp(6) AS ROW START, till timestamp(6) AS ROW END,
			PERIOD FOR SYSTEM_TIME (since, till)) WITH SYSTEM VERSIONING`},
	}
	for _, table := range tables {
		w.run("CREATE TABLE " + table[0] + table[1])
		w.watch(table[0]).watchIgnoring(table[0], "seen")
	}
	w.run(idTable("parents"), "ALTER TABLE parents ADD SYSTEM VERSIONING", childTable("children", "parents", "ON DELETE CASCADE"))
	w.watch("children").start()
	w.want("children: all", "DELETE FROM parents WHERE id = 1")

	for _, table := range tables {
		name := table[0]
		both := func(keys string) string { return fmt.Sprintf("%s: %s, ignoring %[1]s: %[2]s", name, keys) }
		for _, migration := range []string{"ADD later int DEFAULT 5", "DROP later"} {
			w.want(both("1"), "INSERT INTO "+name+" (id, n, seen) VALUES (1, 4, 5)")
			w.want(both("1 2"), "UPDATE "+name+" SET id = 2")
			// The log shows a delete as an update of the row's end time, which Ignore must notice.
			w.want(both("2"), "DELETE FROM "+name)
			w.want(both("all"), "SET system_versioning_alter_history = KEEP; ALTER TABLE "+name+" "+migration)
		}
	}

	// The hidden columns must stay last, even after a column that was added later.
	w.want("implicit: all, ignoring implicit: all", `SET system_versioning_alter_history = KEEP;
		ALTER TABLE implicit CHANGE id old_id int; ALTER TABLE implicit ADD id int`)
	w.want("implicit: 3, ignoring implicit: 3", "INSERT INTO implicit (old_id, id) VALUES (1, 3)")
	w.wantUndisturbed()
}

// grantAsTold checks that a set-up error offers a GRANT for each table in turn, and that those are
// enough.
func (w *tableWatcher) grantAsTold(tables ...string) {
	w.t.Helper()
	for _, table := range tables {
		fix := w.WantWrongSetup("`" + table + "`")
		Equal(w.t, fix+" is a GRANT", strings.HasPrefix(fix, "GRANT SELECT ON "), true)
		w.run(fix)
	}
	w.Synced()
}

func TestColumnGrantsAreASetupError(t *testing.T) {
	t.Parallel()
	// With only id visible, the catalogue would make the owner look like the key.
	w := newTableWatcher(newFleet(t, sharedServer(t)), "CREATE DATABASE {db}_other",
		"CREATE TABLE {db}_other.front (owner int, id int PRIMARY KEY); GRANT SELECT (id) ON {db}_other.front TO {db}",
		"CREATE TABLE {db}_other.back (id int PRIMARY KEY, secret int); GRANT SELECT (id) ON {db}_other.back TO {db}",
	).watch("{db}_other.front", "{db}_other.back")
	w.Follow(w.rules...)
	w.grantAsTold("front", "back")
	w.want("{db}_other.front: 1", "INSERT INTO {db}_other.front VALUES (2, 1)")
	w.want("{db}_other.back: 1", "INSERT INTO {db}_other.back VALUES (1, 2)")
}

func TestOddNames(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)))
	tables := []string{"select", "a b", "it's", `back\slash`, "100%_?", "表", "a-b@c/d", "tick´s"}
	columns := []string{"from", "a b", "it's", `back\slash`, "?", "Ünï", "a`b", "a.b", "row_end", "DB_ROW_HASH_1"}
	quote := func(name string) string { return "`" + strings.ReplaceAll(w.expand(name), "`", "``") + "`" }
	definition := " ("
	for i, column := range columns {
		definition += fmt.Sprintf("%s int DEFAULT %d, ", quote(column), i)
	}
	for _, table := range tables {
		w.run("CREATE TABLE " + quote(table) + definition + "id int PRIMARY KEY)")
	}
	w.run(idTable("´100%x?´")) // A LIKE pattern would confuse this table with a followed one.
	seen := w.watch(tables...).record(tables[0], columns...)
	w.start()

	for _, table := range tables {
		w.want(table+": 1", "INSERT INTO "+quote(table)+" (id) VALUES (1)")
		w.want(table+": all", "TRUNCATE "+quote(table))
	}
	Equal(t, "the values", fmt.Sprint(seen.take()), "[[0 1 2 3 4 5 6 7 8 9]]")
	w.wantUndisturbed()
}

func TestValuesThatCannotBeSpelt(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), "CREATE TABLE places (spot geometry, id int PRIMARY KEY, seen int)").
		watch("places").watchIgnoring("places", "seen")
	w.rules = append(w.rules, follow.KeysFunc(w.addCache("spots"), "places", func(r follow.Row) ([]int64, error) {
		_ = r.Text("spot")
		return []int64{5}, nil
	}))
	w.start()

	w.want("places: 2, ignoring places: 2, spots: 5", "INSERT INTO places VALUES (NULL, 2, 0)")
	w.wantUndisturbed()
	w.want("places: 1, ignoring places: 1, spots: all", "INSERT INTO places VALUES (POINT(1, 2), 1, 0)")
	w.AwaitErr("spot")
	// A value can be compared even though it cannot be spelt.
	w.want("places: 1, spots: all", "UPDATE places SET seen = 1 WHERE id = 1")
	w.want("places: 1, ignoring places: 1, spots: all", "UPDATE places SET seen = 2, spot = POINT(2, 1) WHERE id = 1")
}

// The source need not spell these values, but it must never guess.
func TestRareValuesAreSpeltOrClear(t *testing.T) {
	t.Parallel()
	columns := []typedColumn{
		typed("float zerofill", "1.5; 1e20"), typed("double zerofill", "1.5"), typed("double(8,2) zerofill", "1.5"),
		// The catalogue shows an emoji as a question mark, and cannot show every byte.
		typed("enum('😀','?','a')", "1; 2; 3"), typed("set('a','😀')", "1; 3"), typed("enum('a',X'c3a9') CHARACTER SET binary", "1; 2"),
		// Unicode lacks the first code, and has one character for each pair of the others.
		typed("char(2) CHARACTER SET cp1250", "X'81'"), typed("char(2) CHARACTER SET cp932", "X'8790'; X'81e0'"),
		typed("char(2) CHARACTER SET sjis", "X'5c'; X'815f'"),
		either(typed("year(2)", "1999; 2005"), typed("char(2) CHARACTER SET gb18030", "'😀'")),
	}
	var definitions string
	for i, c := range columns {
		definitions += fmt.Sprintf(", c%d %s", i, c.definition)
	}
	w := newTableWatcher(newFleet(t, sharedServer(t)), "CREATE TABLE rare (id int PRIMARY KEY"+definitions+")")
	var text sync.Map
	w.rules = append(w.rules, follow.KeysFunc(w.addCache("rare"), "rare", func(r follow.Row) ([]int64, error) {
		var column int
		_, err := fmt.Sscanf(r.Text("id"), "1%02d", &column)
		text.Store(r.Text("id"), r.Text(fmt.Sprint("c", column)))
		return []int64{1}, err
	}))
	w.start()

	for i, c := range columns {
		for j, value := range c.values {
			id := fmt.Sprintf("1%02d%d", i, j)
			w.want("rare: 1 or rare: all", fmt.Sprintf("SET sql_mode = ''; INSERT INTO rare (id, c%d) VALUES (%s, %s)", i, id, value))
			if w.removed() == "rare: all" {
				w.AwaitErr(fmt.Sprintf("`c%d`", i))
				continue
			}
			var want string
			Must(t, w.writer.QueryRow(fmt.Sprintf("SELECT CONVERT(c%d USING utf8mb4) FROM rare WHERE id = %s", i, id)).Scan(&want))
			got, _ := text.Load(id)
			wantSameText(t, value+" as "+c.definition, fmt.Sprint(got), want)
		}
	}
}

func TestCompressedColumns(t *testing.T) {
	if !mysqlproc.IsMariaDB() {
		t.Skip("only MariaDB has compressed columns")
	}
	t.Parallel()
	const columns = " (body text COMPRESSED, title varchar(300) COMPRESSED, id int PRIMARY KEY)"
	const values = " VALUES (REPEAT('a', 500), REPEAT('b', 300), 1)"
	w := newTableWatcher(newFleet(t, sharedServer(t)), idTable("notes"), "CREATE TABLE packed"+columns, "CREATE TABLE unfollowed"+columns).
		watch("packed", "notes").start()

	w.want("notes: 1", "BEGIN; INSERT INTO unfollowed"+values+"; DELETE FROM notes WHERE id = 1; COMMIT")
	w.want("packed: 1, notes: 2 or packed: all, notes: 2", "BEGIN; INSERT INTO packed"+values+"; DELETE FROM notes WHERE id = 2; COMMIT")
	w.want("packed: 1, notes: 3 or packed: all, notes: 3", "UPDATE packed, notes SET body = 'short', n = 1")
	Equal(t, "terms as the leader", w.Log.Count("now leads"), 1)
}
