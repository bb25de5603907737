package pgproc

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/redistest"
)

func TestSwitchOverTwice(t *testing.T) {
	ctx := t.Context()
	primary, err := Start()
	if errors.Is(err, ErrNoServer) {
		redistest.Missing(t, err)
	}
	redistest.Must(t, err)
	defer primary.Stop()
	relay, err := faultnet.NewRelay(primary.Addr)
	redistest.Must(t, err)
	defer relay.Stop()
	url := strings.Replace(primary.URL, primary.Addr, relay.Addr().String(), 1)

	conn, err := pgx.Connect(ctx, url)
	redistest.Must(t, err)
	_, err = conn.Exec(ctx, "CREATE TABLE counter AS SELECT 0 AS n")
	redistest.Must(t, err)

	for want := 1; want <= 2; want++ {
		standby, err := primary.Standby()
		redistest.Must(t, err)
		defer standby.Stop()
		_, err = conn.Exec(ctx, "UPDATE counter SET n = n + 1")
		redistest.Must(t, err)

		redistest.Must(t, primary.MakeReadOnly(ctx))
		redistest.Must(t, standby.CatchUp(ctx, primary))
		redistest.Must(t, standby.Promote(ctx))
		relay.Redirect(standby.Addr)
		primary = standby

		_, err = conn.Exec(ctx, "UPDATE counter SET n = -1")
		if err == nil || !strings.Contains(err.Error(), "read-only") {
			t.Fatalf("a write on a connection to the old primary returned %v", err)
		}
		redistest.Must(t, conn.Close(ctx))

		conn, err = pgx.Connect(ctx, url)
		redistest.Must(t, err)
		var got int
		redistest.Must(t, conn.QueryRow(ctx, "UPDATE counter SET n = n RETURNING n").Scan(&got))
		redistest.Equal(t, "the counter on the new primary", got, want)
	}
	redistest.Must(t, conn.Close(ctx))
}
