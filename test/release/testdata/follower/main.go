// Command follower is built once with each release. It takes a Redis address, a PostgreSQL URL and
// a source, "replication" or "outbox". It answers each of these lines with a line:
//
//	setup    sets the source up for the table users
//	start    starts a follower
//	close    closes it
//	sync     calls Sync, and says whether this instance leads
//	get ID   reads a user through a cache with a Keys rule, and through one with a Tags rule
package main

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"log"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/outbox"
	"github.com/corral/corral/follow/postgres"
)

// maxLag is long, so that no entry goes stale on a busy machine, and only a removal causes a load.
const maxLag = time.Minute

type service struct {
	url, source  string
	db           *sql.DB
	byKey, byTag *cache.Cache[int, string]
	follower     *follow.Follower
}

func main() {
	rdb := redis.NewClient(&redis.Options{Addr: os.Args[1]})
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: 20 * time.Second, Logger: logger})
	check(err)

	s := &service{url: os.Args[2], source: os.Args[3]}
	s.db, err = sql.Open("pgx", s.url)
	check(err)
	opts := cache.Options[int, string]{TTL: time.Hour, MaxLag: maxLag}
	// Without this, an entry would also end soon after each removal. The last release lacks it.
	if replicaLag := reflect.ValueOf(&opts).Elem().FieldByName("ReplicaLag"); replicaLag.IsValid() {
		replicaLag.SetInt(-1)
	}
	s.byKey, err = cache.New(client, "by-key", opts)
	check(err)
	opts.Tags = func(id int, _ string) []string { return []string{fmt.Sprint(id)} }
	s.byTag, err = cache.New(client, "by-tag", opts)
	check(err)

	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(s.answer(context.Background(), lines.Text()))
	}
}

func (s *service) answer(ctx context.Context, line string) any {
	switch command, operand, _ := strings.Cut(line, " "); command {
	case "setup":
		return s.setUp(ctx)
	case "start":
		return s.start()
	case "close":
		return s.follower.Close()
	case "sync":
		if err := s.follower.Sync(ctx); err != nil {
			return err
		}
		return fmt.Sprint("leader: ", s.follower.Status().Leader)
	default:
		var id int
		_, err := fmt.Sscan(operand, &id)
		check(err)
		return s.get(ctx, s.byKey, id) + ", " + s.get(ctx, s.byTag, id)
	}
}

func (s *service) setUp(ctx context.Context) (err error) {
	setup := postgres.SetupSQL("shop", "users")
	if s.source == "outbox" {
		setup, err = outbox.SetupSQL(ctx, s.db, "shop", outbox.Table{Name: "users"})
		if err != nil {
			return err
		}
	}
	_, err = s.db.ExecContext(ctx, setup)
	return err
}

func (s *service) start() (err error) {
	source := postgres.Source(s.url)
	if s.source == "outbox" {
		source = outbox.Source(s.db, outbox.Options{})
	}
	s.follower, err = follow.Start(source, follow.Options{Name: "shop"},
		follow.Keys(s.byKey, "users", "id"),
		follow.Tags(s.byTag, "users", func(r follow.Row) []string { return []string{r.Text("id")} }))
	return err
}

// get returns a user's name, after "hit" or "load".
func (s *service) get(ctx context.Context, c *cache.Cache[int, string], id int) string {
	before := c.Stats().Loads
	name, err := c.GetOrLoad(ctx, id, func(ctx context.Context, id int) (name string, err error) {
		err = s.db.QueryRowContext(ctx, "SELECT name FROM users WHERE id = $1", id).Scan(&name)
		return name, err
	})
	check(err)
	if c.Stats().Loads > before {
		return "load " + name
	}
	return "hit " + name
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
