package leaseset

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

const dataKey, expiryKey = "{set}", "{set}:expiry"

// changeScript removes the member ARGV[2] and adds ARGV[3]. It replies with the members.
var changeScript = NewScript("change", `
removeMembers({ARGV[2]}, function(member) redis.call('ZREM', DATA, member) end)
redis.call('ZADD', DATA, 0, ARGV[3])
extendLease(ARGV[3])
return redis.call('ZRANGE', DATA, 0, -1)`)

type fixture struct {
	*testing.T
	admin    *redis.Client
	executor *redisx.Executor
	watchdog *watchdog.Watchdog
}

func newFixture(t *testing.T) *fixture {
	r := Real(t)
	executor, err := redisx.New(r.Client(t), redisx.Options{Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	Must(t, err)
	t.Cleanup(executor.Close)
	w := watchdog.New(executor)
	t.Cleanup(w.Close)
	return &fixture{t, r.Servers[0].Admin, executor, w}
}

func (f *fixture) set(lease time.Duration) *Set { return New(dataKey, lease, f.watchdog) }

// run returns the reply to call, as text.
func (f *fixture) run(call *redisx.Call, args ...any) string {
	f.Helper()
	op := redisx.Op{Call: call, Args: args}
	f.executor.Do(&op)
	Must(f, op.Err)
	return fmt.Sprint(op.Reply)
}

func (f *fixture) add(s *Set, member string) (members string) {
	f.Helper()
	return f.run(s.Call(changeScript), "", member)
}

func TestAMemberLeavesWhenItsLeaseEnds(t *testing.T) {
	f := newFixture(t)
	long, short := f.set(time.Hour), f.set(20*time.Millisecond)
	f.add(long, "live")
	Equal(t, "members", f.add(short, "dead"), "[dead live]")
	for _, key := range []string{dataKey, expiryKey} {
		Equal(t, key+" lasts for the longest lease", f.admin.PTTL(t.Context(), key).Val() > time.Minute, true)
	}
	Eventually(t, "only the live member is left", func() bool { return f.add(long, "live") == "[live]" })
}

func TestAnAbandonedSetLeavesRedis(t *testing.T) {
	f := newFixture(t)
	f.add(f.set(20*time.Millisecond), "dead")
	Eventually(t, "both keys expire", func() bool { return f.admin.Exists(t.Context(), dataKey, expiryKey).Val() == 0 })
}

func TestKeepAliveExtendsTheLease(t *testing.T) {
	f := newFixture(t)
	s := f.set(time.Minute)
	f.add(f.set(30*time.Second), "a")
	expiry := func() float64 { return f.admin.ZScore(t.Context(), expiryKey, "a").Val() }
	first := expiry()
	defer s.KeepAlive("a", monotime.Now().Add(-30*time.Second)).Stop() // A renewal is due at once.
	Eventually(t, "the lease ends later", func() bool { return expiry() > first })
}

func TestARenewalBringsNoMemberBack(t *testing.T) {
	f := newFixture(t)
	s := f.set(time.Hour)
	f.add(s, "a")
	Equal(t, "members", f.run(s.Call(changeScript), "a", "b"), "[b]")
	Equal(t, "the reply for the removed member", f.run(s.renew, "a"), "0")
	Equal(t, "the reply for the other", f.run(s.renew, "b"), "1")
	Equal(t, "leases", f.admin.ZCard(t.Context(), expiryKey).Val(), 1)
}

func TestTheSetStartsAgainIfOneKeyIsEvicted(t *testing.T) {
	f := newFixture(t)
	s := f.set(time.Hour)
	for _, evicted := range []string{dataKey, expiryKey} {
		f.add(s, "old")
		Must(t, f.admin.Del(t.Context(), evicted).Err())
		Equal(t, "members without "+evicted, f.add(s, "new"), "[new]")
		Equal(t, "leases without "+evicted, f.admin.ZCard(t.Context(), expiryKey).Val(), 1)
	}
}

func TestAFullServerStillAddsAndRenewsMembers(t *testing.T) {
	f := newFixture(t)
	s := f.set(time.Hour)
	f.add(s, "a")
	f.run(s.renew, "a") // The server has now cached both scripts.
	Must(t, f.admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
	Equal(t, "members", f.add(s, "b"), "[a b]")
	Equal(t, "the reply to a renewal", f.run(s.renew, "a"), "1")
}
