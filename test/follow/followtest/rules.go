package followtest

import (
	"context"
	"database/sql"
	"errors"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/testenv/redistest"
)

// loadNameBy returns a loader of users' names, whose keys are values of column.
func (f *Fleet) loadNameBy(column string) func(context.Context, string) (string, error) {
	return func(ctx context.Context, key string) (name string, err error) {
		query := "SELECT name FROM users WHERE " + column + " = '" + key + "'" // The tests' keys have no quotes.
		err = f.QueryRowContext(ctx, query).Scan(&name)
		return name, err
	}
}

// namesBy returns a function that reads a user's name through c, whose keys are values of column.
func namesBy(in *Instance, c *cache.Cache[string, string], column string) func(key string) string {
	return func(key string) string { return Read(in, c, key, in.Fleet.loadNameBy(column)) }
}

func checkColumnThatIgnoresCase(f *Fleet) {
	if f.OnPostgres() { // MySQL and MariaDB ignore case and accents by default.
		if f.Count("SELECT count(*) FROM pg_collation WHERE collprovider = 'i'") == 0 {
			f.T.Skip("this PostgreSQL was built without ICU")
		}
		f.Run("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
			"ALTER TABLE users ALTER email TYPE varchar(100) COLLATE loose")
	}
	in := f.Launch()
	byEmail := NewCache(in, "emails", cache.Options[string, string]{})
	in.Follow(follow.Keys(byEmail, "users", "email")).Synced()
	read := namesBy(in, byEmail, "email")
	wantAda := func(name string) {
		for _, email := range []string{"ada@example.com", "Ada@Example.com", "ÁDA@example.com"} {
			redistest.Equal(f.T, email, read(email), name)
		}
	}

	wantAda("Ada")
	redistest.Equal(f.T, "a bystander", read("Bob@example.com"), "Bob")
	f.Run("DELETE FROM users WHERE id = 1")
	in.Synced()
	wantAda(Absent)
	f.Run("INSERT INTO users VALUES (3, 'ADA@EXAMPLE.COM', 'Ada 2')")
	in.Synced()
	wantAda("Ada 2")
	WantLeft(in, byEmail, "[Bob@example.com]", "Bob@example.com")
}

func checkStringKeysOfANumber(f *Fleet) {
	in := f.Launch()
	byID := NewCache(in, "ids", cache.Options[string, string]{})
	in.Follow(follow.Keys(byID, "users", "id")).Synced()
	read := namesBy(in, byID, "id")
	ids := []string{"1", "001", "+1", " 1"}
	for _, id := range ids {
		redistest.Equal(f.T, "user "+id, read(id), "Ada")
	}
	redistest.Equal(f.T, "a bystander", read("002"), "Bob")
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	WantLeft(in.Synced(), byID, "[002]", append(ids, "002")...)
}

func checkNilForNoRow(f *Fleet) {
	type item struct{ Owner string }
	in := f.Launch()
	items := NewCache(in, "items", cache.Options[int, *item]{Tags: func(_ int, found *item) []string {
		if found == nil {
			return nil
		}
		return []string{"owner:" + found.Owner}
	}})
	in.Follow(follow.Tags(items, "items", ownerTags)).Synced()
	exists := func() bool {
		found, err := items.GetOrLoad(f.T.Context(), 1, func(ctx context.Context, _ int) (*item, error) {
			found := new(item)
			err := f.QueryRowContext(ctx, "SELECT owner_id FROM items WHERE id = 1").Scan(&found.Owner)
			if errors.Is(err, sql.ErrNoRows) {
				return nil, nil
			}
			return found, err
		})
		redistest.Must(f.T, err)
		return found != nil
	}

	redistest.Equal(f.T, "found before its insert", exists(), false)
	f.Run("INSERT INTO items VALUES (1, 7)")
	in.Synced()
	redistest.Equal(f.T, "found after it", exists(), true)
}

func checkIgnoredColumns(f *Fleet) {
	in := f.Launch()
	names := NewCache(in, "names", cache.Options[int, string]{})
	all := NewCache(in, "all", cache.Options[int, string]{})
	in.Follow(follow.Keys(names, "users", "id").Ignore("email", "missing"), follow.All(all, "users").Ignore("email")).Synced()
	wantLeft := func(statement, want string) {
		f.T.Helper()
		Fill(in, names, 1)
		Fill(in, all, 1)
		f.Run(statement)
		WantLeft(in.Synced(), names, want, 1)
		WantLeft(in, all, want, 1)
	}

	wantLeft("UPDATE users SET email = 'new@example.com' WHERE id = 1", "[1]")
	wantLeft("UPDATE users SET email = NULL, name = 'Ada' WHERE id = 1", "[1]")
	wantLeft("UPDATE users SET email = 'ada@example.com', name = 'Ada 2' WHERE id = 1", "[]")
	wantLeft("UPDATE users SET name = 'ADA 2' WHERE id = 1", "[]") // A collation may treat the two names as equal.
	wantLeft("DELETE FROM users WHERE id = 1", "[]")
	redistest.Equal(f.T, "Status", in.Status().Err, nil)
}
