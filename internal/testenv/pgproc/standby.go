package pgproc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/internal/testenv/child"
)

const pollInterval = 5 * time.Millisecond

// Standby starts a streaming standby of s, with the same password, and with settings added to those
// of s. The caller must stop it. It uses no replication slot, and has none of the slots of s.
func (s *Server) Standby(settings ...string) (*Server, error) {
	standby := &Server{bin: s.bin, password: s.password, settings: slices.Concat(s.settings, settings)}
	if err := standby.start(func() error { return standby.copyData(s) }); err != nil {
		standby.Stop()
		return nil, fmt.Errorf("starting a standby of PostgreSQL: %w", err)
	}
	return standby, nil
}

func (s *Server) copyData(primary *Server) error {
	cmd := s.command("pg_basebackup", "--pgdata=data", "--write-recovery-conf", "--checkpoint=fast",
		"--no-sync", "--no-manifest", "--dbname=postgres://postgres@"+primary.Addr+"?sslmode=disable")
	cmd.Env = append(os.Environ(), "PGPASSWORD="+primary.password)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("pg_basebackup: %w: %s", err, child.Tail(out))
	}
	return nil
}

// CatchUp returns once the standby s has replayed all that primary had flushed before the call.
// That includes every commit that was acknowledged, unless synchronous_commit is off.
func (s *Server) CatchUp(ctx context.Context, primary *Server) error {
	var position string
	err := primary.connected(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn()::text").Scan(&position)
	})
	if err != nil {
		return err
	}
	return s.connected(ctx, func(conn *pgx.Conn) error {
		return await(ctx, conn, "SELECT pg_last_wal_replay_lsn() >= $1::text::pg_lsn", position)
	})
}

// PauseReplay returns once the standby s has stopped applying the primary's changes. It goes on
// answering queries, with the data that it has.
func (s *Server) PauseReplay(ctx context.Context) error {
	return s.connected(ctx, func(conn *pgx.Conn) error {
		if _, err := conn.Exec(ctx, "SELECT pg_wal_replay_pause()"); err != nil {
			return err
		}
		return await(ctx, conn, "SELECT pg_get_wal_replay_pause_state() = 'paused'")
	})
}

// ResumeReplay undoes PauseReplay.
func (s *Server) ResumeReplay(ctx context.Context) error {
	return s.connected(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SELECT pg_wal_replay_resume()")
		return err
	})
}

// Promote makes the standby s a primary, and returns once it accepts writes. What s has not
// received by then is lost to it, so a planned switch-over calls CatchUp first.
func (s *Server) Promote(ctx context.Context) error {
	return s.connected(ctx, func(conn *pgx.Conn) error {
		var promoted bool
		if err := conn.QueryRow(ctx, "SELECT pg_promote()").Scan(&promoted); err != nil {
			return err
		}
		if !promoted {
			return errors.New("the standby was not promoted within a minute")
		}
		return nil
	})
}

// MakeReadOnly sets default_transaction_read_only and reloads the configuration, as an operator
// does to the old primary in a switch-over. Connections stay open, and transactions that have
// already begun may still write. A standby that is made later inherits the setting.
func (s *Server) MakeReadOnly(ctx context.Context) error {
	return s.connected(ctx, func(conn *pgx.Conn) error {
		if _, err := conn.Exec(ctx, "ALTER SYSTEM SET default_transaction_read_only = on"); err != nil {
			return err
		}
		if _, err := conn.Exec(ctx, "SELECT pg_reload_conf()"); err != nil {
			return err
		}
		return await(ctx, conn, "SELECT current_setting('default_transaction_read_only')::bool")
	})
}

// await repeats a query until it returns true or ctx ends.
func await(ctx context.Context, conn *pgx.Conn, query string, args ...any) error {
	for {
		var done bool
		if err := conn.QueryRow(ctx, query, args...).Scan(&done); err != nil || done {
			return err
		}
		time.Sleep(pollInterval)
	}
}
