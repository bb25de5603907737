package binlog_test

import (
	"fmt"
	"testing"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/testenv/mysqlproc"
	. "github.com/corral/corral/internal/testenv/redistest"
)

const postsTable = `CREATE TABLE posts (views int DEFAULT 0, body text, owner int DEFAULT 5, id int PRIMARY KEY, doc json);
	INSERT INTO posts VALUES (0, 'text', 4, 1, JSON_OBJECT('a', 1, 'b', REPEAT('b', 200))), (0, 'text', NULL, 2, NULL)`

// watchOwners adds a cache of posts whose keys are not the table's primary key.
func (w *tableWatcher) watchOwners() *tableWatcher {
	w.rules = append(w.rules, follow.Keys(w.addCache("owners"), "posts", "owner"))
	return w
}

func TestMinimalRowImages(t *testing.T) {
	t.Parallel()
	checkMinimalRowImages(newFleet(t, sharedServer(t)))
}

func checkMinimalRowImages(f *fleet) {
	const minimal = "SET binlog_row_image = MINIMAL; "
	w := newTableWatcher(f, postsTable,
		"CREATE TABLE heap (n int, id int); INSERT INTO heap VALUES (0, 1), (0, 2)",
		"CREATE TABLE counted (n int, id int AUTO_INCREMENT PRIMARY KEY)",
		"CREATE TABLE preset (n int, id int DEFAULT 3 PRIMARY KEY)",
	).watch("posts", "heap", "counted", "preset").watchIgnoring("posts", "views").start()

	w.want("posts: 1, ignoring posts: 1", minimal+"UPDATE posts SET body = 'new' WHERE id = 1")
	w.want(either("posts: 1 2 or posts: 1 2, ignoring posts: 1 2", "posts: 1 2"), minimal+"UPDATE posts SET views = views + 1")
	// The old row lacks the column, which must not look like a NULL that has stayed NULL.
	w.want("posts: 1, ignoring posts: 1", minimal+"UPDATE posts SET views = 7, body = NULL WHERE id = 1")
	w.want("posts: 2 3, ignoring posts: 2 3", minimal+"UPDATE posts SET id = 3 WHERE id = 2")
	w.want("posts: 3, ignoring posts: 3", minimal+"DELETE FROM posts WHERE id = 3")
	w.want("posts: 2, ignoring posts: 2", minimal+"INSERT INTO posts (id) VALUES (2)")
	w.want("posts: 2 or posts: 2, ignoring posts: 2", minimal+"INSERT INTO posts (id) VALUES (2) ON DUPLICATE KEY UPDATE views = 8")
	w.want("heap: 2", minimal+"UPDATE heap SET n = 1 WHERE id = 2")
	w.want("counted: 1 2", minimal+"INSERT INTO counted (n) VALUES (0), (0)")
	w.want("posts: 1 2, ignoring posts: 2", "BEGIN; UPDATE posts SET views = 10 WHERE id = 1; DELETE FROM posts WHERE id = 2; COMMIT")
	w.wantUndisturbed()
	w.want("preset: 3 or preset: all", minimal+"INSERT INTO preset (n) VALUES (0)")
}

// A statement can change columns that it does not name, and a rule with Ignore must notice.
func TestUnnamedColumnsInPartialImages(t *testing.T) {
	t.Parallel()
	const columns = " (id int PRIMARY KEY, seen int, "
	w := newTableWatcher(newFleet(t, sharedServer(t)),
		"CREATE TABLE replaced"+columns+"body text); INSERT INTO replaced VALUES (1, 0, 'text'), (2, 0, 'text')",
		"CREATE TABLE stamped"+columns+"at datetime(6) ON UPDATE NOW(6)); INSERT INTO stamped (id) VALUES (1), (2)",
		"CREATE TABLE triggered"+columns+"body text); INSERT INTO triggered (id) VALUES (1), (2)",
		"CREATE TRIGGER fill BEFORE UPDATE ON triggered FOR EACH ROW SET NEW.body = 'text'",
		"CREATE TABLE kept"+columns+"twice text AS (seen * 2) STORED); INSERT INTO kept (id) VALUES (1), (2)",
		"CREATE TABLE derived"+columns+"twice text AS (seen * 2) VIRTUAL); INSERT INTO derived (id) VALUES (1), (2)")
	tables := []string{"replaced", "stamped", "triggered", "kept", "derived"}
	for _, table := range tables {
		w.watchIgnoring(table, "seen")
	}
	w.start()

	for i, image := range []string{"MINIMAL", "NOBLOB"} {
		id := fmt.Sprint(i + 1)
		setting := "SET binlog_row_image = " + image + "; "
		w.want("ignoring replaced: "+id, setting+"REPLACE INTO replaced (id, seen) VALUES ("+id+", 1)")
		for _, table := range tables[1:] {
			w.want("ignoring "+table+": "+id, setting+"UPDATE "+table+" SET seen = 1 WHERE id = "+id)
		}
	}
	w.wantUndisturbed()
}

