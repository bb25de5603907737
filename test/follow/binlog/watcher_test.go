package binlog_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

// watchedKeys are the keys that a tableWatcher caches. No test changes row 9, so only a Clear
// removes them all.
var watchedKeys = []int64{1, 2, 3, 4, 5, 9}

// A tableWatcher follows tables by their column id, each with a cache of its own, and reports what
// a script removes from those caches. It always follows table users, too.
type tableWatcher struct {
	*followtest.Instance
	t      *testing.T
	name   string
	writer *sql.DB
	rules  []follow.Rule
	labels []string
	caches []*cache.Cache[int64, string]
}

// newTableWatcher runs the set-up scripts, and returns a watcher that does not follow yet.
func newTableWatcher(f *fleet, setUp ...string) *tableWatcher {
	f.T.Helper()
	w := &tableWatcher{Instance: f.Launch(), t: f.T, name: f.name, writer: connect(f.T, f.server.DSN("", f.name))}
	w.writer.SetMaxIdleConns(0) // One script's settings must not reach the next.
	w.labels = []string{"users"}
	w.caches = []*cache.Cache[int64, string]{w.Users}
	w.run(setUp...)
	return w
}

// idTable returns a script that creates a table with the rows 1, 2 and 3.
func idTable(name string) string {
	return fmt.Sprintf("CREATE TABLE %s (id int PRIMARY KEY, n int); INSERT INTO %[1]s VALUES (1, 0), (2, 0), (3, 0)", name)
}

// expand replaces {db} with the database's name, and the acute accent with a backtick, which a raw
// string cannot contain.
func (w *tableWatcher) expand(script string) string {
	return strings.NewReplacer("{db}", w.name, "´", "`").Replace(script)
}

// run runs each script on a new connection.
func (w *tableWatcher) run(scripts ...string) {
	w.t.Helper()
	for _, script := range scripts {
		if _, err := w.writer.Exec(w.expand(script)); err != nil {
			w.t.Fatalf("%.300s: %v", script, err)
		}
	}
}

func (w *tableWatcher) addCache(label string) *cache.Cache[int64, string] {
	c := followtest.NewCache(w.Instance, fmt.Sprint("watched", len(w.caches)), cache.Options[int64, string]{})
	w.labels = append(w.labels, label)
	w.caches = append(w.caches, c)
	return c
}

func (w *tableWatcher) watch(tables ...string) *tableWatcher {
	for _, table := range tables {
		w.rules = append(w.rules, follow.Keys(w.addCache(table), w.expand(table), "id"))
	}
	return w
}

// watchIgnoring adds a cache whose rule ignores columns. Its label is "ignoring" and the table.
func (w *tableWatcher) watchIgnoring(table string, columns ...string) *tableWatcher {
	w.rules = append(w.rules, follow.Keys(w.addCache("ignoring "+table), table, "id").Ignore(columns...))
	return w
}

func (w *tableWatcher) start() *tableWatcher {
	w.t.Helper()
	w.Follow(w.rules...).Synced()
	return w
}

func (w *tableWatcher) fill() {
	for _, c := range w.caches {
		followtest.Fill(w.Instance, c, watchedKeys...)
	}
}

// removed describes the keys that have left since fill, such as "users: 1 2, items: all".
func (w *tableWatcher) removed() string {
	var parts []string
	for i, c := range w.caches {
		var gone []string
		for _, key := range watchedKeys {
			if !followtest.Has(w.Instance, c, key) {
				gone = append(gone, fmt.Sprint(key))
			}
		}
		if len(gone) == len(watchedKeys) {
			gone = []string{"all"}
		}
		if len(gone) > 0 {
			parts = append(parts, w.labels[i]+": "+strings.Join(gone, " "))
		}
	}
	return strings.Join(parts, ", ")
}

// everything is what removed returns once every cache has been cleared.
func (w *tableWatcher) everything() string { return strings.Join(w.labels, ": all, ") + ": all" }

// wantRemoved waits for a Sync, and checks what has left since fill. Where the source has a choice,
// want lists the alternatives with " or " between them.
func (w *tableWatcher) wantRemoved(cause, want string) {
	w.t.Helper()
	if err := w.TrySync(); err != nil {
		w.t.Fatalf("Sync after %.300s: %v", cause, err)
	}
	got := w.removed()
	for alternative := range strings.SplitSeq(want, " or ") {
		if got == alternative {
			return
		}
	}
	w.t.Errorf("%.300s\nremoved %q, want %q", cause, got, want)
}

// want checks what the scripts remove from full caches.
func (w *tableWatcher) want(removed string, scripts ...string) {
	w.t.Helper()
	w.fill()
	w.run(scripts...)
	w.wantRemoved(strings.Join(scripts, "; "), removed)
}

// wantUndisturbed checks that no rule has failed, and that the follower has never had to connect
// again, which would hide a change that it cannot read.
func (w *tableWatcher) wantUndisturbed() {
	w.t.Helper()
	Equal(w.t, "the error in Status", w.Status().Err, nil)
	Equal(w.t, "terms as the leader", w.Log.Count("now leads"), 1)
}
