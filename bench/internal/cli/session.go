package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/pprof"
	"time"

	"github.com/corral/corral/bench/internal/redisenv"
	"github.com/corral/corral/bench/internal/report"
)

// Run does a command's work, and adds the results to the Session's Report. The Report is written
// even if Run then fails.
type Run func(ctx context.Context, s *Session) error

// Execute is the body of the command called name. setup declares the command's
// own flags, and returns what runs once they are parsed.
func Execute(ctx context.Context, name string, args []string, stdout, stderr io.Writer, setup func(*Flags) Run) error {
	flags := &Flags{FlagSet: flag.NewFlagSet(program+" "+name, flag.ContinueOnError), secrets: make(map[string]string)}
	flags.SetOutput(io.Discard)
	s := newSession(flags, stdout, stderr)
	run := setup(flags)
	switch err := flags.parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(stdout, "Usage: %s [flags]\n\n", flags.Name())
		flags.SetOutput(stdout)
		flags.PrintDefaults()
		return err
	case err != nil:
		return usageError{err}
	}
	return s.run(ctx, run)
}

// A Session is one run of a command.
type Session struct {
	Report *report.Report
	Redis  *redisenv.Redis // Redis is nil unless the command called Flags.UseRedis.

	flags            *Flags
	stdout, stderr   io.Writer
	json             *bool
	html, cpuProfile *string
	started          time.Time
}

func newSession(f *Flags, stdout, stderr io.Writer) *Session {
	return &Session{
		flags:      f,
		stdout:     stdout,
		stderr:     stderr,
		json:       f.Bool("json", false, "print JSON in place of tables"),
		html:       f.File("html", "also write a page with charts to `file`"),
		cpuProfile: f.File("cpuprofile", "write a CPU profile of this process to `file`"),
	}
}

// Progress tells the user, on standard error, what is running now.
func (s *Session) Progress(format string, args ...any) {
	fmt.Fprintf(s.stderr, "%5.1fs  %s\n", time.Since(s.started).Seconds(), fmt.Sprintf(format, args...))
}

func (s *Session) run(ctx context.Context, run Run) (err error) {
	s.Report = report.New(s.flags.commandLine())
	s.started = time.Now()
	if s.flags.redis != nil {
		if s.Redis, err = redisenv.Open(ctx, *s.flags.redis); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, s.Redis.Close()) }()
		s.Report.Redis = s.Redis.Description
	}
	if *s.cpuProfile != "" {
		var profile bytes.Buffer
		if err := pprof.StartCPUProfile(&profile); err != nil {
			return err
		}
		defer func() {
			pprof.StopCPUProfile()
			err = cmp.Or(err, os.WriteFile(*s.cpuProfile, profile.Bytes(), 0o644))
		}()
	}
	err = run(ctx, s)
	if len(s.Report.Tables) == 0 {
		return err
	}
	return cmp.Or(err, s.write())
}

func (s *Session) write() error {
	write := s.Report.WriteText
	if *s.json {
		write = s.Report.WriteJSON
	}
	fmt.Fprintln(s.stderr) // A blank line separates the progress from the results.
	return errors.Join(write(s.stdout), writeFile(s.html, s.Report.WriteHTML), writeFile(s.flags.svg, s.Report.WriteSVG))
}

// writeFile writes the output of write to path, if a path is set. If write fails, an existing file
// is left unchanged.
func writeFile(path *string, write func(io.Writer) error) error {
	if path == nil || *path == "" {
		return nil
	}
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return fmt.Errorf("%s: %w", *path, err)
	}
	return os.WriteFile(*path, content.Bytes(), 0o644)
}
