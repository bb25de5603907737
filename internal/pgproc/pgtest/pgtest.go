// Package pgtest gives a test its own PostgreSQL.
package pgtest

import (
	"errors"
	"testing"

	"github.com/corral/corral/internal/pgproc"
	"github.com/corral/corral/internal/redistest"
)

// Start returns the URL of a server that ends with the test. Without PostgreSQL
// it skips the test, or fails it if CI=true.
func Start(t testing.TB) (url string) {
	t.Helper()
	server, err := pgproc.Start()
	if errors.Is(err, pgproc.ErrNoServer) {
		redistest.Missing(t, err)
	}
	redistest.Must(t, err)
	t.Cleanup(server.Stop)
	return server.URL
}
