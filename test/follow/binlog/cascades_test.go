package binlog_test

import (
	"fmt"
	"testing"

	. "github.com/corral/corral/internal/testenv/redistest"
)

// childTable returns a script that creates a table whose rows 1, 2 and 3 refer to the parent's rows
// with the same ids.
func childTable(name, parent, actions string) string {
	return fmt.Sprintf(`CREATE TABLE %s (id int PRIMARY KEY, parent_id int, FOREIGN KEY (parent_id) REFERENCES %s (id) %s);
		INSERT INTO %[1]s VALUES (1, 1), (2, 2), (3, 3)`, name, parent, actions)
}

// afterCascade returns logged if the server logs the rows that a cascade changes, as MySQL does
// from version 9.6 on, and otherwise unlogged.
func afterCascade(f *fleet, unlogged, logged string) string {
	var version string
	Must(f.T, f.QueryRow("SELECT VERSION()").Scan(&version))
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	Must(f.T, err)
	if either(false, major*100+minor >= 906) {
		return logged
	}
	return unlogged
}

func TestCascadesReachTheChild(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	w := newTableWatcher(f,
		idTable("p1"), childTable("deleted", "p1", "ON DELETE CASCADE"),
		idTable("p2"), childTable("updated", "p2", "ON UPDATE CASCADE"),
		idTable("p3"), childTable("nulled", "p3", "ON DELETE SET NULL ON UPDATE SET NULL"),
		idTable("p4"), childTable("restricted", "p4", "ON DELETE RESTRICT"),
		idTable("p5"), childTable("middle", "p5", "ON DELETE CASCADE"), childTable("grandchild", "middle", "ON DELETE CASCADE"),
		childTable("tree", "tree", "ON DELETE CASCADE"), "UPDATE tree SET parent_id = IF(id = 2, 1, NULL)",
		"CREATE DATABASE {db}_other; GRANT SELECT ON {db}_other.* TO {db}",
		idTable("{db}_other.p1"), childTable("abroad", "{db}_other.p1", "ON DELETE CASCADE"),
	).watch("deleted", "updated", "nulled", "restricted", "grandchild", "tree", "abroad", "p3").start()

	w.want(afterCascade(f, "deleted: all", "deleted: 1"), "DELETE FROM p1 WHERE id = 1")
	w.want(afterCascade(f, "updated: all", "updated: 1"), "UPDATE p2 SET id = 4 WHERE id = 1")
	w.want(afterCascade(f, "nulled: all", "nulled: 1")+", p3: 1", "DELETE FROM p3 WHERE id = 1")
	w.want(afterCascade(f, "nulled: all", "nulled: 2")+", p3: 2 4", "UPDATE p3 SET id = 4 WHERE id = 2")
	w.want(afterCascade(f, "grandchild: all", "grandchild: 1"), "DELETE FROM p5 WHERE id = 1")
	w.want(afterCascade(f, "grandchild: all", "grandchild: 2"), "DELETE FROM middle WHERE id = 2")
	w.want(afterCascade(f, "tree: all", "tree: 1 2"), "DELETE FROM tree WHERE id = 1")
	w.want(afterCascade(f, "abroad: all", "abroad: 1"), "DELETE FROM {db}_other.p1 WHERE id = 1")
	// REPLACE deletes the parent's row and its children, except that MySQL 9.6 updates the row.
	w.want(afterCascade(f, "deleted: all", "deleted: 2 or "), "REPLACE INTO p1 VALUES (2, 7)")

	// None of these changes can cascade.
	for _, parent := range []string{"p1", "p2", "p4", "p5"} {
		w.want("", "INSERT INTO "+parent+" VALUES (5, 0); UPDATE "+parent+" SET n = n + 1")
	}
	w.want("p3: 3", "UPDATE p3 SET n = n + 1 WHERE id = 3")
	w.want("", "UPDATE p1 SET id = 4 WHERE id = 5; DELETE FROM p2 WHERE id = 5; DELETE FROM p4 WHERE id = 5")
	w.want("tree: 3 4", "INSERT INTO tree VALUES (4, 3); UPDATE tree SET parent_id = 3 WHERE id = 3")
	w.want("deleted: 3", "DELETE FROM deleted WHERE id = 3")

	const minimal = "SET binlog_row_image = MINIMAL; "
	w.want("", minimal+"UPDATE p2 SET n = n + 1")
	w.want(afterCascade(f, "updated: all", "updated: 2"), minimal+"UPDATE p2 SET id = 5 WHERE id = 2")
	w.want(afterCascade(f, "grandchild: all", "grandchild: 3"), minimal+"DELETE FROM p5 WHERE id = 3")
	w.wantUndisturbed()
}

