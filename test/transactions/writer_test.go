package transactions

// This file is a process that writes under InTransaction, and stops wherever its parent may want to
// kill it. The test binary runs as that process.

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/child"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// asWriter is the environment variable that makes the test binary run as the writer.
const asWriter = "CORRAL_TEST_AS_WRITER"

func TestMain(m *testing.M) {
	if os.Getenv(asWriter) != "" {
		log.Fatal(runWriter(os.Args[1], os.Args[2], os.Args[3]))
	}
	Main(m)
}

// removals are the ways to remove the name of user 1.
var removals = map[string]func(context.Context, *cache.Client, *names) error{
	"Delete":     func(ctx context.Context, _ *cache.Client, c *names) error { return c.Delete(ctx, 1) },
	"Set":        func(ctx context.Context, _ *cache.Client, c *names) error { return c.Set(ctx, 1, "new") },
	"DeleteTags": func(ctx context.Context, _ *cache.Client, c *names) error { return c.DeleteTags(ctx, "staff") },
	"Clear":      func(ctx context.Context, _ *cache.Client, c *names) error { return c.Clear(ctx) },
	"Client.DeleteTags": func(ctx context.Context, client *cache.Client, _ *names) error {
		return client.DeleteTags(ctx, "staff")
	},
}

func openTaggedNames(rdb redis.UniversalClient) (*cache.Client, *names, error) {
	client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: 10 * time.Second})
	if err != nil {
		return nil, nil, err
	}
	c, err := cache.New(client, "names", cache.Options[int64, string]{
		TTL: time.Hour, ReplicaLag: replicaLag, Tags: func(int64, string) []string { return []string{"staff"} },
	})
	return client, c, err
}

// runWriter renames user 1. It stops before its commit and after it, until it reads a line.
func runWriter(redisAddr, url, removal string) error {
	ctx := context.Background()
	client, c, err := openTaggedNames(redis.NewClient(&redis.Options{Addr: redisAddr}))
	if err != nil {
		return err
	}
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	stopAt := func(step string, failure error) error {
		if failure != nil {
			return failure
		}
		fmt.Println(step)
		_, err := bufio.NewReader(os.Stdin).ReadString('\n')
		return err
	}

	return cache.InTransaction(ctx, func(ctx context.Context) error {
		err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, updateName, 1, "new")
			return stopAt("written", errors.Join(err, removals[removal](ctx, client, c)))
		})
		return stopAt("committed", err)
	})
}

// A writer is the parent's handle on a process that runs runWriter.
type writer struct {
	*child.Process
	input io.Writer
	steps *bufio.Scanner
}

// startWriter returns when the writer has made its writes, and has yet to commit.
func startWriter(t *testing.T, redisAddr, url, removal string) *writer {
	self, err := os.Executable()
	Must(t, err)
	cmd := exec.Command(self, redisAddr, url, removal)
	cmd.Env = append(os.Environ(), asWriter+"=1")
	cmd.Stderr = os.Stderr
	output, err := cmd.StdoutPipe()
	Must(t, err)
	w := &writer{steps: bufio.NewScanner(output)}
	w.input, err = cmd.StdinPipe()
	Must(t, err)
	w.Process, err = child.Start(cmd)
	Must(t, err)
	t.Cleanup(w.Kill)
	w.await(t, "written")
	return w
}

// commit returns when the writer has committed, and has yet to return from InTransaction.
func (w *writer) commit(t *testing.T) {
	fmt.Fprintln(w.input)
	w.await(t, "committed")
}

func (w *writer) await(t *testing.T, step string) {
	t.Helper()
	Receive(t, Go(w.steps.Scan))
	Equal(t, "the writer's step", w.steps.Text(), step)
}
