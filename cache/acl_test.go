package cache_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// documentedCommands returns the rules, such as "+get", that the ACL in docs/production.md lists
// before the text until.
func documentedCommands(t *testing.T, until string) []string {
	manual, err := os.ReadFile("../docs/production.md")
	Must(t, err)
	_, rules, _ := strings.Cut(string(manual), "ACL SETUSER")
	rules, _, _ = strings.Cut(rules, until)
	return regexp.MustCompile(`\+[a-z|]+`).FindAllString(rules, -1)
}

func asApp(o *redis.UniversalOptions) {
	o.Username = "app"
	o.Password = "secret"
}

func TestUserWithoutChannelRights(t *testing.T) {
	f := realServer(t, "user app on >secret ~* resetchannels -@all "+strings.Join(documentedCommands(t, "# locks"), " "))
	start := func() *instance {
		rdb, net := f.redis.FaultyClient(t, asApp)
		return f.launch(tagged(options{MaxLag: 2 * time.Second, Strict: true}), rdb, net)
	}
	a, b := start(), start()
	load := a.holdLoad("k")
	waiter := b.goRead("k")
	f.awaitWaiter("k")
	load.finish(nil)
	Equal(t, "waiter", Receive(t, waiter), result{})
	Equal(t, "loads", f.db.loadsOf("k"), 1)
	a.update("k")
	Equal(t, "after a write", b.read("k"), 1)
	for _, write := range writes {
		Must(t, write(a))
	}
	Equal(t, "log: "+a.log.String(), a.log.Count("level=WARN"), 1)
	Equal(t, "the warning names the fix", a.log.Count("allchannels"), 1)
	Equal(t, "the password is logged", a.log.Count("secret"), 0)
}

func TestDocumentedACLIsEnoughOnCluster(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Cluster(t))
	eachNode := func(do func(*redis.Client)) {
		Must(t, f.admin.(*redis.ClusterClient).ForEachShard(ctx, func(_ context.Context, node *redis.Client) error {
			do(node)
			return nil
		}))
	}
	eachNode(func(node *redis.Client) {
		node.ACLSetUser(ctx, "app", "on", ">secret", "~*", "allchannels", "-@all")
		for _, command := range documentedCommands(t, "## ") {
			// The error is ignored, because an older server lacks some commands.
			node.ACLSetUser(ctx, "app", command)
		}
	})

	a := f.start(tagged(options{Strict: true}), asApp)
	for _, write := range writes {
		a.read("k")
		Must(t, write(a))
	}
	limited := f.start(options{MaxFleetLoads: 1}, asApp)
	load := limited.holdLoad("outer")
	queued := limited.goRead("queued")
	f.awaitPermitRequests(2)
	load.finish(nil)
	Must(t, Receive(t, queued).err)
	_, err := a.GetOrLoad(ctx, "nesting", func(ctx context.Context, _ string) (int, error) {
		return a.GetOrLoad(ctx, "nested", func(context.Context, string) (int, error) {
			Eventually(t, "the wait is recorded in Redis", func() bool { return f.admin.Exists(ctx, f.prefix+":{:waits}").Val() == 1 })
			return 0, nil
		})
	})
	Must(t, err)
	Equal(t, "the cache's Redis errors", a.Stats().RedisErrors, 0)

	rdb, net := f.redis.FaultyClient(t, asApp)
	locks, err := lock.NewClient(rdb, lock.Options{Timeout: f.timeout, Logger: a.log.Logger()})
	Must(t, err)
	defer locks.Close()
	read, write := locks.ReadWrite("rw")
	for _, pair := range [][2]*lock.Mutex{
		{locks.Simple("s"), locks.Simple("s")}, {locks.Fenced("r"), locks.Reentrant("r")},
		{locks.Fair("f"), locks.Fair("f")}, {read, write}, {write, read},
	} {
		lease, err := pair[0].Lock(ctx, lock.TokenAbove(5))
		Must(t, err)
		tried := net.HoldReply(faultnet.Script())
		waiter := pair[1].LockAsync(ctx)
		Receive(t, tried.Reached())
		tried.Release()
		Must(t, lease.Unlock(ctx))
		Must(t, Receive(t, waiter).Err)
		_, err = pair[1].ForceUnlock(ctx)
		Must(t, err)
	}

	eachNode(func(node *redis.Client) {
		for _, denied := range node.ACLLog(ctx, 100).Val() {
			// go-redis sends CLIENT commands when it connects, and works without them.
			// A failed login is another test's, whose server had this port: ours would have failed
			// above.
			if !strings.HasPrefix(denied.Object, "client") && denied.Reason != "auth" {
				t.Errorf("%s was denied", denied.Object)
			}
		}
	})
}
