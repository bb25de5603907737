// Command shop is a small web shop over PostgreSQL that uses Corral's cache and locks. It starts
// temporary servers, unless -redis and -postgres name existing ones. docs/shop.md lists its routes.
//
// The shop has 1,000 products in the categories books, games, music and tools. Each has a DATE that
// reads the same in every time zone. Product 1 is on sale, with 20 in stock. A listing takes up to
// 1,000 IDs. The report runs at midnight UTC, or as often as -report-every says. /metrics shows
// whether this instance's follower leads, and its lag.
//
// Start reading at shop.go, and then catalog.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/pgproc"
	"github.com/corral/corral/internal/testenv/redisproc"
)

// drainTimeout is how long requests get to finish at shutdown.
const drainTimeout = 25 * time.Second

type config struct {
	listen, redis, postgres    string
	redisTimeout, reportPeriod time.Duration
}

// main runs the shop until SIGTERM or Ctrl-C.
func main() {
	var cfg config
	flag.StringVar(&cfg.listen, "listen", "127.0.0.1:8080", "`address` to serve on; the shop has no authentication")
	flag.StringVar(&cfg.redis, "redis", "", "`URL` of Redis, as redis://host:port (default: start one)")
	flag.StringVar(&cfg.postgres, "postgres", "", "`URL` of a database to keep the schema \"shop\" in (default: start one)")
	flag.DurationVar(&cfg.redisTimeout, "redis-timeout", 0, "limit of one Redis call (default: the library's)")
	flag.DurationVar(&cfg.reportPeriod, "report-every", 24*time.Hour, "period of the report job")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := run(ctx, cfg); err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

// run starts the servers that cfg does not name, and then runs the shop.
func run(ctx context.Context, cfg config) error {
	if flag.NArg() > 0 {
		return errors.New("it takes flags only: see -help")
	}
	if cfg.reportPeriod < 100*time.Millisecond {
		return errors.New("-report-every must be at least 100ms")
	}
	listener, err := net.Listen("tcp", cfg.listen)
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}
	defer listener.Close()

	if cfg.redis == "" {
		server, err := redisproc.Start()
		if err != nil {
			return fmt.Errorf("starting Redis, since -redis names none: %w", err)
		}
		defer server.Stop()
		cfg.redis = "redis://" + server.Addr
		fmt.Printf("started Redis: -redis %s\n", cfg.redis)
	}
	if cfg.postgres == "" {
		server, err := pgproc.Start()
		if err != nil {
			return fmt.Errorf("starting PostgreSQL, since -postgres names none: %w", err)
		}
		defer server.Stop()
		cfg.postgres = server.URL
		file, err := writePrivate(server.URL)
		if err != nil {
			return err
		}
		defer os.Remove(file)
		fmt.Printf("started PostgreSQL: -postgres \"$(cat '%s')\"\n", file)
	}
	return runShop(ctx, cfg, listener)
}

// writePrivate writes url to a file that only this user can read. A second instance can then be
// given the URL without its password being printed.
func writePrivate(url string) (path string, err error) {
	file, err := os.CreateTemp("", "corral-shop-")
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(url)
	return file.Name(), errors.Join(err, file.Close())
}

// runShop runs the shop until ctx ends. It then closes each part after the parts that use it.
func runShop(ctx context.Context, cfg config, listener net.Listener) error {
	options, err := redis.ParseURL(cfg.redis)
	if _, quotesURL := errors.AsType[*url.Error](err); quotesURL {
		err = errors.New("not a URL like redis://host:port") // The original error would show the password.
	}
	if err != nil {
		return fmt.Errorf("-redis: %w", err)
	}
	rdb := redis.NewClient(options)
	defer rdb.Close()

	db, err := openDatabase(ctx, cfg.postgres)
	if err != nil {
		return err
	}
	defer db.pool.Close()

	s, err := newShop(db, rdb, cfg.redisTimeout)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	// The follower has its own context, so that it runs until the last request has finished.
	following, stopFollowing := context.WithCancel(context.Background())
	var jobs sync.WaitGroup
	jobs.Go(func() { s.followDatabase(following, cfg.postgres) })
	jobs.Go(func() { s.reportEvery(ctx, cfg.reportPeriod) })
	err = serve(ctx, listener, s.routes())
	cancel()
	stopFollowing()
	jobs.Wait()
	return errors.Join(err, s.shutdown(context.Background()))
}

// serve handles requests until ctx ends, and then lets the running ones finish.
func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	fmt.Printf("listening on http://%s\n", listener.Addr())
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	slog.Info("shutting down")
	drain, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	return server.Shutdown(drain)
}
