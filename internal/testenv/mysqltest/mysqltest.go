// Package mysqltest gives a test a MariaDB or MySQL.
package mysqltest

import (
	"errors"
	"testing"

	"github.com/corral/corral/internal/testenv/mysqlproc"
	"github.com/corral/corral/internal/testenv/redistest"
)

// Start starts a server, which the caller must stop. If none is installed, it skips the test, or
// fails it if CI=true.
func Start(t testing.TB, settings ...string) *mysqlproc.Server {
	t.Helper()
	server, err := mysqlproc.Start(settings...)
	if errors.Is(err, mysqlproc.ErrNoServer) {
		redistest.Missing(t, err)
	}
	redistest.Must(t, err)
	return server
}

// Server is like Start, but the server ends with the test.
func Server(t testing.TB, settings ...string) *mysqlproc.Server {
	t.Helper()
	server := Start(t, settings...)
	t.Cleanup(server.Stop)
	return server
}
