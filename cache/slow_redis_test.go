package cache_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// These tests cover part of promise 10: Redis is not taken for down because a reply is large, a
// link is long or this process was paused. The tests of internal/redisx check the exact timing.

func TestLongLink(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) *Redis{"single": Start, "sentinel": Sentinel, "cluster": SharedCluster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, start(t))
			near := f.start(options{})
			near.read("k")
			Must(t, near.client.Close())

			f.timeout = 500 * time.Millisecond
			rdb, net := f.redis.FaultyClient(t)
			net.Over(&faultnet.Line{RoundTrip: 300 * time.Millisecond})
			subscriptions := net.Count(func(args []string) bool { return args[0] == "subscribe" && strings.HasPrefix(args[1], f.prefix) })
			far := f.launch(options{LocalBytes: -1}, rdb, net)
			locks, err := lock.NewClient(rdb, lock.Options{Timeout: f.timeout, Logger: far.log.Logger()})
			Must(t, err)
			defer locks.Close()
			locked := Go(func() (err error) {
				for err = lock.ErrUnavailable; errors.Is(err, lock.ErrUnavailable); elapse(10 * time.Millisecond) {
					_, err = locks.Simple(rand.Text()).TryLock(ctx)
				}
				return err
			})
			Eventually(t, "L2 is read", func() bool {
				_, found, _ := far.Get(ctx, "k")
				return found
			})
			Eventually(t, "it subscribes", func() bool { return subscriptions.Commands.Load() > 0 })
			Must(t, Receive(t, locked))
		})
	}
}

// texts returns a second cache of the instance, with no L1.
func (in *instance) texts() *cache.Cache[string, string] {
	c, err := cache.New(in.client, "texts", cache.Options[string, string]{TTL: time.Hour, LocalBytes: -1})
	Must(in.fleet.t, err)
	return c
}

// randomText returns text that does not compress.
func randomText(bytes int) string {
	text := make([]byte, bytes)
	_, _ = rand.Read(text)
	return string(text)
}

func TestLargeValuesOverANarrowLink(t *testing.T) {
	f := realServer(t)
	f.timeout = 2 * time.Second
	rdb, net := f.redis.FaultyClient(t)
	net.Over(&faultnet.Line{BytesPerSecond: 1 << 20})
	texts := f.launch(options{}, rdb, net).texts()
	values := map[string]string{"0": randomText(1 << 20), "1": randomText(1 << 20), "2": randomText(1 << 20)}
	Must(t, texts.SetMany(ctx, values))
	got, err := texts.GetMany(ctx, numbered(3))
	Must(t, err)
	Equal(t, "all are read", maps.Equal(got, values), true)
}

func TestLargeEntriesAreFetchedApartFromSmallOnes(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.start(options{})
		texts := a.texts()
		values := map[string]string{"beside": "small", "0": "small", "1": randomText(1 << 20), "2": "small", "3": randomText(1 << 20)}
		Must(t, texts.SetMany(ctx, values))
		for _, keys := range [][]string{{"1"}, {"1"}, {"0", "1", "2", "3"}, {"1", "2", "3", "missing"}} {
			secondTrip := a.net.HoldReply(func(args []string) bool {
				// The second fetch has an unlimited reply budget.
				return faultnet.Script("fetch")(args) && args[len(args)-1] == fmt.Sprint(1<<30)
			})
			batch := Go(func() map[string]string {
				got, _ := texts.GetMany(ctx, keys)
				return got
			})
			Receive(t, secondTrip.Reached())
			small, _, err := texts.Get(ctx, "beside")
			Must(t, err)
			Equal(t, "a small read meanwhile", small, "small")
			secondTrip.Release()
			got := Receive(t, batch)
			for _, key := range keys {
				Equal(t, key+" is read", got[key] == values[key], true)
			}
		}
	})
}

