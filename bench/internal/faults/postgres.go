package faults

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/pgproc"
)

// postgresServer is the databaseServer for PostgreSQL.
type postgresServer struct{ *pgproc.Server }

func startPostgres() (databaseServer, error) {
	server, err := pgproc.Start()
	return postgresServer{server}, err
}

func (s postgresServer) addr() string { return s.Addr }

func (s postgresServer) restart() error { return s.Restart() }

func (s postgresServer) createTable(ctx context.Context, feed db.Feed) (service, follower db.VersionsAddress, _ error) {
	table, err := db.CreateVersions(ctx, db.PostgreSQL, s.URL, allKeys, 1)
	if err != nil {
		return service, follower, err
	}
	defer table.Close()
	return table.VersionsAddress, table.VersionsAddress, table.SetUp(ctx, feed)
}

// streamGreeting returns the parameter with which a client asks for a replication connection.
func (postgresServer) streamGreeting() (string, error) { return "replication", nil }

func (s postgresServer) promoteStandby(ctx context.Context) (databaseServer, error) {
	standby, err := s.Standby()
	if err != nil {
		return nil, err
	}
	if err := promote(ctx, standby, s.Server); err != nil {
		standby.Stop()
		return nil, err
	}
	return postgresServer{standby}, nil
}

func promote(ctx context.Context, standby, old *pgproc.Server) error {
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