// A REPLACE that meets another unique key gives the row a new primary key, which it need not name.
func TestUnnamedKeysInMinimalImages(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)),
		"CREATE TABLE counted (id int AUTO_INCREMENT PRIMARY KEY, code int UNIQUE); INSERT INTO counted VALUES (1, 7)",
		"CREATE TABLE preset (id int DEFAULT 3 PRIMARY KEY, code int UNIQUE); INSERT INTO preset VALUES (1, 7)",
		idTable("moved"), "CREATE TRIGGER move BEFORE UPDATE ON moved FOR EACH ROW SET NEW.id = 4",
	).watch("counted", "preset", "moved").start()

	const minimal = "SET binlog_row_image = MINIMAL; "
	w.want("counted: 1 2", minimal+"REPLACE INTO counted (code) VALUES (7)")
	w.want("preset: 1 3 or preset: all", minimal+"REPLACE INTO preset (code) VALUES (7)")
	w.want("moved: 1 4", minimal+"UPDATE moved SET n = 1 WHERE id = 1")
}

func TestColumnsThatAnImageOmits(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), postsTable).watch("posts").watchIgnoring("posts", "views").watchOwners().start()

	const noBlob = "SET binlog_row_image = NOBLOB; "
	w.want("posts: 1, owners: 4"+either(" or posts: 1, ignoring posts: 1, owners: 4", ""), noBlob+"UPDATE posts SET views = 1 WHERE id = 1")
	w.want("posts: 1, ignoring posts: 1, owners: 4", noBlob+"UPDATE posts SET views = 2, body = NULL WHERE id = 1")
	w.want("posts: 1 3, ignoring posts: 1 3, owners: 4 5", noBlob+"UPDATE posts SET id = 3, owner = 5 WHERE id = 1")
	w.wantUndisturbed()

	// An omitted owner must not be taken for NULL, which would remove key 0 instead.
	const minimal = "SET binlog_row_image = MINIMAL; "
	w.want("posts: 3, owners: all"+either(" or posts: 3, ignoring posts: 3, owners: all", ""),
		minimal+"UPDATE posts SET views = 3 WHERE id = 3")
	w.AwaitErr("binlog_row_image")
	w.want("posts: 3, ignoring posts: 3, owners: all", minimal+"UPDATE posts SET owner = 4 WHERE id = 3")
	w.want("posts: 3, ignoring posts: 3, owners: all", minimal+"DELETE FROM posts WHERE id = 3")
	const inserted = "posts: 1, ignoring posts: 1, owners: "
	w.want(inserted+"all or "+inserted+"5", minimal+"INSERT INTO posts (id) VALUES (1)")
	w.want("posts: 1, owners: 5", "UPDATE posts SET views = 4 WHERE id = 1")
}

