// Package overload checks promise 10 through the public API, with default options, in virtual time.
// It plays the cases of package traffic against fleets with Redis, with Redis down, and without it.
//
// The embedded Redis is slow, so a few cases stand for all of them here, and the tests of
// cache/internal/adaptive play the rest. This command plays them all, which is very slow with
// the large pools, and prints their figures:
//
//	go test ./test/overload -v -run Table -timeout 0 -overload.all
package overload

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/redisx/embedded"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/internal/testenv/traffic"
)

var (
	playAll = flag.Bool("overload.all", false, "play every case on every fleet, and only report the figures")
	seeds   = flag.Uint64("overload.seeds", 1, "how many seeds to play with -overload.all")
)

func TestMain(m *testing.M) { Main(m) }

type redisState string

const (
	redisUp   redisState = "Redis"
	redisDown redisState = "Redis down"
	noRedis   redisState = "no Redis"
)

var redisStates = []redisState{redisUp, redisDown, noRedis}

type (
	options = cache.Options[int, int]
	rows    = cache.Cache[int, int]
)

// A fleet is the caches of some instances, by instance and then by name.
type fleet struct {
	clients []*cache.Client
	caches  [][]*rows
	signals bool // The instances can tell each other of an overload.
	log     LogBuffer
}

// startFleet must be called in a bubble. It sets no option but those given, and the TTL.
func startFleet(t *testing.T, state redisState, instances, names int, opts options) *fleet {
	f := &fleet{signals: state == redisUp}
	dial := func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("Redis is down") }
	if state == redisUp {
		server := embedded.NewServer()
		t.Cleanup(server.Close)
		dial = server.Connect
	}
	t.Cleanup(func() { time.Sleep(time.Minute) }) // go-redis takes a while to stop dialling.
	if opts.TTL == 0 {
		opts.TTL = time.Hour
	}

	for range instances {
		client := f.newClient(t, state, dial)
		var caches []*rows
		for name := range names {
			c, err := cache.New(client, fmt.Sprint("rows", name), opts)
			Must(t, err)
			caches = append(caches, c)
		}
		f.clients = append(f.clients, client)
		f.caches = append(f.caches, caches)
	}
	synctest.Wait()
	return f
}

func (f *fleet) newClient(t *testing.T, state redisState, dial func(context.Context, string, string) (net.Conn, error)) *cache.Client {
	var client *cache.Client
	if state == noRedis {
		defer slog.SetDefault(slog.Default())
		slog.SetDefault(f.log.Logger())
		client = cache.NewLocalClient()
	} else {
		rdb := embedded.NewClient(dial)
		t.Cleanup(func() { _ = rdb.Close() })
		var err error
		client, err = cache.NewClient(rdb, cache.ClientOptions{Logger: f.log.Logger()})
		Must(t, err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func (f *fleet) getOrLoad(ctx context.Context, m traffic.Miss) error {
	_, err := f.caches[m.Instance][m.Cache].GetOrLoad(ctx, m.Key, func(ctx context.Context, key int) (int, error) {
		return key, m.Load(ctx)
	})
	return err
}

// inBubble runs test as a subtest in virtual time.
func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func wantUseful(t *testing.T, c traffic.Case, result traffic.Result) {
	t.Helper()
	t.Log(result)
	if result.Useful < c.Target && !*playAll {
		t.Errorf("%.0f%% of the capacity reached a caller, and the target is %.0f%%", 100*result.Useful, 100*c.Target)
	}
}

func TestTheTable(t *testing.T) {
	usual := []string{"pool of 2 at 2x", "pool of 2 at 2x in random order", "half the deadline"}
	for _, c := range slices.Concat(traffic.Overloads(), traffic.Healthy()) {
		for _, state := range redisStates {
			for _, instances := range []int{1, 4, 16} {
				isUsual := slices.Contains(usual, c.Name) && (instances == 16) == (state == redisUp) && instances > 1
				if !isUsual && !*playAll {
					continue
				}
				for seed := range *seeds {
					inBubble(t, fmt.Sprintf("%s/%s/%d instances/seed %d", c.Name, state, instances, seed), func(t *testing.T) {
						f := startFleet(t, state, instances, c.Caches(), options{})
						wantUseful(t, c, c.Run(instances, seed, f.getOrLoad))
					})
				}
			}
		}
	}
}
