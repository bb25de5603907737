package binlog_test

import (
	"context"
	"fmt"
	"os"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/follow/binlog"
)

// A password that expires, such as an IAM token, is fetched for each connection.
func ExampleNewSource() {
	source := binlog.NewSource("follower@tcp(db.example.com:3306)/shop?tls=true", binlog.Options{
		BeforeConnect: func(_ context.Context, config *mysql.Config) error {
			token, err := os.ReadFile("/run/secrets/database-token")
			config.Passwd = string(token)
			return err
		},
	})
	fmt.Println(source) // Give it to follow.Start.
	// Output: a MySQL source
}
