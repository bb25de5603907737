package following

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/corral/corral/bench/internal/cli"
)

// settings are the command's flags.
type settings struct {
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
		instances: f.Count("instances", 4, 1, 64, "instances that read, each a process"),
		commits:   f.Count("commits", 300, 1, 100_000, "commits that are timed on the quiet database"),
		writers:   f.Count("writers", 8, 1, 1000, "connections that commit at full speed"),
		duration:  f.Time("duration", 10*time.Second, 3*floodGap, time.Hour, "how long the writers commit"),
		poll: f.Time("poll", 100*time.Microsecond, time.Microsecond, time.Second,
			"a reader's pause between reads of a row, on the quiet database"),
		timeout: f.RedisTimeout("how long Corral waits for Redis; raise it on a busy machine"),
	}
	var names []string
	dsns := make(map[string]*string)
	for _, d := range databases {
		names = append(names, d.flag)
		dsns[d.flag] = f.Secret(d.flag, "DSN", d.usage)
	}
	picked := f.Only(names)

	return func(ctx context.Context, s *cli.Session) error {
		var missing []string
		for _, d := range databases {
			if !picked(d.flag) {
				continue
			}
			err := set.measure(ctx, s, d, *dsns[d.flag])
			if errors.Is(err, d.notInstalled) {
				s.Progress("skipped: %v", err)
				missing = append(missing, "-"+d.flag)
			} else if err != nil {
				return err
			}
		}
		if len(s.Report.Tables) == 0 {
			return fmt.Errorf("give %s, as no server is installed", strings.Join(missing, " or "))
		}
		return nil
	}
}

// measure measures every mode of d on one server, and adds the results to the report. If dsn is
// empty, it starts the server.
func (set settings) measure(ctx context.Context, s *cli.Session, d database, dsn string) error {
	if dsn == "" {
		started, stop, err := d.start()
		if err != nil {
			return err
		}
		defer stop()
		dsn = started
	}
	quiet, flood := set.quietTable(d), set.floodTable(d)
	var description string
	for _, m := range append([]mode{d.preferred}, d.others...) {
		err := (&rig{Session: s, settings: set, mode: m}).use(ctx, d.engine, dsn, func(r *rig) (err error) {
			if description, err = r.table.Description(ctx); err != nil {
				return err
			}
			if err := r.measureQuiet(ctx, quiet); err != nil {
				return err
			}
			return r.measureUnderLoad(ctx, flood)
		})
		if err != nil {
			return fmt.Errorf("%s, %s: %w", d.engine, m, err)
		}
	}
	wantQuiet(quiet, d.preferred)
	wantUnderLoad(flood, d.preferred)
	s.Report.Add(quiet, flood)
	if s.Report.Database != "" {
		s.Report.Database += "; "
	}
	s.Report.Database += description
	return nil
}
