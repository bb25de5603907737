package main

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/redisproc"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

const java = "0b7e1c1e-6a53-4f0e-9d0b-2f6c7a1d9e11:57"

// A lockFixture is one lock name on one endpoint.
type lockFixture struct {
	*testing.T
	redis *Redis
	rdb   redis.UniversalClient
	name  string
}

func newLockFixture(t *testing.T, r *Redis) *lockFixture {
	return &lockFixture{t, r, r.Client(t), "lock:" + rand.Text()[:8]}
}

func (s *lockFixture) process(instance string) *lock.Client {
	c, err := lock.NewClient(s.redis.Client(s), lock.Options{
		Instance: instance, Timeout: 20 * time.Second, Logger: slog.New(slog.DiscardHandler),
	})
	Must(s, err)
	s.Cleanup(func() { _ = c.Close() })
	return c
}

func (s *lockFixture) mutex(instance string, kind lockKind) *lock.Mutex {
	return lockInfo{Name: s.name, Kind: kind}.mutex(s.process(instance))
}

func (s *lockFixture) hold(instance string, kind lockKind) *lock.Lease {
	lease, err := s.mutex(instance, kind).TryLock(ctx)
	Must(s, err)
	return lease
}

func (s *lockFixture) javaHolds(fields ...any) {
	Must(s, s.rdb.HSet(ctx, s.name, fields...).Err())
	Must(s, s.rdb.PExpire(ctx, s.name, time.Hour).Err())
}

func (s *lockFixture) key(prefix string) string { return prefix + ":{" + s.name + "}" }

