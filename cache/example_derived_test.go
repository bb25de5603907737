package cache_test

import (
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/cache"
)

// A page is built from a cached user, and follows it with no tag, rule or Delete of its own.
func Example_derived() {
	client := cache.NewLocalClient()
	defer client.Close()
	users, err := cache.New(client, "users", cache.Options[int64, User]{TTL: time.Hour})
	check(err)
	pages, err := cache.New(client, "pages", cache.Options[int64, string]{TTL: time.Hour})
	check(err)

	getUser := users.Wrap(queryUser)
	getPage := pages.Wrap(func(ctx context.Context, id int64) (string, error) {
		u, err := getUser(ctx, id) // The page now depends on this user.
		return "Hello, " + u.Name, err
	})
	fmt.Println(getPage(ctx, 42))

	check(users.Set(ctx, 42, User{ID: 42, Name: "Countess"}))
	fmt.Println(getPage(ctx, 42))
	// Output:
	// query 42
	// Hello, Ada <nil>
	// Hello, Countess <nil>
}

// A loader needs an access token, but its result does not change when the token does.
func ExampleUntracked() {
	client := cache.NewLocalClient()
	defer client.Close()
	tokens, err := cache.New(client, "tokens", cache.Options[string, string]{TTL: time.Hour})
	check(err)
	rates, err := cache.New(client, "rates", cache.Options[string, float64]{TTL: time.Hour})
	check(err)
	logIn := func(context.Context, string) (string, error) { return "secret", nil }
	fetchRate := func(_ context.Context, currency, _ string) (float64, error) {
		fmt.Println("fetch", currency)
		return 1.25, nil
	}

	getRate := rates.Wrap(func(ctx context.Context, currency string) (float64, error) {
		token, err := tokens.GetOrLoad(cache.Untracked(ctx), "bank", logIn)
		if err != nil {
			return 0, err
		}
		return fetchRate(ctx, currency, token)
	})
	fmt.Println(getRate(ctx, "GBP"))

	check(tokens.Delete(ctx, "bank"))
	fmt.Println(getRate(ctx, "GBP"))
	// Output:
	// fetch GBP
	// 1.25 <nil>
	// 1.25 <nil>
}

// A loader reads a replica, except just after a write.
func ExampleRecentlyWritten() {
	client := cache.NewLocalClient()
	defer client.Close()
	users, err := cache.New(client, "users", cache.Options[int64, User]{TTL: time.Hour})
	check(err)
	queryPrimary := func(_ context.Context, id int64) (User, error) {
		fmt.Println("primary", id)
		return table[id], nil
	}
	queryReplica := func(_ context.Context, id int64) (User, error) {
		fmt.Println("replica", id)
		return table[id], nil
	}

	getUser := users.Wrap(func(ctx context.Context, id int64) (User, error) {
		if cache.RecentlyWritten(ctx) {
			return queryPrimary(ctx, id)
		}
		return queryReplica(ctx, id)
	})
	check(users.Delete(ctx, 42))
	for _, id := range []int64{42, 43} {
		_, err := getUser(ctx, id)
		check(err)
	}
	// Output:
	// primary 42
	// replica 43
}