func TestCascadesFromOtherColumns(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	w := newTableWatcher(f,
		`CREATE TABLE codes (id int PRIMARY KEY, n int, Region int, code varchar(9), UNIQUE (Region, code));
		INSERT INTO codes VALUES (1, 0, 1, 'a'), (2, 0, 1, 'b');
		CREATE TABLE coded (id int PRIMARY KEY, region int, code varchar(9), UNIQUE (code),
			FOREIGN KEY (region, code) REFERENCES codes (region, CODE) ON UPDATE CASCADE ON DELETE SET NULL);
		INSERT INTO coded VALUES (1, 1, 'a'), (2, 1, 'b');
		CREATE TABLE leaves (id int PRIMARY KEY, code varchar(9), FOREIGN KEY (code) REFERENCES coded (code) ON UPDATE CASCADE);
		INSERT INTO leaves VALUES (3, 'a'), (4, 'b')`,
	).watch("coded", "leaves").start()
	both := afterCascade(f, "coded: all, leaves: all", "coded: 1, leaves: 3")

	w.want("", "UPDATE codes SET n = 1, id = id + 10")
	w.want(both, "UPDATE codes SET code = 'c' WHERE id = 11")
	w.want(both, "UPDATE codes SET code = 'C' WHERE id = 11") // The collation calls the two equal.
	// A minimal old row lacks the columns that the foreign key refers to.
	w.want(both, "SET binlog_row_image = MINIMAL; UPDATE codes SET code = 'd' WHERE id = 11")
	w.want("", "SET binlog_row_image = MINIMAL; UPDATE codes SET n = 2")
	w.want(afterCascade(f, "coded: all or coded: all, leaves: all", "coded: 2"), "UPDATE codes SET region = 2 WHERE id = 12")
	// A delete becomes an update of the child, which cascades as an update.
	w.want(both, "DELETE FROM codes WHERE id = 11")

	w.run("ALTER TABLE codes MODIFY n int AFTER code")
	w.Synced()
	w.want("", "UPDATE codes SET n = 3")
	w.want(afterCascade(f, "coded: all, leaves: all", "coded: 2, leaves: 4"), "UPDATE codes SET code = 'e'")
	w.wantUndisturbed()
}

func TestCascadesFollowMigrations(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	w := newTableWatcher(f, idTable("roots"), idTable("parents"), idTable("children"),
		"INSERT INTO roots VALUES (4, 0), (5, 0); INSERT INTO parents VALUES (4, 0), (5, 0); INSERT INTO children VALUES (4, 0), (5, 0)",
	).watch("children").start()
	const addKey = "ALTER TABLE %s ADD CONSTRAINT to_%s FOREIGN KEY (id) REFERENCES %[2]s (id) ON DELETE CASCADE"

	w.want("children: all", fmt.Sprintf(addKey, "children", "parents"))
	w.want(afterCascade(f, "children: all", "children: 1"), "DELETE FROM parents WHERE id = 1")

	// No statement names the followed table, and the catalogue ends up as it was.
	w.wantWhileHeld(afterCascade(f, "children: all", "children: 2 or children: all"),
		fmt.Sprintf(addKey, "parents", "roots"), "DELETE FROM roots WHERE id = 2", "ALTER TABLE parents DROP FOREIGN KEY to_roots")
	w.want("", "DELETE FROM roots WHERE id = 1")

	w.wantWhileHeld(afterCascade(f, "children: all", "children: 3 or children: all"),
		"RENAME TABLE parents TO elders", "DELETE FROM elders WHERE id = 3")
	w.want(afterCascade(f, "children: all", "children: 4"), "DELETE FROM elders WHERE id = 4")

	// A parent's row may cascade even if the follower cannot decode it.
	w.wantWhileHeld(afterCascade(f, "children: all", "children: 5"), "SET sql_log_bin = 0; ALTER TABLE elders ADD m int",
		"DELETE FROM elders WHERE id = 5", "SET sql_log_bin = 0; ALTER TABLE elders DROP m")

	w.want("children: all", "ALTER TABLE children DROP FOREIGN KEY to_parents")
	w.want("", "INSERT INTO elders VALUES (5, 0); DELETE FROM elders WHERE id = 5")
	w.wantUndisturbed()
}