func summary(i lockInfo) string {
	who := func(o owner) string { return strings.TrimSuffix(string(o.Origin)+"/"+o.Instance, "/") }
	words := []string{string(i.Kind)}
	add := func(when bool, format string, args ...any) {
		if when {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	add(i.Doubtful, "doubtful")
	add(i.Token != 0, "token=%d", i.Token)
	for _, h := range i.Holders {
		add(true, "%s*%d", who(h), h.Holds)
		add(h.Side != "", "(%s)", h.Side)
		add(h.Left != nil && *h.Left == 0, "(over)")
	}
	for _, w := range i.Queue {
		add(true, "<%s", who(w))
		add(w.Overdue, "(overdue)")
	}
	if i.Writer != nil {
		add(true, "wanted by %s", who(*i.Writer))
	}
	return strings.Join(words, " ")
}

// shows waits until the lock has this summary.
func (s *lockFixture) shows(want string) (info lockInfo) {
	s.Helper()
	var last string
	Eventually(s, "it shows "+want, func() bool {
		var err error
		info, err = readLock(ctx, s.rdb, s.name)
		Must(s, err)
		Must(s, info.instanceErr)
		if got := summary(info); got != last {
			last = got
			s.Log(got)
		}
		return last == want
	})
	return info
}

func (s *lockFixture) force(info lockInfo) {
	s.Helper()
	held, err := info.mutex(s.process("operator")).ForceUnlock(ctx)
	Must(s, err)
	Equal(s, "it was held", held, true)
}

// restricted returns a server that is reached under the manual's ACL.
func restricted(t *testing.T) *Redis {
	r := Real(t)
	if strings.HasPrefix(r.Servers[0].Info(ctx, "redis_version"), "6.") {
		t.Skip("the ACL names commands of Redis 7")
	}
	manual, err := os.ReadFile("../../docs/production.md")
	Must(t, err)
	for _, line := range regexp.MustCompile(`(?m)^    ACL SETUSER app (.*)$`).FindAllStringSubmatch(string(manual), -1) {
		Must(t, r.Servers[0].Admin.ACLSetUser(ctx, "app", strings.Fields(line[1])...).Err())
	}
	return r.With(func(o *redis.UniversalOptions) {
		o.Username = "app"
		o.Password = "password"
	})
}

func TestEachKindIsDescribedAndForced(t *testing.T) {
	proxy := func(hashTag string) func(*testing.T) *Redis {
		return func(t *testing.T) *Redis {
			r := Own(t, func() (*redisproc.Deployment, error) { return redisproc.Twemproxy(hashTag) })
			return r.Behind(t, func(args []string) []string {
				if args[0] == "hello" || args[0] == "client" { // These commands make twemproxy hang up.
					return faultnet.Refusal("ERR unsupported command")
				}
				return args
			})
		}
	}
	for endpoint, start := range map[string]func(*testing.T) *Redis{
		"single": func(t *testing.T) *Redis { return Start(t) }, "cluster": func(t *testing.T) *Redis { return SharedCluster(t) },
		"acl": restricted, "proxy": proxy("{}"), "proxy without tags": proxy(""),
	} {
		t.Run(endpoint, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			for _, c := range []struct {
				holder, waiter lockKind
				held, next     string
			}{
				{simpleKind, simpleKind, "simple go/a*1", "simple go/b*1"},
				{reentrantKind, reentrantKind, "reentrant go/a*1", "reentrant go/b*1"},
				{fencedKind, fencedKind, "fenced token=1 go/a*1", "fenced token=2 go/b*1"},
				{fairKind, fairKind, "fair go/a*1 <go/b", "reentrant go/b*1"},
				{readKind, writeKind, "read go/a*1 (read) wanted by go/b", "write go/b*1 (write)"},
				{writeKind, readKind, "write go/a*1 (write)", "read go/b*1 (read)"},
			} {
				s := newLockFixture(t, r)
				Equal(t, "a free lock's mutex", s.shows("free").mutex(s.process("operator")), nil)
				s.hold("a", c.holder)
				waiter := s.mutex("b", c.waiter).LockAsync(ctx)
				info := s.shows(c.held)
				Equal(t, "has a lease", *info.Left > 0 && *info.Left <= duration(30*time.Second), true)
				if strings.HasPrefix(endpoint, "proxy") {
					Equal(t, "listeners", info.Listeners, nil)
				} else if c.waiter != fairKind {
					Eventually(t, "one listens", func() bool {
						listeners := s.shows(c.held).Listeners
						return listeners != nil && *listeners == 1
					})
				}
				s.force(info)
				Must(t, Receive(t, waiter).Err)
				s.shows(c.next)
			}
		})
	}
}

func TestJavaIsDistinguishedFromGo(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		s := newLockFixture(t, r)
		s.javaHolds(java, 2)
		Equal(t, "id", s.shows("reentrant java*2").Holders[0].ID, java)
		s.rdb.Set(ctx, s.key("redisson_lock_token"), "9007199254740993", 0)
		s.shows("fenced token=9007199254740993 java*2")

		s = newLockFixture(t, r)
		s.javaHolds(java, 1)
		s.mutex("a", fairKind).LockAsync(ctx)
		s.shows("fair java*1 <go/a")
		for id, deadline := range []time.Time{time.Now().Add(time.Hour), time.Now().Add(-time.Hour)} {
			s.rdb.ZAdd(ctx, s.key("redisson_lock_timeout"), redis.Z{Member: fmt.Sprint(java, id), Score: float64(deadline.UnixMilli())})
			s.rdb.RPush(ctx, s.key("redisson_lock_queue"), fmt.Sprint(java, id))
		}
		s.mutex("b", fairKind).LockAsync(ctx)
		s.shows("fair java*1 <go/a <java <java (overdue) <go/b")

		s = newLockFixture(t, r)
		s.javaHolds("mode", "read", java, 2, java+"0", 1)
		s.rdb.Set(ctx, "{"+s.name+"}:"+java+":rwlock_timeout:2", 1, time.Minute)
		s.hold("a", readKind)
		info := s.shows("read java*2 (read) java*1 (read) (over) go/a*1 (read)")
		const minute = duration(time.Minute)
		Equal(t, "a reader has its own lease", *info.Holders[0].Left <= minute && *info.Left > minute, true)

		s = newLockFixture(t, r)
		s.javaHolds("mode", "write", java, 1, java+":write", 3)
		s.rdb.Set(ctx, "{"+s.name+"}:"+java+":rwlock_timeout:1", 1, time.Minute)
		s.force(s.shows("write java*3 (write) java*1 (read)"))
		s.shows("free")

		s.javaHolds(rand.Text()+":1", 1) // An older Corral writes no instance-name key.
		s.shows("reentrant go*1")
	})
}

