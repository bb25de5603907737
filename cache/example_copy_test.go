package cache_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/redistest"
)

func ExampleCache_GetOrLoad_ownCopy() {
	rdb, stop := redistest.ForExample()
	defer stop()
	client, err := cache.NewClient(rdb, cache.ClientOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	roles, err := cache.New(client, "roles", cache.Options[string, []string]{TTL: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	load := func(context.Context, string) ([]string, error) { return []string{"reader"}, nil }

	mine, _ := roles.GetOrLoad(context.Background(), "ada", load)
	mine[0] = "admin"
	yours, _ := roles.GetOrLoad(context.Background(), "ada", load)
	fmt.Println(mine, yours)
	// Output: [admin] [reader]
}