// checkCascadeInTheEngine needs a server whose log lacks the rows that a cascade changes, even if
// its version could log them.
func checkCascadeInTheEngine(f *fleet) {
	const parents = "´a´´ (b), c´"
	w := newTableWatcher(f, idTable(parents), childTable("children", parents, "ON DELETE CASCADE")).watch("children").start()
	w.want("children: all", "DELETE FROM "+parents+" WHERE id = 1")
}

// The catalogue hides the foreign keys of a table that the follower may not read, so the follower
// could not know which grandparents matter.
func TestCascadeFromAHiddenParent(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	w := newTableWatcher(f, "CREATE DATABASE {db}_other", idTable("{db}_other.roots"),
		childTable("{db}_other.parents", "{db}_other.roots", "ON DELETE CASCADE"),
		childTable("children", "{db}_other.parents", "ON DELETE CASCADE")).watch("children")
	w.Follow(w.rules...)
	w.grantAsTold("parents", "roots")
	w.want(afterCascade(f, "children: all", "children: 1"), "DELETE FROM {db}_other.roots WHERE id = 1")
}

// checkCatalogueUnderOtherDefaults changes global settings, and does not restore them. Each changes
// how the server prints or stores a table's definition.
func checkCatalogueUnderOtherDefaults(f *fleet) {
	w := newTableWatcher(f, idTable("parents"), childTable("children", "parents", "ON DELETE CASCADE"),
		"SET GLOBAL sql_quote_show_create = OFF",
		"SET GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES"+either(",NO_TABLE_OPTIONS,NO_KEY_OPTIONS'", "'"),
		"SET GLOBAL time_zone = '+05:30', GLOBAL sql_select_limit = 1",
		either("SET GLOBAL mysql56_temporal_format = OFF", `SET GLOBAL sql_generate_invisible_primary_key = ON,
			GLOBAL show_gipk_in_create_table_and_information_schema = OFF`),
		"CREATE TABLE hidden (body text, id int"+either(", UNIQUE (body)) WITH SYSTEM VERSIONING", ")"),
		"CREATE TABLE whole (d datetime, t time, s timestamp NULL, id int PRIMARY KEY)",
		"CREATE TABLE fractional (d datetime(6), t time(3), id int PRIMARY KEY)",
	).watch("children", "hidden", "whole", "fractional")
	seen := w.record("whole", "d", "t", "s")
	w.start()

	w.want(afterCascade(f, "children: all", "children: 1"), "DELETE FROM parents WHERE id = 1")
	w.want(either("hidden: 1", "hidden: 1 or hidden: all"), "INSERT INTO hidden (id) VALUES (1)")
	w.want("whole: 1", `INSERT INTO whole VALUES ('2024-03-01 10:00:00', '-100:02:03', '2024-03-01 10:00:00', 1)`)
	Equal(w.t, "the times", fmt.Sprint(seen.take()), "[[2024-03-01 10:00:00 -100:02:03 2024-03-01 04:30:00]]")
	// In MariaDB's old format, the log does not say how many bytes a fraction takes.
	w.want("fractional: 1 or fractional: all", "INSERT INTO fractional VALUES (NOW(6), '01:02:03.4', 1)")
	w.wantUndisturbed()
}
