// Package pgtest gives a test its own PostgreSQL.
package pgtest

import (
	"errors"
	"testing"

	"github.com/corral/corral/internal/testenv/pgproc"
	"github.com/corral/corral/internal/testenv/redistest"
)

// Start returns the URL of a Server.
func Start(t testing.TB) (url string) { return Server(t).URL }

// Server returns one that ends with the test. Without PostgreSQL it skips the test, or fails it if
// CI=true.
func Server(t testing.TB, settings ...string) *pgproc.Server {
	t.Helper()
	server, err := pgproc.Start(settings...)
	Must(t, err)
	t.Cleanup(server.Stop)
	return server
}

// Must is for the error of pgproc.Start.
func Must(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, pgproc.ErrNoServer) {
		redistest.Missing(t, err)
	}
	redistest.Must(t, err)
}
