package following

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/internal/testenv/pgproc"
)

// A mode is how a commit reaches the caches.
type mode string

const (
	byReplication mode = "replication"
	byDelete      mode = "explicit Delete"
	byOutbox      mode = "outbox"
)

// Replication is first, so that a server that is not set up for it fails the run at once.
var modes = []mode{byReplication, byDelete, byOutbox}

// settings are the command's flags.
type settings struct {
	dsn                         *string
	instances, commits, writers *int
	duration, poll, timeout     *time.Duration
}

// Run runs the follow command with the flags in args.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	return cli.Execute(ctx, "follow", args, stdout, stderr, declare)
}

func declare(f *cli.Flags) cli.Run {
	f.UseRedis()
	set := settings{
		dsn:       f.Secret("postgres", "DSN", "`DSN` of a PostgreSQL with wal_level=logical (default: start one)"),
		instances: f.Count("instances", 4, 1, 64, "instances that read, each a process"),
		commits:   f.Count("commits", 300, 1, 100_000, "commits that are timed on the quiet database"),
		writers:   f.Count("writers", 8, 1, 1000, "connections that commit at full speed"),
		duration:  f.Time("duration", 10*time.Second, 3*floodGap, time.Hour, "how long the writers commit"),
		poll: f.Time("poll", 100*time.Microsecond, time.Microsecond, time.Second,
			"a reader's pause between reads of a row, on the quiet database"),
		timeout: f.RedisTimeout("how long Corral waits for Redis; raise it on a busy machine"),
	}
	return func(ctx context.Context, s *cli.Session) error {
		dsn := *set.dsn
		if dsn == "" {
			server, err := pgproc.Start()
			if err != nil {
				return fmt.Errorf("give -postgres, as none could be started: %w", err)
			}
			defer server.Stop()
			dsn = server.URL
		}
		quiet, flood := set.quietTable(), set.floodTable()
		for _, w := range modes {
			err := (&rig{Session: s, settings: set, mode: w}).use(ctx, dsn, func(r *rig) error {
				if err := r.measureQuiet(ctx, quiet); err != nil {
					return err
				}
				return r.measureUnderLoad(ctx, flood)
			})
			if err != nil {
				return fmt.Errorf("%s: %w", w, err)
			}
		}
		wantQuiet(quiet)
		wantUnderLoad(flood)
		s.Report.Add(quiet, flood)
		return nil
	}
}
