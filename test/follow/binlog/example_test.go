package binlog_test

import (
	"context"
	"log"
	"os"
	"time"

	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/binlog"
)

// This is the example of docs/binlog.md. It is here because only this module depends on GORM.
func Example() {
	var client *cache.Client
	ctx, dsn := context.Background(), os.Getenv("DATABASE_DSN")
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}

	type User struct {
		gorm.Model
		Name string
	}

	db, err := gorm.Open(mysql.Open(dsn)) // such as "app:password@tcp(db:3306)/shop?parseTime=true"
	check(err)
	users, err := cache.New(client, "users", cache.Options[uint, User]{TTL: time.Hour, NotFound: gorm.ErrRecordNotFound})
	check(err)

	f, err := follow.Start(binlog.Source(dsn), follow.Options{Name: "shop"}, follow.Keys(users, "users", "id"))
	check(err)
	defer f.Close()

	user, err := users.GetOrLoad(ctx, 42, func(ctx context.Context, id uint) (User, error) {
		return gorm.G[User](db).Where("id = ?", id).First(ctx)
	})
	check(err)
	check(db.Model(&user).Update("name", "Ada").Error) // The follower removes user 42 on every instance.
}
