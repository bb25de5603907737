package outbox

import (
	"strings"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/outbox"
	. "github.com/corral/corral/test/follow/followtest"
)

// followPosts follows a table with a rule that ignores its column views. It returns a check of
// whether a statement removes post 1.
func (s *site) followPosts() (_ *Instance, wantRemoved func(statement string, want bool)) {
	a := s.Launch()
	c := NewCache(a, "posts", cache.Options[int, string]{})
	a.Follow(follow.Keys(c, "posts", "id").Ignore("views"))
	return a, func(statement string, want bool) {
		s.T.Helper()
		Fill(a.Synced(), c, 1, 2)
		s.Run(statement)
		left := "[1 2]"
		if want {
			left = "[2]"
		}
		WantLeft(a.Synced(), c, left, 1, 2)
	}
}

const view = "UPDATE posts SET views = views + 1"

func TestIgnoreSeesChangesOfColumnsThatAreNotRecorded(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.Run("CREATE TABLE posts (id int PRIMARY KEY, views int, title varchar(20), score "+s.either("real", "float")+", extra json)",
			"INSERT INTO posts VALUES (1, 0, 'hello', 1.0000001, NULL)")
		s.setUp(users, outbox.Table{Name: "posts"})
		a, wantRemoved := s.followPosts()
		wantRemoved(view, false)
		for _, change := range []string{"title = 'HELLO'", "title = 'HELLO '", "title = NULL", "score = 1.0000002", "extra = '[]'"} {
			wantRemoved(view+", "+change, true)
		}

		// The triggers know nothing of a new column until the set-up runs again.
		s.Run("ALTER TABLE posts ADD likes int")
		wantRemoved(view+", likes = 1", true)
		wantRemoved(view, true)
		if a.Log.Count("not made for its present columns") != 1 {
			t.Error("the log does not say once why the update was not ignored")
		}
		s.setUp(outbox.Table{Name: "posts"})
		wantRemoved(view, false)
		wantRemoved(view+", likes = 2", true)
	})
}

func TestIgnoreBesideALargeValueOnPostgres(t *testing.T) {
	s := on(t, onPostgres)
	s.Run("CREATE TABLE posts (id int PRIMARY KEY, views int, body text)", "ALTER TABLE posts ALTER body SET STORAGE EXTERNAL",
		"INSERT INTO posts VALUES (1, 0, '"+strings.Repeat("x", 9000)+"')")
	s.setUp(users, outbox.Table{Name: "posts"})
	a, wantRemoved := s.followPosts()
	wantRemoved(view, true)
	if a.Log.Count("set CompareLarge") != 1 {
		t.Error("the log does not say once why the update was not ignored")
	}
	s.setUp(outbox.Table{Name: "posts", CompareLarge: true})
	wantRemoved(view, false)
	wantRemoved(view+", body = upper(body)", true)
}

func TestIgnoreWithAProgramsOwnRows(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.Run("CREATE TABLE posts (id int PRIMARY KEY, views int, title text)")
		s.setUp(users)
		s.opts.WithoutTriggers = []string{"posts"}
		_, wantRemoved := s.followPosts()
		const insert = "INSERT INTO shop_outbox (table_name, old_row, new_row) VALUES ('posts', "
		wantRemoved(insert+`'{"id": 1, "views": 0, "title": "a"}', '{"id": 1, "views": 1, "title": "a"}')`, false)
		wantRemoved(insert+`'{"id": 1, "views": 0, "title": "a"}', '{"id": 1, "views": 1, "title": "b"}')`, true)
		wantRemoved(insert+`'{"id": 1, "views": 0}', '{"id": 1, "views": 1}')`, true)
	})
}
