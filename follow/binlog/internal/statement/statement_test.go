package statement

import (
	"slices"
	"testing"

	"github.com/corral/corral/follow/internal/source"
)

func TestKinds(t *testing.T) {
	for want, texts := range map[Kind][]string{
		Begin:      {"BEGIN", "XA START X'61',X'',1"},
		End:        {"COMMIT", "ROLLBACK"},
		EndXA:      {"XA END X'61',X'',1"},
		CommitXA:   {"XA COMMIT X'61',X'',1"},
		RollbackXA: {"XA ROLLBACK X'61',X'',1"},
		Harmless: {
			"ROLLBACK TO `a`", "SAVEPOINT `a`", "/* note */ grant select on *.* to u", "FLUSH PRIVILEGES",
			"ANALYZE TABLE users", "OPTIMIZE TABLE users", "SET PASSWORD FOR u = 'x'", "SET DEFAULT ROLE r TO u",
			"CREATE DATABASE shop", "ALTER DATABASE shop CHARACTER SET utf8mb4", "DROP USER users", "RENAME USER a TO b",
			"CREATE DEFINER=`table`@`%` TRIGGER g AFTER INSERT ON users FOR EACH ROW DELETE FROM users",
			"CREATE OR REPLACE ALGORITHM=UNDEFINED DEFINER=`a`@`b` SQL SECURITY DEFINER VIEW v AS SELECT * FROM users",
			"DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `users`",
			"INSERT INTO mysql.rds_heartbeat2(id, value) values (1, 2)", "DELETE FROM mysql.rds_sysinfo",
		},
		CreateTable: {
			"CREATE TABLE IF NOT EXISTS users (`select` int COMMENT 'select')",
			"CREATE TABLE copy LIKE users",
			"CREATE TABLE parts (id int) PARTITION BY LIST (id) (PARTITION p VALUES IN (1))",
		},
		Unknown: {
			"", "UPDATE v SET n = 1", "INSERT INTO mysql.user VALUES ()", "DELETE FROM rds_users", "SELECT `shop`.`f`()",
			"ANALYZE UPDATE users SET n = 1", "SET STATEMENT max_statement_time = 1 FOR DELETE FROM users",
			"/*!50000 DELETE FROM users */", "CREATE TABLE copy SELECT f()", "CREATE TEMPORARY TABLE copy AS (SELECT f())",
			"CREATE TABLE copy AS VALUES (f())", "TRUNCATE caf\xe9", "CREATE SOMETHING NEW", "/* never closed",
		},
	} {
		for _, text := range texts {
			if got := Parse(text, "shop", true).Kind; got != want {
				t.Errorf("%q is of kind %d, want %d", text, got, want)
			}
		}
	}
}

func TestChangedTables(t *testing.T) {
	users := source.TableName{Schema: "shop", Name: "users"}
	for _, c := range []struct {
		schema, text string
		want         bool
	}{
		{"shop", "TRUNCATE users", true},
		{"shop", "truncate/**/table`users`", true},
		{"shop", "# why\n-- and how\n--\nTRUNCATE \"users\"", true},
		{"shop", "/*!50000 ALTER TABLE*/ /*M!100100 users */ FORCE", true},
		{"shop", "TRUNCATE TABLE .users", true},
		{"shop", "CREATE OR REPLACE TABLE users (id int)", true},
		{"shop", "CREATE UNIQUE INDEX i ON users (email)", true},
		{"shop", "SET STATEMENT lock_wait_timeout = 1 FOR ALTER TABLE users FORCE", true},
		{"shop", "ALTER TABLE parts EXCHANGE PARTITION p WITH TABLE users", true},
		{"", "RENAME TABLE a.b TO a.c, a.new TO `shop` . users", true},
		{"shop", "TRUNCATE other.users", false},
		{"other", "TRUNCATE users", false},
		{"shop", "TRUNCATE /* users */ users2", false},
		{"shop", "TRUNCATE `old``users`", false},
		{"shop", "ALTER TABLE items COMMENT 'of \\' users'", false},
		{"shop", "ALTER TABLE items ADD FOREIGN KEY (owner_id) REFERENCES users (id)", false},
	} {
		s := Parse(c.text, c.schema, true)
		if s.Kind != ChangeTable || slices.Contains(s.Tables, users) != c.want {
			t.Errorf("%q in schema %q gives %+v", c.text, c.schema, s)
		}
	}
}

func TestDroppedSchema(t *testing.T) {
	for _, text := range []string{"DROP DATABASE IF EXISTS `shop`", "CREATE OR REPLACE SCHEMA shop"} {
		s := Parse(text, "other", true)
		if s.Kind != ChangeTable || !slices.Contains(s.Tables, source.TableName{Schema: "shop"}) {
			t.Errorf("%q gives %+v", text, s)
		}
	}
}