func TestReaderShowsItsLongestHold(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		// A hold with no lease here has run out.
		for _, leases := range [][]time.Duration{{time.Hour, 0}, {time.Hour, time.Minute}, {0, time.Hour, time.Minute}} {
			s := newLockFixture(t, r)
			s.javaHolds("mode", "read", java, len(leases))
			for i, lease := range leases {
				if lease > 0 {
					s.rdb.Set(ctx, fmt.Sprintf("{%s}:%s:rwlock_timeout:%d", s.name, java, i+1), 1, lease)
				}
			}
			info, err := readLock(ctx, s.rdb, s.name)
			Must(t, err)
			Equal(t, "time left", time.Duration(*info.Holders[0].Left).Round(10*time.Minute), time.Hour)
		}

		s := newLockFixture(t, r)
		s.javaHolds("mode", "read", java, 1<<40)
		s.shows("read java*1099511627776 (read) (over)") // readLock limits how many markers it reads.
	})
}

func TestOtherDataIsNotTakenForALock(t *testing.T) {
	r := Start(t)
	for _, c := range []struct {
		command []any
		expires bool
		want    string
	}{
		{[]any{"rpush", "x"}, true, "not a lock"},
		{[]any{"set", "x"}, false, "not a lock"},
		{[]any{"set", strings.Repeat("x", maxOwnerBytes+1)}, true, "not a lock"},
		{[]any{"set", "x"}, true, "simple doubtful unknown*1"},
		{[]any{"hset", "name", "Ada"}, true, "not a lock"},
		{[]any{"hset", "visits", 3}, true, "not a lock"},
		{[]any{"hset", "mode", "read"}, false, "not a lock"},
		{[]any{"hset", "sku:1", 3, "sku:2", 1}, true, "not a lock"},
		{[]any{"hset", "sku:1", 3}, false, "not a lock"},
		{[]any{"hset", "sku:1", 3}, true, "reentrant doubtful unknown*3"},
		{[]any{"hset", java, 1}, false, "reentrant java*1"},
	} {
		s := newLockFixture(t, r)
		Must(t, s.rdb.Do(ctx, append([]any{c.command[0], s.name}, c.command[1:]...)...).Err())
		if c.expires {
			s.rdb.Expire(ctx, s.name, time.Hour)
		}
		Equal(t, "it expires", *s.shows(c.want).Left > 0, c.expires)
	}
	for _, name := range []string{"", "a{}b"} {
		_, err := readLock(ctx, r.Client(t), name)
		Equal(t, "the name "+name+" is refused", err != nil, true)
	}
}

func TestListsAreBoundedAndNothingIsWritten(t *testing.T) {
	r := Real(t)
	for readers, listed := range map[int]int{maxListed + 1: maxListed, maxFields: 0} {
		s := newLockFixture(t, r)
		fields, waiters := []any{"mode", "read"}, []any{}
		for i := range readers {
			fields = append(fields, fmt.Sprint(java, i), 1)
			waiters = append(waiters, fmt.Sprint(java, i))
		}
		s.javaHolds(fields...)
		s.rdb.RPush(ctx, s.key("redisson_lock_queue"), waiters...)
		changes := r.Servers[0].Info(ctx, "rdb_changes_since_last_save")
		info, err := readLock(ctx, s.rdb, s.name)
		Must(t, err)
		Equal(t, "kind", info.Kind, readKind)
		Equal(t, "counts", [4]int{len(info.Holders), info.HolderCount, len(info.Queue), info.QueueLength},
			[4]int{listed, readers, maxListed, readers})
		Equal(t, "changes", r.Servers[0].Info(ctx, "rdb_changes_since_last_save"), changes)
	}
}
