package faults

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/pgproc"
)

const switchOverTimeout = time.Minute

// switchOver promotes a new standby without losing a commit. The old primary stays up, read-only
// and with its connections, until MaxLag has passed twice and a leader has caught up.
func switchOver(r *round, t target) error {
	old := r.database.server
	standby, err := old.Standby()
	if err != nil {
		return err
	}
	defer old.Stop()
	r.database.server = standby

	if err := promote(standby, old); err != nil {
		return err
	}
	r.database.relay.Redirect(standby.Addr)
	if err := r.announcePrimary(); err != nil {
		return err
	}
	time.Sleep(2*maxLag + t.lasts)
	return r.awaitFollowing()
}

func promote(standby, old *pgproc.Server) error {
	ctx, cancel := context.WithTimeout(context.Background(), switchOverTimeout)
	defer cancel()
	if err := old.MakeReadOnly(ctx); err != nil {
		return err
	}
	if err := awaitWriters(ctx, old); err != nil {
		return err
	}
	if err := standby.CatchUp(ctx, old); err != nil {
		return err
	}
	return standby.Promote(ctx)
}

// awaitWriters waits for the writers' open transactions, which may still commit on a server that
// has been made read-only.
func awaitWriters(ctx context.Context, server *pgproc.Server) error {
	conn, err := pgx.Connect(ctx, server.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	const query = `SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = $1
		AND xact_start < (SELECT backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()))`
	return child.Await("the writers of the old primary to finish", func(context.Context) bool {
		var done bool
		return conn.QueryRow(ctx, query, writersName).Scan(&done) == nil && done
	})
}
