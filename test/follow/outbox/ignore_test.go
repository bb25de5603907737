package outbox

import (
	"strings"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/outbox"
	. "github.com/corral/corral/test/follow/followtest"
)

// followPosts follows table posts with a rule that ignores the column views. wantRemoved runs a
// statement, and checks whether it removes post 1.
func (f *fixture) followPosts() (_ *Instance, wantRemoved func(statement string, want bool)) {
	a := f.Launch()
	c := NewCache(a, "posts", cache.Options[int, string]{})
	a.Follow(follow.Keys(c, "posts", "id").Ignore("views"))
	return a, func(statement string, want bool) {
		f.T.Helper()
		Fill(a.Synced(), c, 1, 2)
		f.Run(statement)
		left := "[1 2]"
		if want {
			left = "[2]"
		}
		WantLeft(a.Synced(), c, left, 1, 2)
	}
}

const view = "UPDATE posts SET views = views + 1"

func TestIgnoreSeesChangesOfColumnsThatAreNotRecorded(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.Run("CREATE TABLE posts (id int PRIMARY KEY, views int, title varchar(20), score "+f.either("real", "float")+", extra json)",
			"INSERT INTO posts VALUES (1, 0, 'hello', 1.0000001, NULL)")
		f.setUp(users, outbox.Table{Name: "posts"})
		a, wantRemoved := f.followPosts()
		wantRemoved(view, false)
		for _, change := range []string{"title = 'HELLO'", "title = 'HELLO '", "title = NULL", "score = 1.0000002", "extra = '[]'"} {
			wantRemoved(view+", "+change, true)
		}

		// The triggers know nothing of a new column until the set-up runs again.
		f.Run("ALTER TABLE posts ADD likes int")
		wantRemoved(view+", likes = 1", true)
		wantRemoved(view, true)
		if a.Log.Count("not made for its present columns") != 1 {
			t.Error("the log does not say once why the update was not ignored")
		}
		f.setUp(outbox.Table{Name: "posts"})
		wantRemoved(view, false)
		wantRemoved(view+", likes = 2", true)
	})
}

func TestIgnoreBesideALargeValueOnPostgres(t *testing.T) {
	f := on(t, onPostgres)
	f.Run("CREATE TABLE posts (id int PRIMARY KEY, views int, body text)", "ALTER TABLE posts ALTER body SET STORAGE EXTERNAL",
		"INSERT INTO posts VALUES (1, 0, '"+strings.Repeat("x", 9000)+"')")
	f.setUp(users, outbox.Table{Name: "posts"})
	a, wantRemoved := f.followPosts()
	wantRemoved(view, true)
	if a.Log.Count("set CompareLarge") != 1 {
		t.Error("the log does not say once why the update was not ignored")
	}
	f.setUp(outbox.Table{Name: "posts", CompareLarge: true})
	wantRemoved(view, false)
	wantRemoved(view+", body = upper(body)", true)
}

func TestIgnoreWithAProgramsOwnRows(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.Run("CREATE TABLE posts (id int PRIMARY KEY, views int, title text)")
		f.setUp(users)
		f.opts.WithoutTriggers = []string{"posts"}
		_, wantRemoved := f.followPosts()
		const insert = "INSERT INTO shop_outbox (table_name, old_row, new_row) VALUES ('posts', "
		wantRemoved(insert+`'{"id": 1, "views": 0, "title": "a"}', '{"id": 1, "views": 1, "title": "a"}')`, false)
		wantRemoved(insert+`'{"id": 1, "views": 0, "title": "a"}', '{"id": 1, "views": 1, "title": "b"}')`, true)
		wantRemoved(insert+`'{"id": 1, "views": 0}', '{"id": 1, "views": 1}')`, true)
	})
}
