// Command instance is built once with each release. It takes a Redis address, and answers
// the lines "get KEY", "hold KEY", "set KEY", "delete KEY", "clear", "value KIND", "lock KIND" and
// "unlock" with a line each. Lines that start with "site" are for site.go.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strings"
	"time"
	_ "time/tzdata"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/lock"
)

type key struct{ Tenant, Name string }

type Audit struct{ By string }

type person struct {
	*Audit
	Born, Seen time.Time
	Extra      any
	Visits     map[time.Time]int
}

var india = time.FixedZone("IST", 19800)

func load(_ context.Context, k key) (person, error) {
	born := time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC)
	p := person{Audit: &Audit{os.Getenv("TZ")}, Born: born, Seen: born.Local(), Extra: 300}
	switch k.Name {
	case "visitor":
		p.Visits = map[time.Time]int{born.In(india): 1}
	case "neighbour":
		p.Visits = map[time.Time]int{born.Local(): 2}
	}
	return p, nil
}

func main() {
	ctx := context.Background()
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	rdb := redis.NewClient(&redis.Options{Addr: os.Args[1]})
	client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: 20 * time.Second, Logger: logger})
	check(err)
	defer client.Close()
	opts := cache.Options[key, person]{TTL: time.Hour, LocalBytes: -1}
	setReplicaLag(&opts, -1) // The tests count this cache's loads, however long they take.
	people, err := cache.New(client, "people", opts)
	check(err)
	locks, err := lock.NewClient(rdb, lock.Options{Timeout: 20 * time.Second, Logger: logger})
	check(err)
	read, write := locks.ReadWrite("rw")
	mutexes := map[string]*lock.Mutex{"fair": locks.Fair("fair"), "read": read, "write": write}
	var lease *lock.Lease
	website := site{rdb: rdb, logger: logger}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		command, name, _ := strings.Cut(lines.Text(), " ")
		switch command {
		case "delete":
			fmt.Println(people.Delete(ctx, key{"t", name}))
			continue
		case "set":
			fmt.Println(people.Set(ctx, key{"t", name}, person{Audit: &Audit{"Set"}}))
			continue
		case "value":
			fresh, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: 20 * time.Second, Logger: logger}) // Its L1 is empty.
			check(err)
			fmt.Println(readValue(fresh, name))
			check(fresh.Close())
			continue
		case "site":
			fmt.Println(website.answer(ctx, strings.Fields(name)))
			continue
		case "clear":
			fmt.Println(people.Clear(ctx))
			continue
		case "lock":
			lease, err = mutexes[name].Lock(ctx)
			fmt.Println(err)
			continue
		case "unlock":
			fmt.Println(lease.Unlock(ctx))
			continue
		}
		before, load := people.Stats().Loads, load
		if command == "hold" { // The load blocks until the next line.
			load = func(ctx context.Context, _ key) (person, error) {
				fmt.Println("loading")
				lines.Scan()
				return person{Audit: &Audit{"Hold"}}, ctx.Err()
			}
		}
		p, err := people.GetOrLoad(ctx, key{"t", name}, load)
		check(err)
		const day = "Jan 2 -0700"
		fmt.Printf("%d loads, by %s: born %s, seen %s, %T %v, visits %d %d\n", people.Stats().Loads-before, p.By,
			p.Born.Format(day), p.Seen.Format(day), p.Extra, p.Extra, p.Visits[p.Born.In(india)], p.Visits[p.Born.Local()])
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