func TestLargeValueOfARevokedLoadReachesItsWaiter(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	b := f.start(options{})
	c := f.start(options{})
	load := func(texts *cache.Cache[string, string], loading chan<- struct{}, value <-chan string) <-chan string {
		return Go(func() string {
			got, _ := texts.GetOrLoad(ctx, "k", func(context.Context, string) (string, error) {
				close(loading)
				return <-value, nil
			})
			return got
		})
	}
	loading := make(chan struct{})
	first := make(chan string, 1)
	second := make(chan string)
	large := randomText(1 << 20)
	revoked := load(a.texts(), loading, first)
	Receive(t, loading)
	waits := b.net.HoldReply(faultnet.Script("fetch"))
	waiter := load(b.texts(), make(chan struct{}), second)
	Receive(t, waits.Reached())
	refetch := b.net.HoldRequest(faultnet.Script("fetch"))
	waits.Release()

	writer, loadingAgain := c.texts(), make(chan struct{})
	Must(t, writer.Delete(ctx, "k"))
	reloaded := load(writer, loadingAgain, second)
	Receive(t, loadingAgain)
	first <- large
	Receive(t, revoked)
	refetch.Release()
	Equal(t, "the waiter has it", Receive(t, waiter) == large, true)
	close(second)
	Receive(t, reloaded)
}

// pausedJob is the environment variable that makes the test binary act as the instance that
// TestPausedProcess pauses. Its value is the kind of context, a space, and the address of Redis.
const pausedJob = "CORRAL_TEST_PAUSED"

// blockedClient captures the id and address of a blocked connection in the reply to CLIENT LIST.
var blockedClient = regexp.MustCompile(`(?m)^(id=\d+ addr=\S+) .* flags=\S*b`)

func TestPausedProcess(t *testing.T) {
	const timeout = 3 * time.Second
	if kind, addr, isInstance := strings.Cut(os.Getenv(pausedJob), " "); isInstance {
		readOnRequest(t, addr, timeout, kind == "cancellable")
		return
	}
	t.Parallel()
	for _, kind := range []string{"background", "cancellable"} {
		t.Run(kind, func(t *testing.T) {
			server := realServer(t).redis.Servers[0]
			cmd := exec.Command(os.Args[0], "-test.run=^TestPausedProcess$")
			cmd.Env = append(os.Environ(), pausedJob+"="+kind+" "+server.Addr)
			requests, err := cmd.StdinPipe()
			Must(t, err)
			output, err := cmd.StdoutPipe()
			Must(t, err)
			instance, err := child.Start(cmd)
			Must(t, err)
			defer instance.Kill()
			answers := bufio.NewScanner(output)
			read := func() <-chan string {
				_, _ = fmt.Fprintln(requests)
				return Go(func() string {
					answers.Scan()
					return answers.Text()
				})
			}
			Receive(t, read())
			before := Receive(t, read())

			Must(t, server.Admin.Do(ctx, "client", "pause", 60_000, "write").Err())
			loads := read()
			Eventually(t, "the read is in flight", func() bool { return server.Info(ctx, "blocked_clients") != "0" })
			Must(t, instance.Pause())
			elapse(timeout)
			blocked := blockedClient.FindStringSubmatch(server.Admin.ClientList(ctx).Val())
			Equal(t, "a connection is blocked", blocked != nil, true)
			Must(t, instance.Resume())
			// The retry may use an idle connection, so only the end of the old one shows the
			// timeout. If the pause came before the socket got its deadline, there is no timeout to
			// wait for, and Redis must answer well within the new one.
			resumed := time.Now()
			Eventually(t, "its socket has timed out", func() bool {
				ended := !strings.Contains(server.Admin.ClientList(ctx).Val(), blocked[1])
				return ended || len(loads) > 0 || time.Since(resumed) > timeout/4
			})
			Must(t, server.Admin.Do(ctx, "client", "unpause").Err())
			Equal(t, "loads", Receive(t, loads), before)
		})
	}
}

// readOnRequest reads one key for each line of input, and prints how often it has been loaded.
func readOnRequest(t *testing.T, addr string, timeout time.Duration, cancellable bool) {
	client, err := cache.NewClient(redis.NewClient(&redis.Options{Addr: addr}), cache.ClientOptions{Timeout: timeout})
	Must(t, err)
	c, err := cache.New(client, "c", options{TTL: time.Hour, LocalBytes: -1, MaxLag: time.Hour})
	Must(t, err)
	ctx, loads := ctx, 0
	if cancellable {
		ctx = t.Context()
	}
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		_, err := c.GetOrLoad(ctx, "k", func(context.Context, string) (int, error) {
			loads++
			return 0, nil
		})
		fmt.Println(loads, err)
	}
}
