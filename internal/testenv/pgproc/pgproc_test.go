package pgproc

import (
	"errors"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/internal/testenv/redistest"
)

func TestCountsCallsAndLeavesNothing(t *testing.T) {
	s, err := Start("max_connections=17")
	if errors.Is(err, ErrNoServer) {
		redistest.Missing(t, err)
	}
	redistest.Must(t, err)
	defer s.Stop()

	var setting string
	for range 3 {
		redistest.Must(t, s.connected(t.Context(), func(conn *pgx.Conn) error {
			return conn.QueryRow(t.Context(), "SELECT current_setting('max_connections')").Scan(&setting)
		}))
	}
	redistest.Equal(t, "max_connections", setting, "17")
	calls, err := s.Calls(t.Context(), "current_setting")
	redistest.Must(t, err)
	redistest.Equal(t, "calls", calls, 3)

	s.Stop()
	_, err = os.Stat(s.dir)
	redistest.Equal(t, "its directory is gone", errors.Is(err, os.ErrNotExist), true)
}