func TestPartialJSONUpdates(t *testing.T) {
	if mysqlproc.IsMariaDB() {
		t.Skip("only MySQL logs the difference between two JSON values")
	}
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), postsTable).watch("posts").watchIgnoring("posts", "views")
	docs := w.addCache("docs")
	w.rules = append(w.rules, follow.KeysFunc(docs, "posts", func(r follow.Row) ([]int64, error) {
		var a int64
		_, _ = fmt.Sscanf(r.Text("doc"), `{"a": %d`, &a) // A misread value must not cause a Clear.
		return []int64{a}, nil
	}))
	w.start()

	const partial = "SET binlog_row_value_options = PARTIAL_JSON; "
	const post = "posts: 1, ignoring posts: 1, "
	w.want(post+"docs: 1 2", "UPDATE posts SET doc = JSON_SET(doc, '$.a', 2) WHERE id = 1")
	w.want("posts: 1, docs: 2", partial+"UPDATE posts SET views = 1 WHERE id = 1")
	w.wantUndisturbed()
	w.want(post+"docs: all", partial+"UPDATE posts SET doc = JSON_SET(doc, '$.a', 3), views = 2 WHERE id = 1")
	w.AwaitErr("doc")
	w.want(post+"docs: all", partial+"UPDATE posts SET doc = JSON_REPLACE(doc, '$.a', 4, '$.b', REPEAT('c', 50)) WHERE id = 1")
	w.want(post+"docs: all", partial+"SET binlog_row_image = MINIMAL; UPDATE posts SET doc = JSON_REMOVE(doc, '$.b') WHERE id = 1")
	// An update that leaves the document as it was logs an empty difference.
	w.want("posts: 1, docs: 4 or posts: 1, docs: all or "+post+"docs: all",
		partial+"UPDATE posts SET doc = JSON_REMOVE(doc, '$.absent'), views = 3 WHERE id = 1")
	Equal(t, "terms as the leader", w.Log.Count("now leads"), 1)
}

// checkCompressedEvents needs a server that compresses its log.
func checkCompressedEvents(f *fleet) {
	w := newTableWatcher(f, postsTable, idTable("notes")).watch("posts", "notes").start()
	w.want("posts: 3", "INSERT INTO posts (id, body) VALUES (3, REPEAT('a', 5000))")
	w.want("posts: 3 4", "UPDATE posts SET id = 4 WHERE id = 3")
	w.want("posts: 4, notes: 1 2", `BEGIN; UPDATE notes SET n = 1 WHERE id = 1; SAVEPOINT a; DELETE FROM posts WHERE id = 4;
		DELETE FROM notes WHERE id = 2; COMMIT`)
	w.want("", "CREATE TABLE copy SELECT * FROM posts")
	w.wantMigration("notes", "TRUNCATE TABLE notes")
	w.want(w.everything(), "SET binlog_format = STATEMENT; UPDATE posts SET views = 1 WHERE body <> REPEAT('a', 5000)")
	w.wantUndisturbed()
}

// checkHugeRows needs a server that allows large packets. The protocol splits an event of over
// 16 MB into several packets, and the server splits a large statement into several events.
func checkHugeRows(f *fleet) {
	uncompressed := either("", "SET binlog_transaction_compression = OFF; ")
	w := newTableWatcher(f, "CREATE TABLE files (body longblob, id int PRIMARY KEY)",
		either("SET GLOBAL log_bin_compress = OFF", "DO 0")).watch("files").start()
	w.want("files: 1 2", uncompressed+"INSERT INTO files VALUES (REPEAT('a', 17000000), 1), ('b', 2)")
	w.want("files: 3 4 5", uncompressed+"SET @body = REPEAT('a', 9000); INSERT INTO files VALUES (@body, 3), (@body, 4), (@body, 5)")
	w.wantUndisturbed()
}

// TestOtherLogSettings runs its parts in turn on one server, whose log has full row metadata and is
// compressed.
func TestOtherLogSettings(t *testing.T) {
	t.Parallel()
	settings := either(
		[]string{"--log-bin-compress=ON", "--log-bin-compress-min-len=10", "--lower-case-table-names=1"},
		[]string{"--binlog-transaction-compression=ON", "--loose-innodb-native-foreign-keys=ON"})
	server := ownServer(t, append(settings, "--binlog-row-metadata=FULL", "--max-allowed-packet=64M")...)

	t.Run("compressed events", func(t *testing.T) { checkCompressedEvents(newFleet(t, server)) })
	t.Run("minimal images", func(t *testing.T) { checkMinimalRowImages(newFleet(t, server)) })
	t.Run("values", func(t *testing.T) { checkValuesAgainstTheOutbox(t, newFleet(t, server)) })
	t.Run("hidden columns", func(t *testing.T) { checkHiddenColumns(newFleet(t, server)) })
	t.Run("cascades", func(t *testing.T) { checkCascadeInTheEngine(newFleet(t, server)) })
	if mysqlproc.IsMariaDB() { // MySQL takes this setting only when its files are first made.
		t.Run("names that ignore case", func(t *testing.T) { checkNamesThatIgnoreCase(newFleet(t, server)) })
	}
	t.Run("huge rows", func(t *testing.T) { checkHugeRows(newFleet(t, server)) })
}
