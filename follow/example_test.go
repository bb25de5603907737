package follow_test

import (
	"context"
	"database/sql"
	"log"
	"os"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/outbox"
	"github.com/corral/corral/follow/postgres"
)

var (
	ctx = context.Background()
	dsn = os.Getenv("DATABASE_URL")
	db  *sql.DB

	users *cache.Cache[int64, string]
	lists *cache.Cache[int64, []string]
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	_, err := db.ExecContext(ctx, postgres.SetupSQL("shop", "users", "items")) // as their owner
	check(err)

	f, err := follow.Start(postgres.Source(dsn), follow.Options{Name: "shop"}, // on every instance; one leads
		follow.Keys(users, "users", "id"),
		follow.Tags(lists, "items", func(r follow.Row) []string { return []string{"owner:" + r.Text("owner_id")} }))
	check(err)
	defer f.Close()
}

func ExampleRule_Ignore() {
	// Each login updates its user's row, and the cached name need not be removed for that.
	rule := follow.Keys(users, "users", "id").Ignore("last_login", "login_count")

	f, err := follow.Start(postgres.Source(dsn), follow.Options{Name: "shop"}, rule)
	check(err)
	defer f.Close()
}

func Example_outbox() {
	setup, err := outbox.SetupSQL(ctx, db, "shop", outbox.Table{Name: "users", Columns: []string{"id"}})
	check(err)
	_, err = db.ExecContext(ctx, setup) // as the table's owner
	check(err)

	f, err := follow.Start(outbox.Source(db, outbox.Options{}), follow.Options{Name: "shop"}, follow.Keys(users, "users", "id"))
	check(err)
	defer f.Close()
}
