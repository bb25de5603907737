package replicas

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// replicaLag is short enough for a test to wait out, and long enough for a busy machine.
const replicaLag = 2 * time.Second

// ttl is so long that no entry reaches it during a test.
const ttl = time.Hour

type options = cache.Options[int64, string]

// A fleet is the instances of a service that caches the password of one account.
type fleet struct {
	*testing.T
	db      *database
	redis   *Redis
	opts    options
	account int64
	// avoidsLateStandby makes the loader read the primary if the key was recently written.
	avoidsLateStandby bool

	loads, primaryLoads atomic.Int64
}

func newFleet(t *testing.T, db *database, r *Redis, opts options) *fleet {
	opts.TTL = ttl
	opts.Tags = func(int64, string) []string { return []string{"staff"} }
	return &fleet{T: t, db: db, redis: r, opts: opts, account: db.lastAccount.Add(1)}
}

// name is the fleet's key prefix, and the name of its follower.
func (f *fleet) name() string { return fmt.Sprint("fleet", f.account) }

func (f *fleet) load(ctx context.Context, account int64) (string, error) {
	f.loads.Add(1)
	if f.avoidsLateStandby && cache.RecentlyWritten(ctx) {
		f.primaryLoads.Add(1)
		return selectPassword(ctx, f.db.primaryPool, account)
	}
	return selectPassword(ctx, f.db.standbyPool, account)
}

// skipIfTooSlow skips a test whose steps since began had to fit in limit, and did not. Only a
// machine that has stalled gets there, and the cache then promises nothing.
func (f *fleet) skipIfTooSlow(began time.Time, limit time.Duration) {
	f.Helper()
	if took := time.Since(began); took >= limit {
		f.Skipf("this machine took %v for what must happen within %v", took, limit)
	}
}

type instance struct {
	fleet     *fleet
	client    *cache.Client
	passwords *cache.Cache[int64, string]
}

func (f *fleet) start() *instance {
	client, err := cache.NewClient(f.redis.Client(f), cache.ClientOptions{
		Prefix: f.name(), Timeout: 20 * time.Second, Logger: slog.New(slog.DiscardHandler),
	})
	Must(f, err)
	f.Cleanup(func() { _ = client.Close() })
	passwords, err := cache.New(client, "passwords", f.opts)
	Must(f, err)
	return &instance{f, client, passwords}
}

func (in *instance) password() string {
	f := in.fleet
	f.Helper()
	password, err := in.passwords.GetOrLoad(f.Context(), f.account, f.load)
	Must(f, err)
	return password
}

func (in *instance) awaitNewPassword() {
	in.fleet.Helper()
	Eventually(in.fleet, "an instance has the new password", func() bool { return in.password() == newPassword })
}

// hasLastingEntry reports whether the password is cached, and will stay for its whole TTL.
func (in *instance) hasLastingEntry() bool {
	f := in.fleet
	info, err := in.passwords.Inspect(f.Context(), f.account)
	Must(f, err)
	return info.Remote && info.TTL > ttl/2
}

// cacheOldPassword returns once the instance has an entry that only a write can end. That takes
// ReplicaLag after a follower's first start, which clears the cache.
func (in *instance) cacheOldPassword() {
	Eventually(in.fleet, "the password is cached for its whole TTL", func() bool {
		return in.password() == oldPassword && in.hasLastingEntry()
	})
}

// writes are the ways to remove a changed password. Each prepares an instance, and returns the
// function that it calls after the commit.
var writes = map[string]func(*instance) func(context.Context) error{
	"Delete": func(in *instance) func(context.Context) error {
		return func(ctx context.Context) error { return in.passwords.Delete(ctx, in.fleet.account) }
	},
	"DeleteTags": func(in *instance) func(context.Context) error {
		return func(ctx context.Context) error { return in.passwords.DeleteTags(ctx, "staff") }
	},
	"Clear":    func(in *instance) func(context.Context) error { return in.passwords.Clear },
	"follower": func(in *instance) func(context.Context) error { return in.follow().Sync },
}

// follow starts a follower of the primary. It has no MaxLag, so that only its removals end entries.
func (in *instance) follow() *follow.Follower {
	f := in.fleet
	f.db.publish(f.T, f.name())
	follower, err := follow.Start(postgres.Source(f.db.primary.URL), follow.Options{Name: f.name(), MaxLag: -1},
		follow.Keys(in.passwords, "accounts", "id"))
	Must(f, err)
	f.Cleanup(func() { _ = follower.Close() })
	Must(f, follower.Sync(f.Context()))
	return follower
}
