// Package cli holds what bench's commands share: flags, the choice of Redis, progress messages,
// output, Ctrl-C handling and one-line errors. Start reading at Main and Execute.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9/logging"

	"github.com/corral/corral/bench/internal/fleet"
)

const program = "go run ./bench"

// These are the program's exit codes.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// A Command is a subcommand.
type Command struct {
	Name    string
	Summary string
	// Run gets the arguments after the name, and a context that ends at Ctrl-C.
	Run func(ctx context.Context, args []string, stdout, stderr io.Writer) error
}

// A usageError is a mistake on the command line.
type usageError struct{ error }

func (e usageError) Error() string { return e.error.Error() + " (see -h)" }

// Main runs the command that args name, or the first command if they name none. It returns the exit
// code.
func Main(commands []Command, args []string) int {
	logging.Disable() // go-redis would log a line for each failed dial.
	fleet.ServeIfInstance()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second Ctrl-C ends the process without cleaning up.

	switch err := dispatch(ctx, commands, args); {
	case ctx.Err() != nil:
		return fail(exitInterrupted, errors.New("interrupted"), nil)
	case err == nil:
		return 0
	case errors.Is(err, flag.ErrHelp):
		list(commands)
		return 0
	case errors.As(err, new(usageError)):
		return fail(exitUsage, err, args)
	default:
		return fail(exitFailure, err, args)
	}
}

func dispatch(ctx context.Context, commands []Command, args []string) error {
	if len(args) == 0 || strings.HasPrefix(args[0], "-") {
		return commands[0].Run(ctx, args, os.Stdout, os.Stderr)
	}
	i := slices.IndexFunc(commands, func(c Command) bool { return c.Name == args[0] })
	if i < 0 {
		return usageError{fmt.Errorf("unknown command %q", args[0])}
	}
	return commands[i].Run(ctx, args[1:], os.Stdout, os.Stderr)
}

func list(commands []Command) {
	fmt.Printf("\nCommands of %s (the first is the default):\n", program)
	for _, c := range commands {
		fmt.Printf("  %-9s %s\n", c.Name, c.Summary)
	}
}

const hidden = "(hidden)"

func mayHoldPassword(arg string) bool {
	return strings.Contains(arg, "@") || strings.Contains(arg, "password")
}

// fail prints err as one line, and returns code. It hides each argument that may hold a password,
// because the error for a misplaced URL or DSN quotes it.
func fail(code int, err error, args []string) int {
	line := err.Error()
	for _, arg := range args {
		if _, value, ok := strings.Cut(arg, "="); ok && strings.HasPrefix(arg, "-") {
			arg = value
		}
		arg = strings.TrimLeft(arg, "-")
		if mayHoldPassword(arg) {
			line = strings.NewReplacer(strconv.Quote(arg), hidden, arg, hidden).Replace(line)
		}
	}
	fmt.Fprintln(os.Stderr, "bench:", strings.Join(strings.Fields(line), " "))
	return code
}
