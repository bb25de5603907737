package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/redis/go-redis/v9"
)

// A command is one of corral's verbs.
type command struct {
	name, operands string
	least, most    int // operands
	run            func(s *session, ctx context.Context, operands []string) error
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

// A usageError is a mistake in what was typed.
type usageError struct{ error }

func misuse(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// run is the whole program, and returns its exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer, env func(string) string) int {
	s := &session{stdin: stdin, printer: &printer{stdout: stdout, stderr: stderr}}
	switch err := cmp.Or(s.dispatch(ctx, args, env), s.writeErr); {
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
		return misuse("no command was given")
	}
	c, err := findCommand(words[0])
	if err != nil {
		return err
	}
	n := len(words) - 1
	if s.all {
		if c.name != "del-tags" {
			return misuse("only del-tags takes -all")
		}
		n++ // The flag stands in for the cache.
	}
	if n < c.least || n > c.most {
		return misuse("%s takes %s", c.name, cmp.Or(c.operands, "no arguments"))
	}
	if err := s.connect(ctx); err != nil {
		return err
	}
	defer s.rdb.Close()
	return c.run(s, ctx, words[1:])
}

func findCommand(name string) (command, error) {
	if i := slices.IndexFunc(commands, func(c command) bool { return c.name == name }); i >= 0 {
		return commands[i], nil
	}
	var names []string
	for _, c := range commands {
		names = append(names, c.name)
	}
	return command{}, misuse("there is no command %q%s", withoutURL(name), suggest(name, names))
}

// interruptible is for reads of standard input, which nothing can cancel.
func interruptible[T any](ctx context.Context, read func() (T, error)) (none T, _ error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}
