// Package pgtest gives a test its own PostgreSQL.
package pgtest

import (
	"errors"
	"testing"

	"github.com/corral/corral/internal/testenv/pgproc"
	"github.com/corral/corral/internal/testenv/redistest"
)

// Start is like Server, but returns only the URL.
func Start(t testing.TB) (url string) { return Server(t).URL }

// Server starts a PostgreSQL that ends with the test. If PostgreSQL is not installed, it skips the
// test, or fails it if CI=true.
func Server(t testing.TB, settings ...string) *pgproc.Server {
	t.Helper()
	server, err := pgproc.Start(settings...)
	Must(t, err)
	t.Cleanup(server.Stop)
	return server
}

// Must handles the error of pgproc.Start. It treats a missing PostgreSQL as Server does, and fails
// the test on any other error.
func Must(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, pgproc.ErrNoServer) {
		redistest.Missing(t, err)
	}
	redistest.Must(t, err)
}
