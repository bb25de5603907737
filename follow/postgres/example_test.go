package postgres_test

import (
	"context"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/follow/postgres"
)

// A password that expires, such as an IAM token, is fetched for each connection.
func ExampleNewSource() {
	source := postgres.NewSource("postgres://follower@db.example.com/shop", postgres.Options{
		BeforeConnect: func(_ context.Context, config *pgx.ConnConfig) error {
			token, err := os.ReadFile("/run/secrets/database-token")
			config.Password = string(token)
			return err
		},
	})
	fmt.Println(source) // Give it to follow.Start.
	// Output: a PostgreSQL source
}
