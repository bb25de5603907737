package cache_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

type User struct {
	ID   int64
	Name string
	Team string
}

var table = map[int64]User{42: {42, "Ada", "red"}, 43: {43, "Grace", "blue"}}

func queryUser(_ context.Context, id int64) (User, error) {
	fmt.Println("query", id)
	if u, ok := table[id]; ok {
		return u, nil
	}
	return User{}, sql.ErrNoRows
}

func queryUsers(_ context.Context, ids []int64) (rows []User, err error) {
	fmt.Println("query", ids)
	for _, id := range ids {
		if u, ok := table[id]; ok {
			rows = append(rows, u)
		}
	}
	return rows, nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	rdb, stop := redistest.ForExample()
	defer stop()

	client, err := cache.NewClient(rdb, cache.ClientOptions{})
	check(err)
	defer client.Close()
	users, err := cache.New(client, "users", cache.Options[int64, User]{TTL: 10 * time.Minute})
	check(err)

	u, err := users.GetOrLoad(ctx, 42, queryUser) // L1, then L2, then one load for the whole fleet
	check(err)
	fmt.Println(u.Name)
	check(users.Delete(ctx, 42)) // after the database write has committed
	// Output:
	// query 42
	// Ada
}

// A unit test needs no Redis.
func ExampleNewLocalClient() {
	client := cache.NewLocalClient()
	defer client.Close()
	users, err := cache.New(client, "users", cache.Options[int64, User]{TTL: time.Minute})
	check(err)

	getUser := users.Wrap(queryUser)
	for range 2 {
		_, err := getUser(ctx, 7)
		fmt.Println(errors.Is(err, sql.ErrNoRows))
	}
	// Output:
	// query 7
	// true
	// true
}

func ExampleCache_GetOrLoadMany() {
	client := cache.NewLocalClient()
	defer client.Close()
	users, err := cache.New(client, "users", cache.Options[int64, User]{TTL: time.Minute})
	check(err)

	load := loader.FromSlice(queryUsers, func(u User) int64 { return u.ID })
	_, err = users.GetOrLoadMany(ctx, []int64{42}, load) // warm-up
	check(err)
	found, err := users.GetOrLoadMany(ctx, []int64{42, 43, 44}, load)
	fmt.Println(len(found), err)
	// Output:
	// query [42]
	// query [43 44]
	// 2 <nil>
}

func ExampleCache_DeleteTags() {
	client := cache.NewLocalClient()
	defer client.Close()
	users, err := cache.New(client, "users", cache.Options[int64, User]{
		TTL:  time.Minute,
		Tags: func(_ int64, u User) []string { return []string{"team:" + u.Team} },
	})
	check(err)
	check(users.SetMany(ctx, table))

	check(users.DeleteTags(ctx, "team:red"))
	left, err := users.GetMany(ctx, []int64{42, 43})
	fmt.Println(left, err)
	// Output: map[43:{43 Grace blue}] <nil>
}

func ExampleTrackStale() {
	client := cache.NewLocalClient()
	defer client.Close()
	users, err := cache.New(client, "users", cache.Options[int64, User]{
		TTL:          time.Millisecond,
		StaleIfError: time.Hour,
	})
	check(err)
	check(users.Set(ctx, 42, table[42]))
	time.Sleep(2 * time.Millisecond)

	ctx, wasStale := cache.TrackStale(ctx)
	u, err := users.GetOrLoad(ctx, 42, func(context.Context, int64) (User, error) {
		return User{}, errors.New("the database is down")
	})
	fmt.Println(u.Name, err, wasStale())
	// Output: Ada <nil> true
}

// No caller waits for a hot key after its first load.
func ExampleOptions_refresh() {
	client := cache.NewLocalClient()
	defer client.Close()
	users, err := cache.New(client, "users", cache.Options[int64, User]{
		TTL:                  time.Minute,
		RefreshAhead:         true,            // reload it shortly before it expires
		StaleWhileRevalidate: 5 * time.Second, // and cover for a reload that is late
	})
	check(err)

	u, err := users.GetOrLoad(ctx, 42, queryUser)
	fmt.Println(u.Name, err)
	// Output:
	// query 42
	// Ada <nil>
}

// An access token is cached until a minute before it expires.
func ExampleOptions_ttlFunc() {
	type Token struct {
		Secret  string
		Expires time.Time
	}
	client := cache.NewLocalClient()
	defer client.Close()
	tokens, err := cache.New(client, "tokens", cache.Options[string, Token]{
		TTLFunc: func(_ string, t Token) time.Duration { return time.Until(t.Expires) - time.Minute },
	})
	check(err)

	check(tokens.Set(ctx, "billing", Token{Expires: time.Now().Add(30 * time.Second)}))
	_, cached, err := tokens.Get(ctx, "billing")
	fmt.Println(cached, err)
	// Output: false <nil>
}

// A user is cached by id and by email, and one tag removes both.
func ExampleClient_DeleteTags() {
	client := cache.NewLocalClient()
	defer client.Close()
	tagsOf := func(u User) []string { return []string{fmt.Sprint("user:", u.ID)} }
	byID, err := cache.New(client, "users", cache.Options[int64, User]{
		TTL: time.Hour, Tags: func(_ int64, u User) []string { return tagsOf(u) },
	})
	check(err)
	byEmail, err := cache.New(client, "users-by-email", cache.Options[string, User]{
		TTL: time.Hour, Tags: func(_ string, u User) []string { return tagsOf(u) },
	})
	check(err)
	check(byID.Set(ctx, 42, table[42]))
	check(byEmail.Set(ctx, "ada@example.com", table[42]))

	check(client.DeleteTags(ctx, "user:42"))      // in every cache under the prefix that has Tags
	check(byEmail.Delete(ctx, "new@example.com")) // absence has no tags
	_, hasID, _ := byID.Get(ctx, 42)
	_, hasEmail, _ := byEmail.Get(ctx, "ada@example.com")
	fmt.Println(hasID, hasEmail)
	// Output: false false
}

type Page struct{ ETag, Body string }

// fetch imitates a GET with If-None-Match.
func fetch(_ context.Context, _, etag string) (_ Page, maxAge time.Duration, modified bool, _ error) {
	fmt.Printf("If-None-Match: %q\n", etag)
	if etag == "v1" {
		return Page{}, time.Hour, false, nil
	}
	return Page{"v1", "hello"}, time.Millisecond, true, nil
}

// A page lasts as long as its upstream says, and is then fetched again only if it has changed.
func ExamplePrevious() {
	client := cache.NewLocalClient()
	defer client.Close()
	pages, err := cache.New(client, "pages", cache.Options[string, Page]{TTL: time.Minute, StaleIfError: time.Hour})
	check(err)

	getPage := pages.Wrap(func(ctx context.Context, url string) (Page, error) {
		old, _ := cache.Previous[Page](ctx)
		page, maxAge, modified, err := fetch(ctx, url, old.ETag) // with If-None-Match
		cache.SetTTL(ctx, max(maxAge, time.Millisecond))         // zero would keep nothing
		if !modified {
			page = old
		}
		return page, err
	})
	for range 2 {
		fmt.Println(getPage(ctx, "/"))
		time.Sleep(2 * time.Millisecond)
	}
	// Output:
	// If-None-Match: ""
	// {v1 hello} <nil>
	// If-None-Match: "v1"
	// {v1 hello} <nil>
}
