// Corral inspects and repairs the caches and locks that the library keeps in Redis. Run corral -h
// for its commands.
//
// The function run parses the arguments, connects, and calls the command, which is a method of
// session in the file of that name. The commands that delete are in write.go. A command's result is
// a report, which printer.go shows as a table or as JSON.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

func main() {
	logging.Disable() // The log of go-redis quotes the server, which may quote a password.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal then kills the process.
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr, os.Getenv))
}

// noLog silences the library's clients, because all output must pass through the printer.
var noLog = slog.New(slog.DiscardHandler)

type command struct {
	name, operands           string
	minOperands, maxOperands int
	run                      func(s *session, ctx context.Context, operands []string) error
}

var commands = []command{
	{"caches", "", 0, 0, (*session).caches},
	{"get", "CACHE KEY", 2, 2, (*session).get},
	{"del", "CACHE [KEY...]", 1, math.MaxInt, (*session).del},
	{"del-tags", "CACHE [TAG...]", 1, math.MaxInt, (*session).delTags},
	{"clear", "CACHE", 1, 1, (*session).clear},
	{"watch", "[CACHE]", 0, 1, (*session).watch},
	{"followers", "", 0, 0, (*session).followers},
	{"lock", "NAME", 1, 1, (*session).lock},
	{"unlock", "NAME", 1, 1, (*session).unlock},
	{"doctor", "", 0, 0, (*session).doctor},
}

// A session is one run of a command.
type session struct {
	options
	*printer
	stdin io.Reader
	rdb   redis.UniversalClient
}

// A usageError is a mistake in the arguments, for which the exit status is 2.
type usageError struct{ error }

func usageErrorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// run is the whole program, and returns its exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer, env func(string) string) int {
	s := &session{stdin: stdin, printer: &printer{stdout: stdout, stderr: stderr}}
	err := s.dispatch(ctx, args, env)
	err = cmp.Or(err, s.writeErr)
	switch {
	case err == nil:
		return 0
	case errors.As(err, new(usageError)):
		s.note("%v. See corral -h", err)
		return 2
	default:
		s.note("%s%s", s.redact(err.Error()), advice(err))
		return 1
	}
}

func (s *session) dispatch(ctx context.Context, args []string, env func(string) string) error {
	words, err := s.parse(args, env)
	switch {
	case errors.Is(err, flag.ErrHelp), len(words) > 0 && words[0] == "help":
		s.write(usage)
		return nil
	case err != nil:
		return err
	case len(words) == 0:
		return usageErrorf("no command was given")
	}

	c, err := findCommand(words[0])
	if err != nil {
		return err
	}
	operands := len(words) - 1
	if s.all {
		if c.name != "del-tags" {
			return usageErrorf("only del-tags takes -all")
		}
		operands++ // The flag takes the place of the CACHE operand.
	}
	if operands < c.minOperands || operands > c.maxOperands {
		return usageErrorf("%s takes %s", c.name, cmp.Or(c.operands, "no arguments"))
	}

	if err := s.connect(ctx); err != nil {
		return err
	}
	defer s.rdb.Close()
	// Opening a cache that does not exist would create it.
	if strings.HasPrefix(c.operands, "CACHE") && !s.all {
		if _, err := s.findCache(ctx, words[1]); err != nil {
			return err
		}
	}
	return c.run(s, ctx, words[1:])
}

func findCommand(name string) (command, error) {
	var names []string
	for _, c := range commands {
		if c.name == name {
			return c, nil
		}
		names = append(names, c.name)
	}
	return command{}, usageErrorf("there is no command %q%s", withoutURL(name), suggest(name, names))
}
