package db

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/internal/testenv/pgtest"
	"github.com/corral/corral/internal/testenv/redistest"
)

// endless opens a database with one connection, whose queries end only when they are cancelled.
func endless(t *testing.T, dsn string) Database {
	t.Helper()
	database, err := Open(t.Context(), Config{DSN: dsn, Rows: 1, RowSize: row.Size, Latency: time.Hour, Pool: 1, Instances: 1})
	redistest.Must(t, err)
	t.Cleanup(func() { redistest.Must(t, database.Close()) })
	return database
}

func begun(t *testing.T, database Database) int {
	t.Helper()
	n, err := database.Begun(t.Context())
	redistest.Must(t, err)
	return n
}

func TestCancelledQueryCountsAndFreesItsConnection(t *testing.T) {
	for name, start := range map[string]func(testing.TB) string{
		"simulated":  func(testing.TB) string { return "" },
		"PostgreSQL": pgtest.Start,
	} {
		t.Run(name, func(t *testing.T) {
			database := endless(t, start(t))
			conn, err := Connect(t.Context(), database.Address())
			redistest.Must(t, err)
			redistest.Equal(t, "queries at first", begun(t, database), 0)
			redistest.Eventually(t, "a second query on the one connection", func() bool {
				ctx, cancel := context.WithTimeout(t.Context(), 250*time.Millisecond)
				defer cancel()
				if _, err := conn.Rows(ctx, []int64{0}); err == nil {
					t.Fatal("an endless query ended")
				}
				return begun(t, database) >= 2
			})
		})
	}
}

func TestCancellationWithNoDeadlineFreesTheSimulatedConnection(t *testing.T) {
	database := endless(t, "")
	conn, err := Connect(t.Context(), database.Address())
	redistest.Must(t, err)
	for want := 1; want <= 2; want++ {
		ctx, cancel := context.WithCancel(t.Context())
		done := redistest.Go(func() error {
			_, err := conn.Rows(ctx, []int64{0})
			return err
		})
		redistest.Eventually(t, "a query on the one connection", func() bool { return begun(t, database) == want })
		cancel()
		redistest.Equal(t, "error", redistest.Receive(t, done), context.Canceled)
	}
}

func TestQueryPastItsDeadlineNeverBegins(t *testing.T) {
	database := endless(t, "")
	for range 100 { // The connection is free too, and select picks at random.
		_ = database.(*simulated).Query(Request{Deadline: time.Now().Add(-time.Second)}, nil)
	}
	redistest.Equal(t, "queries", begun(t, database), 0)
}
