// Corral inspects and repairs the caches and locks that the library keeps in Redis. Run corral -h
// for its commands.
//
// Read run.go first. It parses the arguments, connects, and calls the command, which is a method of
// session in the file of that name. The commands that delete are in write.go. A command's result is
// a report, which printer.go shows as a table or as JSON.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
)

func main() {
	logging.Disable() // The log of go-redis quotes the server, which may quote a password.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal then kills the process.
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr, os.Getenv))
}
