package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/redisproc"
	. "github.com/corral/corral/internal/testenv/redistest"
)

const asProgram = "CORRAL_TEST_RUNS_MAIN"

var ctx = context.Background()

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	Main(m)
}

// A site is one Redis deployment and key prefix, shared by the library and the command under test.
type site struct {
	*testing.T
	redis       *Redis
	rdb         redis.UniversalClient
	url, prefix string
}

func newSite(t *testing.T, r *Redis) *site {
	s := &site{T: t, redis: r, prefix: "p*[" + rand.Text()[:6]} // SCAN must not treat this as a pattern.
	s.rdb = r.Client(t, func(o *redis.UniversalOptions) {
		s.url = "redis://" + o.Addrs[0]
		if o.MasterName != "" {
			s.url += "?master_name=" + o.MasterName + "&addr=" + o.Addrs[1]
		}
	})
	return s
}

func refusing(commands ...string) func([]string) []string {
	return func(args []string) []string {
		if slices.Contains(commands, args[0]) {
			return faultnet.Refusal("ERR unsupported command")
		}
		return args
	}
}

func twemproxy(t testing.TB) *Redis {
	return Own(t, func() (*redisproc.Deployment, error) { return redisproc.Twemproxy("{}") }).Behind(t, refusing("hello", "client"))
}

type outcome struct {
	t              *testing.T
	status         int
	stdout, stderr string
}

// corral runs the command with url as REDIS_URL. It fails the test on any unprintable output.
func corral(t *testing.T, url string, stdin io.Reader, args ...string) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	status := run(ctx, args, stdin, &stdout, &stderr, func(name string) string { return map[string]string{"REDIS_URL": url}[name] })
	all := stdout.String() + stderr.String()
	if strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
		t.Errorf("unprintable output: %q", all)
	}
	return outcome{t, status, stdout.String(), stderr.String()}
}

func (s *site) pipe(stdin string, args ...string) outcome {
	s.Helper()
	return corral(s.T, s.url, strings.NewReader(stdin), append([]string{"-prefix", s.prefix}, args...)...)
}

func (s *site) run(args ...string) outcome {
	s.Helper()
	return s.pipe("", args...)
}

func (o outcome) expect(status int, texts ...string) outcome {
	o.t.Helper()
	all := o.stdout + o.stderr
	if o.status != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(all, text) }) {
		o.t.Fatalf("want status %d and %q, got %d and:\n%.3000s", status, texts, o.status, all)
	}
	return o
}

func (o outcome) lacks(text string) {
	o.t.Helper()
	if all := o.stdout + o.stderr; strings.Contains(all, text) {
		o.t.Errorf("%q is in:\n%s", text, all)
	}
}

func decode[T any](o outcome) (v T) {
	o.t.Helper()
	Must(o.t, json.Unmarshal([]byte(o.stdout), &v))
	return v
}

type user struct {
	Name   string
	Joined time.Time
}

type users = cache.Cache[string, user]

func (s *site) client(instance string) *cache.Client {
	client, err := cache.NewClient(s.rdb, cache.ClientOptions{
		Prefix: s.prefix, Instance: instance, Timeout: 5 * time.Second, Logger: noLog,
	})
	Must(s, err)
	s.Cleanup(func() { _ = client.Close() })
	return client
}

// open starts a Strict instance, whose values have their name as a tag. It has no ReplicaLag, so
// that only a write ends an entry.
func (s *site) open(name string) *users {
	c, err := cache.New(s.client("web-1"), name, cache.Options[string, user]{
		TTL: time.Hour, Strict: true, MaxLag: 2 * time.Second, ReplicaLag: -1,
		Tags: func(_ string, u user) []string { return []string{u.Name} },
	})
	Must(s, err)
	s.read(c, "first", "") // The first read creates the invalidation log.
	return c
}

// read returns the name that is cached for key. On a miss, the loader returns stored.
func (s *site) read(c *users, key, stored string) string {
	s.Helper()
	u, err := c.GetOrLoad(ctx, key, func(context.Context, string) (user, error) {
		return user{stored, time.Date(2024, 5, 6, 7, 8, 9, 0, time.UTC)}, nil
	})
	Must(s, err)
	return u.Name
}

// watch starts corral watch, waits until it is watching, and returns its standard error.
func (s *site) watch(stdout io.Writer, args ...string) (stderr *LogBuffer) {
	ctx, stop := context.WithCancel(ctx)
	stderr = new(LogBuffer)
	status := Go(func() int {
		return run(ctx, append([]string{"watch", "-redis", s.url, "-prefix", s.prefix}, args...), nil, stdout, stderr, nil)
	})
	s.Cleanup(func() {
		stop()
		Equal(s, "watch's status", Receive(s, status), 0)
	})
	s.await(stderr, "watching")
	return stderr
}

func (s *site) await(log *LogBuffer, text string) {
	s.Helper()
	defer func() {
		if s.Failed() {
			s.Logf("%.3000s", log)
		}
	}()
	Eventually(s, text, func() bool { return log.Count(text) > 0 })
}

// keys returns the Redis keys under the prefix, from every server.
func (s *site) keys() (all []string) {
	for _, server := range s.redis.Servers {
		all = append(all, server.Admin.Keys(ctx, "*"+s.prefix[3:]+"*").Val()...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
