// Package redisenv chooses the Redis that a benchmark runs on, and reads its counters.
package redisenv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/redisproc"
)

const (
	connectTimeout = 5 * time.Second
	sweepTimeout   = time.Minute
	miniredisTick  = 10 * time.Millisecond
)

// errBadURL replaces the parser's own error, which quotes the password.
var errBadURL = errors.New("-redis is not a URL of the form redis://[user:password@]host:port[/db]")

// A Redis is the server of one run.
type Redis struct {
	URL         string // URL may hold a password, so never print it.
	Description string // Description gives the product, its version and where it came from.
	Admin       *redis.Client

	major    int    // This is the server's major version, or 0 for miniredis.
	prefix   string // Every key that this run writes has this prefix.
	prefixes atomic.Int64
	stop     func() // stop is nil for a server that the user gave.
}

// Open returns the server at rawURL. If rawURL is empty it starts a redis-server, or an embedded
// miniredis if redis-server is not installed.
func Open(ctx context.Context, rawURL string) (*Redis, error) {
	r := &Redis{URL: rawURL, prefix: "corral-bench-" + strings.ToLower(rand.Text()[:8])}
	origin := "given by -redis"
	if rawURL == "" {
		origin = "started for this run"
		if err := r.start(); err != nil {
			return nil, fmt.Errorf("starting Redis: %w", err)
		}
	}
	if err := r.connect(ctx, origin); err != nil {
		if r.stop != nil {
			r.stop()
		}
		return nil, err
	}
	return r, nil
}

func (r *Redis) start() error {
	if _, err := redisproc.Binary(); err != nil {
		return r.embed()
	}
	server, err := redisproc.Start()
	if err == nil {
		r.URL = "redis://" + server.Addr
		r.stop = server.Stop
	}
	return err
}

// embed runs miniredis, and advances its clock so that keys expire. miniredis's own ClockTTL would
// visit every key at every command.
func (r *Redis) embed() error {
	server, err := miniredis.Run()
	if err != nil {
		return err
	}
	stopped := make(chan struct{})
	go func() {
		for last := time.Now(); ; {
			select {
			case <-stopped:
				return
			case now := <-time.After(miniredisTick):
				server.FastForward(now.Sub(last))
				last = now
			}
		}
	}()
	r.URL = "redis://" + server.Addr()
	r.Description = "miniredis, embedded (no redis-server on PATH; counts hold, times do not)"
	r.stop = func() {
		close(stopped)
		server.Close()
	}
	return nil
}

func (r *Redis) connect(ctx context.Context, origin string) error {
	opts, err := Options(r.URL)
	if err != nil {
		return err
	}
	opts.ContextTimeoutEnabled = true
	opts.DialerRetries = 1
	r.Admin = redis.NewClient(opts)
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	info, err := r.info(ctx)
	if err == nil && info["cluster_enabled"] == "1" {
		err = errors.New("it is a Cluster node, and the benchmark needs a single server")
	}
	if err != nil {
		_ = r.Admin.Close()
		return fmt.Errorf("cannot use Redis at %s: %w", opts.Addr, err)
	}
	if r.Description == "" {
		product := "Redis " + info["redis_version"]
		if version := info["valkey_version"]; version != "" {
			product = "Valkey " + version
		}
		r.Description = product + ", " + origin
	}
	major, _, _ := strings.Cut(info["redis_version"], ".")
	r.major, _ = strconv.Atoi(major)
	return nil
}

// Options returns go-redis's defaults for the server at rawURL.
func Options(rawURL string) (*redis.Options, error) {
	// After an unescaped '#' or '?', the start of a password would be parsed as a port.
	u, err := url.Parse(rawURL)
	if err != nil || (u.User == nil && strings.Contains(rawURL, "@")) {
		return nil, errBadURL
	}
	opts, err := redis.ParseURL(rawURL)
	if err != nil {
		return nil, errBadURL
	}
	return opts, nil
}

// Client returns a new client with go-redis's defaults, adjusted by changes.
func (r *Redis) Client(changes ...func(*redis.Options)) *redis.Client {
	opts, _ := Options(r.URL) // Open has already checked the URL.
	for _, change := range changes {
		change(opts)
	}
	return redis.NewClient(opts)
}

// Require returns an error unless the server is a real one of at least that major version.
func (r *Redis) Require(major int) error {
	if r.major < major {
		return fmt.Errorf("this command needs a real Redis %d or newer: put redis-server on PATH, or give -redis", major)
	}
	return nil
}

// NewPrefix returns a key prefix that nothing has used.
func (r *Redis) NewPrefix() string { return r.prefix + ":" + strconv.FormatInt(r.prefixes.Add(1), 10) }

// Sweep deletes this run's keys, and no others.
func (r *Redis) Sweep(ctx context.Context) error {
	for cursor := uint64(0); ; {
		// The pattern starts with *, because a fair lock's queue has the lock's name in the middle
		// of its key.
		keys, next, err := r.Admin.Scan(ctx, cursor, "*"+r.prefix+":*", 2000).Result()
		if err == nil && len(keys) > 0 {
			err = r.Admin.Del(ctx, keys...).Err()
		}
		if err != nil {
			return fmt.Errorf("removing the keys under %s: %w", r.prefix, err)
		}
		cursor = next
		if cursor == 0 {
			return nil
		}
	}
}

// Close stops the server if Open started it. Otherwise it deletes this run's keys.
func (r *Redis) Close() error {
	defer r.Admin.Close()
	if r.stop != nil {
		r.stop()
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), sweepTimeout)
	defer cancel()
	return r.Sweep(ctx)
}
