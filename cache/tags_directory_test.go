package cache_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/directory"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/redisproc"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover Client.DeleteTags, which finds the caches of other instances in the directory:
// a hash in Redis that lists the caches with tags.

// aclWithoutScan is the documented ACL of a cache, without the commands for sorted sets. It allows
// neither SCAN nor HGETALL. It is written out here because deployments keep it when the docs
// change.
const aclWithoutScan = "user app on >secret ~* &* -@all +hello +ping +select +eval +evalsha +time +mget +get +getex " +
	"+set +del +strlen +setrange +pttl +pexpire +hget +hmget +hset +hdel +publish +subscribe +unsubscribe"

// refuse returns a rewrite for Behind that makes the server reject commands.
func refuse(commands ...string) func([]string) []string {
	return func(args []string) []string {
		if slices.Contains(commands, args[0]) {
			return faultnet.Refusal("ERR unsupported command")
		}
		return args
	}
}

func shardedProxy(t testing.TB) *Redis {
	return Own(t, func() (*redisproc.Deployment, error) { return redisproc.Twemproxy("{}") }).Behind(t, refuse("hello", "client"))
}

func proxyOfOneServer(t testing.TB) *Redis { return Real(t).Behind(t, refuse("hello", "scan")) }

func serverWithoutScan(t testing.TB) *Redis { return Real(t, aclWithoutScan).With(asApp) }

// eachWayToFindCaches runs test on endpoints with and without SCAN.
func eachWayToFindCaches(t *testing.T, test func(*testing.T, *fleet)) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) *Redis{
		"one server":          Start,
		"Cluster":             SharedCluster,
		"ACL without SCAN":    serverWithoutScan,
		"sharded proxy":       shardedProxy,
		"proxy of one server": proxyOfOneServer,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newFleet(t, start(t)))
		})
	}
}

// bare returns an instance that has opened no cache.
func (f *fleet) bare() *instance {
	f.t.Helper()
	return f.connect(f.redis.FaultyClient(f.t))
}

// open gives a bare instance the fleet's cache.
func (in *instance) open(opts options) *instance {
	in.Cache = newCache(in.fleet.t, in, "c", opts)
	return in
}

// unlisted returns a bare instance that, like the last release, does not list its caches.
func (f *fleet) unlisted() *instance {
	in := f.bare()
	l2.DirectoryOf(cacheaccess.OfClient(in.client).Conn).DisableListing()
	return in
}

func (f *fleet) loseDirectory() { Must(f.t, f.admin.Del(ctx, directory.Key(f.prefix)).Err()) }

// readAndCommit caches two keys, and then changes both in the database.
func (in *instance) readAndCommit() {
	for _, key := range []string{"k", "other"} {
		in.read(key)
		in.fleet.db.commit(key)
	}
}

var strictWithTags = tagged(options{Strict: true, MaxLag: time.Second})

func TestClientDeletesTagsInCachesOfOthers(t *testing.T) {
	eachWayToFindCaches(t, func(t *testing.T, f *fleet) {
		reader := f.bare().open(strictWithTags)
		otherPrefix := newFleet(t, f.redis)
		otherPrefix.prefix = f.prefix + ":x"
		stranger := otherPrefix.bare().open(strictWithTags)
		stranger.readAndCommit()
		reader.readAndCommit()

		closed := f.bare().open(tagged(options{}))
		Must(t, closed.Close())
		for name, writer := range map[string]*instance{
			"no cache":               f.bare(),
			"the cache without Tags": f.bare().open(options{}),
			"the cache, closed":      closed,
		} {
			before := reader.read("k")
			f.db.commit("k")
			Must(t, writer.client.DeleteTags(ctx, "tag of k"))
			Equal(t, "a new value, after a writer with "+name, reader.read("k") > before, true)
		}
		Equal(t, "a value without the tag", reader.read("other"), 0)
		Equal(t, "a value under another prefix", stranger.read("k"), 0)
	})
}

func TestClientDeletesTagsInACacheThatWasJustOpened(t *testing.T) {
	eachWayToFindCaches(t, func(t *testing.T, f *fleet) {
		writer := f.bare()
		Must(t, writer.client.DeleteTags(ctx, "unrelated"))
		reader := f.bare().open(strictWithTags)
		reader.readAndCommit()
		Must(t, writer.client.DeleteTags(ctx, "tag of k"))
		Equal(t, "a value with the tag", reader.read("k"), 1)
		Equal(t, "a value without it", reader.read("other"), 0)
	})
}

func TestNoTaggedEntryIsStoredBeforeItsCacheIsListed(t *testing.T) {
	f := oneServer(t)
	a := f.bare()
	listing := a.net.HoldRequest(faultnet.Script("directory-add"))
	polls := a.net.Count(faultnet.Script("poll"))
	fetch := a.net.Capture(faultnet.Script("fetch"))
	read := a.open(tagged(options{})).goRead("k")
	Receive(t, listing.Reached())
	Receive(t, fetch.Reached())
	Equal(t, "polls", polls.Commands.Load(), 0)
	Equal(t, "an entry is stored", f.inL2("k"), false)
	listing.Release()
	Must(t, Receive(t, read).err)
	Equal(t, "an entry is stored at last", f.inL2("k"), true)
}

func TestClientDeletesTagsInACacheWhoseInstancesHaveExited(t *testing.T) {
	for _, lost := range []bool{false, true} {
		t.Run(fmt.Sprint("directory lost: ", lost), func(t *testing.T) {
			eachWayToFindCaches(t, func(t *testing.T, f *fleet) {
				gone := f.bare().open(tagged(options{}))
				gone.readAndCommit()
				Must(t, gone.client.Close())
				if lost {
					f.loseDirectory()
				}
				Must(t, f.bare().client.DeleteTags(ctx, "tag of k"))
				next := f.bare().open(tagged(options{}))
				Equal(t, "a value with the tag", next.read("k"), 1)
				if !lost {
					Equal(t, "a value without it", next.read("other"), 0)
				}
				f.bare().open(tagged(options{})).read("k")
				Equal(t, "loads, as the cache is cleared once at most", f.db.loadsOf("k"), 2)
			})
		})
	}
}

func TestAPendingClearOutlivesTheInstanceThatListedTheCache(t *testing.T) {
	t.Parallel()
	f := newFleet(t, serverWithoutScan(t))
	f.unlisted().open(tagged(options{})).readAndCommit()
	Must(t, f.bare().client.DeleteTags(ctx, "tag of k"))

	dying := f.bare()
	clearing := dying.net.HoldRequest(faultnet.Script("append"))
	dying.open(tagged(options{}))
	Receive(t, clearing.Reached())
	Equal(t, "value", f.bare().open(tagged(options{})).read("k"), 1)
}

func (in *instance) wantStored(key string, want int) {
	in.fleet.t.Helper()
	got, found, err := in.Get(ctx, key)
	Must(in.fleet.t, err)
	Equal(in.fleet.t, "the value of "+key+" is there", found, true)
	Equal(in.fleet.t, "the value of "+key, got, want)
}

func TestInstancesThatListANewCacheTogetherClearItOnce(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		Must(t, f.bare().client.DeleteTags(ctx, "unrelated"))
		slow := f.bare()
		clearing := slow.net.HoldRequest(faultnet.Script("append"))
		slow.open(tagged(options{}))
		Receive(t, clearing.Reached())

		Must(t, f.bare().open(tagged(options{})).Set(ctx, "k", 7))
		clearing.Release()
		slow.wantStored("k", 7)
	})
}

func TestASetComesAfterTheClearThatListingItsCacheCauses(t *testing.T) {
	f := oneServer(t)
	Must(t, f.bare().client.DeleteTags(ctx, "unrelated"))
	a := f.bare()
	listing := a.net.HoldRequest(faultnet.Script("directory-add"))
	a.open(tagged(options{MaxLag: time.Hour}))
	Receive(t, listing.Reached())

	// Its own Clear gives the instance a position, so the Set needs no poll response.
	Must(t, a.Clear(ctx))
	Must(t, a.Set(ctx, "k", 7))
	listing.Release()
	f.bare().open(tagged(options{})).wantStored("k", 7)
}

func TestASetFailsIfItsCacheCannotBeListed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Real(t).Behind(t, func(args []string) []string {
		if faultnet.Script("directory-add")(args) {
			return faultnet.Refusal("ERR refused")
		}
		return args
	}))
	wantError(t, f.bare().open(tagged(options{})).Set(ctx, "k", 7), cache.ErrUnavailable)
}

func TestClientDeletesTagsAfterTheDirectoryIsLost(t *testing.T) {
	eachWayToFindCaches(t, func(t *testing.T, f *fleet) {
		reader := f.bare().open(tagged(options{Strict: true}))
		reader.readAndCommit()
		f.loseDirectory()
		Must(t, f.bare().client.DeleteTags(ctx, "tag of k"))
		Equal(t, "value", reader.read("k"), 1)
	})
}

// awaitStrictSubscriber returns once the directory's node has a Strict instance's subscription.
func (f *fleet) awaitStrictSubscriber() {
	channel := directory.Key(f.prefix) + ":strict"
	Eventually(f.t, "the reader has subscribed", func() bool {
		cluster, ok := f.admin.(*redis.ClusterClient)
		if !ok {
			return f.admin.PubSubNumSub(ctx, channel).Val()[channel] > 0
		}
		node, err := cluster.MasterForKey(ctx, channel)
		Must(f.t, err)
		return node.PubSubShardNumSub(ctx, channel).Val()[channel] > 0
	})
}

// loseDirectoryAndLog acts as a FLUSHALL would, without disturbing other tests on a shared Redis.
func (f *fleet) loseDirectoryAndLog() {
	Must(f.t, f.admin.Del(ctx, f.logKey()).Err())
	f.loseDirectory()
}

// wouldWait reports whether a DeleteTags would now wait for instances to list their caches. It
// moves the directory's creation time into the future, so that the directory counts as new however
// slowly the test runs.
func (in *instance) wouldWait() bool {
	f := in.fleet
	d := l2.DirectoryOf(cacheaccess.OfClient(in.client).Conn)
	_, err := d.Tagged(ctx)
	Must(f.t, err)
	Must(f.t, f.admin.HSet(ctx, directory.Key(f.prefix), ":created", time.Now().Add(time.Hour).UnixMilli()).Err())
	listed, err := d.Tagged(ctx)
	Must(f.t, err)
	return !listed.MoreUntil.IsZero()
}

func TestClientDeleteTagsReachesAStrictReaderAfterAFlush(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		reader := f.start(strictWithTags)
		f.awaitStrictSubscriber()
		reader.readAndCommit()
		f.loseDirectoryAndLog()
		Must(t, f.bare().client.DeleteTags(ctx, "tag of k"))
		Equal(t, "value", reader.read("k"), 1)
	})
}

func TestClientDeleteTagsDoesNotWaitAfterAFlushWithoutStrictReaders(t *testing.T) {
	check := func(t *testing.T, f *fleet) {
		writer := f.start(tagged(options{}))
		newCache(t, writer, "untagged", options{Strict: true})
		Equal(t, "DeleteTags waits at first", writer.wouldWait(), false)
		f.loseDirectoryAndLog()
		Equal(t, "DeleteTags waits after a flush", writer.wouldWait(), false)
	}
	t.Run("with SCAN", func(t *testing.T) { eachTopology(t, check) })
	t.Run("with a subscriber by pattern", func(t *testing.T) {
		f := realServer(t)
		monitor := f.admin.PSubscribe(ctx, f.prefix+":*")
		defer monitor.Close()
		_, err := monitor.Receive(ctx)
		Must(t, err)
		check(t, f)
	})
	t.Run("without SCAN", func(t *testing.T) {
		t.Parallel()
		check(t, newFleet(t, serverWithoutScan(t)))
	})
}

func TestClientDeleteTagsDoesNotWaitForTheFirstDirectory(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		f.start(strictWithTags)
		f.awaitStrictSubscriber()
		Equal(t, "DeleteTags waits", f.bare().wouldWait(), false)
	})
}

func TestClientDeleteTagsWaitsForAStrictReaderThatItRemembers(t *testing.T) {
	f := oneServer(t)
	reader, writer := f.start(strictWithTags), f.bare()
	Equal(t, "DeleteTags waits at first", writer.wouldWait(), false)
	reader.net.Reset(faultnet.All)
	channel := directory.StrictChannel(f.prefix)
	Eventually(t, "the subscription has ended", func() bool { return f.admin.PubSubNumSub(ctx, channel).Val()[channel] == 0 })
	f.loseDirectoryAndLog()
	Equal(t, "DeleteTags waits after the loss", writer.wouldWait(), true)
}

func TestClientDeleteTagsWaitsWhereSubscribersCannotBeCounted(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) *Redis{
		"proxy":               proxyOfOneServer,
		"ACL without PUBLISH": func(t testing.TB) *Redis { return Real(t, aclWithoutScan+" -publish").With(asApp) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			Equal(t, "DeleteTags waits", newFleet(t, start(t)).bare().wouldWait(), true)
		})
	}
}

// A tag delete that misses a cache takes effect at the next check of the directory, so those checks
// must keep pace with the polls by which an instance stays within MaxLag.
func TestTheDirectoryIsCheckedWithinMaxLag(t *testing.T) {
	t.Parallel()
	f := newFleet(t, serverWithoutScan(t))
	reader := f.start(tagged(options{MaxLag: 100 * time.Millisecond}))
	checks := reader.net.Count(faultnet.Script("directory-add"))
	polls := reader.net.Count(faultnet.Script("poll"))
	Eventually(t, "the reader has polled for ten times MaxLag", func() bool {
		reader.read("other")
		return polls.Commands.Load() >= 40
	})
	Equal(t, "there is a check for every few polls", checks.Commands.Load() >= 5, true)

	reader.readAndCommit()
	f.loseDirectory()
	Must(t, f.bare().client.DeleteTags(ctx, "tag of k"))
	reader.awaitValue("k", 1)
}

func TestALostDirectoryIsRebuiltAtNoCost(t *testing.T) {
	f := oneServer(t)
	key := directory.Key(f.prefix)
	a := f.start(tagged(options{}))
	a.readAndCommit()
	for name, lose := range map[string]func(){
		"eviction":     f.loseDirectory,
		"another type": func() { f.admin.Set(ctx, key, "junk", 0) },
		"a rollback":   func() { f.admin.HDel(ctx, key, "c", "#c", ":1", ":count", ":stamp") },
	} {
		lose()
		Eventually(t, "the cache is listed after "+name, func() bool { return f.admin.HGet(ctx, key, ":1").Val() == "c" })
	}
	Equal(t, "value", f.start(tagged(options{})).read("k"), 0)
}

func TestClientDeletesTagsInACacheOfTheLastRelease(t *testing.T) {
	check := func(t *testing.T, f *fleet) {
		old := f.unlisted().open(strictWithTags)
		old.readAndCommit()
		Must(t, f.bare().client.DeleteTags(ctx, "tag of k"))
		Equal(t, "a value with the tag", old.read("k"), 1)
		Equal(t, "another, after the upgrade", f.bare().open(tagged(options{})).read("other"), 0)
	}
	t.Run("by SCAN", func(t *testing.T) { eachTopology(t, check) })

	for name, start := range map[string]func(testing.TB) *Redis{"sharded proxy": shardedProxy, "proxy of one server": proxyOfOneServer} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, start(t))
			old := f.unlisted().open(strictWithTags)
			old.readAndCommit()
			Must(t, f.admin.HSet(ctx, directory.Key(f.prefix), "c", "").Err()) // The last release lists a cache so.
			Must(t, f.bare().client.DeleteTags(ctx, "tag of k"))
			Equal(t, "value", old.read("k"), 1)
		})
	}
}

func TestAnUpgradeKeepsTaggedEntries(t *testing.T) {
	eachWayToFindCaches(t, func(t *testing.T, f *fleet) {
		f.unlisted().open(tagged(options{})).readAndCommit()
		next := f.bare().open(tagged(options{}))
		Equal(t, "value", next.read("k"), 0)
		Must(t, next.client.DeleteTags(ctx, "tag of k"))
		Equal(t, "a value without the tag", next.read("other"), 0)
	})
}

func TestClientDeleteTagsCostsLittleInManyCaches(t *testing.T) {
	const caches = 600
	f := realServer(t)
	owner := f.bare()
	var opened []*intCache
	for _, name := range numbered(caches) {
		opened = append(opened, newCache(t, owner, name, tagged(options{})))
	}
	for _, c := range opened {
		Must(t, c.Set(ctx, "k", 1))
	}
	Must(t, f.bare().client.DeleteTags(ctx, "unrelated"))

	writer := f.bare()
	scans := writer.net.Count(func(args []string) bool { return args[0] == "scan" })
	polls := writer.net.Count(faultnet.Script("poll"))
	trips := writer.net.Count(faultnet.Script())
	Must(t, writer.client.DeleteTags(ctx, "tag of k"))
	Equal(t, "SCANs", scans.Commands.Load(), 0)
	Equal(t, "polls", polls.Commands.Load(), 0)
	t.Log(trips.Trips.Load(), "round trips")
	Equal(t, "the caches share round trips", trips.Trips.Load() < caches/5, true)
	for _, c := range opened {
		Eventually(t, "the value has left", func() bool {
			_, found, err := c.Get(ctx, "k")
			return err == nil && !found
		})
	}
}

func TestARetiredCacheIsLeftAlone(t *testing.T) {
	f := oneServer(t)
	Must(t, f.start(tagged(options{})).client.Close())
	Must(t, f.admin.Del(ctx, f.logKey()).Err())
	Must(t, f.admin.HDel(ctx, directory.Key(f.prefix), "c").Err())
	Must(t, f.bare().client.DeleteTags(ctx, "all"))
	Equal(t, "logs", f.admin.Exists(ctx, f.logKey()).Val(), 0)
}

func TestClientDeleteTagsIsRetried(t *testing.T) {
	f := oneServer(t)
	reader, writer := f.start(tagged(options{})), f.bare()
	reader.readAndCommit()
	writer.net.Reset(faultnet.All)
	wantError(t, writer.client.DeleteTags(ctx, "tag of k"), cache.ErrUnavailable)
	Equal(t, "Pending", writer.client.Status().Pending, 1)
	writer.net.Heal()
	Must(t, writer.client.Shutdown(ctx))
	reader.awaitValue("k", 1)
	Equal(t, "a value without the tag", reader.read("other"), 0)
}

func TestACacheOpenedAfterAFailedDeleteTagsDistrustsL2(t *testing.T) {
	f := oneServer(t)
	f.start(tagged(options{})).readAndCommit()
	writer := f.bare()
	writer.net.Reset(faultnet.All)
	wantError(t, writer.client.DeleteTags(ctx, "tag of k"), cache.ErrUnavailable)
	retry := writer.net.HoldReply(faultnet.Script("directory-tagged"))
	writer.net.Heal()
	Receive(t, retry.Reached())
	Equal(t, "value", writer.open(tagged(options{})).read("k"), 1)
}

func TestACacheOpenedDuringDeleteTagsSeesItAtOnce(t *testing.T) {
	f := oneServer(t)
	f.start(tagged(options{})).readAndCommit()
	writer := f.bare()
	writer.net.DropMessages()
	finding := writer.net.HoldReply(faultnet.Script("directory-tagged"))
	ended := Go(func() error { return writer.client.DeleteTags(ctx, "tag of k") })
	Receive(t, finding.Reached())
	Equal(t, "during the write", writer.open(tagged(options{MaxLag: time.Hour})).read("k"), 0)
	finding.Release()
	Must(t, Receive(t, ended))
	Equal(t, "after it", writer.read("k"), 1)
}

func TestClientDeleteTagsWithOneShardDown(t *testing.T) {
	t.Parallel()
	f := newFleet(t, SharedCluster(t))
	if f.nodeOf(f.logKey()) == f.nodeOf(directory.Key(f.prefix)) {
		t.Fatal("the test needs the log and the directory on different nodes")
	}
	reader, writer := f.start(tagged(options{})), f.bare()
	reader.readAndCommit()

	// First the SCAN cannot finish, and then the cache is known but out of reach.
	for _, key := range []string{"k", "other"} {
		writer.net.Reset(f.nodeOf(f.logKey()))
		wantError(t, writer.client.DeleteTags(ctx, "tag of "+key), cache.ErrUnavailable)
		Equal(t, "something is pending", writer.client.Status().Pending > 0, true)
		writer.net.Heal()
		reader.awaitValue(key, 1)
		Eventually(t, "nothing is pending", func() bool { return writer.client.Status().Pending == 0 })
	}
}

func TestASlowScanGoesOnInTheBackground(t *testing.T) {
	f := realServer(t)
	old := f.unlisted().open(tagged(options{}))
	old.readAndCommit()

	// A hook stalls the SCAN as a huge keyspace would, without making Redis silent.
	stalled := &stallScan{release: make(chan struct{})}
	rdb := f.redis.Client(t)
	rdb.AddHook(stalled)
	client, err := cache.NewClient(rdb, cache.ClientOptions{Prefix: f.prefix, Timeout: time.Second})
	Must(t, err)
	ended, cancel := context.WithCancel(ctx)
	cancel()
	wantError(t, client.DeleteTags(ended, "tag of k"), cache.ErrUnavailable)
	close(stalled.release)
	Must(t, client.Shutdown(ctx))
	old.awaitValue("k", 1)
}

func TestATransactionsKeysDoNotWaitForTheDirectory(t *testing.T) {
	f := realServer(t)
	stalled := &stallScan{release: make(chan struct{})}
	rdb, net := f.redis.FaultyClient(t)
	rdb.AddHook(stalled)
	a := f.launch(options{}, rdb, net)
	a.read("k")
	ended := Go(func() error {
		return cache.InTransaction(ctx, func(ctx context.Context) error {
			return errors.Join(a.client.DeleteTags(ctx, "a tag"), a.Delete(ctx, "k"))
		})
	})
	Eventually(t, "the key is deleted", func() bool { return !f.inL2("k") })
	close(stalled.release)
	Must(t, Receive(t, ended))
}

type stallScan struct{ release chan struct{} }

func (*stallScan) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*stallScan) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (s *stallScan) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "scan" {
			<-s.release
		}
		return next(ctx, cmd)
	}
}

func TestClientDeleteTagsWaitsForAStrictReaderElsewhere(t *testing.T) {
	f := oneServer(t)
	reader := f.start(strictWithTags)
	reader.readAndCommit()
	reader.net.Reset(faultnet.All)
	Must(t, f.bare().client.DeleteTags(ctx, "tag of k"))
	Equal(t, "value", reader.read("k"), 1)
}

func TestClientDeleteTagsInATransaction(t *testing.T) {
	f := oneServer(t)
	reader := f.start(strictWithTags)
	writer := f.start(strictWithTags)
	for name, deleteTags := range map[string]func(context.Context, ...string) error{
		"a Client with no cache": f.bare().client.DeleteTags,
		"a Client":               writer.client.DeleteTags,
		"a Cache":                writer.DeleteTags,
	} {
		before := reader.read("k")
		Must(t, cache.InTransaction(ctx, func(ctx context.Context) error {
			buffer := []byte("tag of k")
			Must(t, deleteTags(ctx, unsafe.String(&buffer[0], len(buffer))))
			copy(buffer, "reused!!") // Fiber does this to the strings that it hands out.
			reader.awaitCurrent(time.Now())
			Equal(t, "in the transaction of "+name, reader.read("k"), before)
			f.db.commit("k")
			return nil
		}))
		Equal(t, "after the transaction of "+name, reader.read("k"), before+1)
	}
}

func TestTooManyDeferredTagsClearTheTaggedCaches(t *testing.T) {
	f := oneServer(t)
	reader, writer := f.start(strictWithTags), f.bare()
	reader.readAndCommit()
	Must(t, cache.InTransaction(ctx, func(ctx context.Context) error {
		return writer.client.DeleteTags(ctx, append(numbered(100_000), "tag of k")...)
	}))
	Equal(t, "value", reader.read("k"), 1)
	state := invalidation.Observe(ctx, f.admin, f.prefix, "c")[0]
	Equal(t, "records in the log: the start, an early Clear and the final one", state.Seq, 3)
}

func TestOnWriteReportsTagDeletesInCachesOfOthers(t *testing.T) {
	f := oneServer(t)
	f.start(tagged(options{}))
	writer := f.bare()
	newCache(t, writer, "own", tagged(options{}))
	var mu sync.Mutex
	var reported []string
	writer.client.AddHooks(cache.Hooks{OnWrite: func(ctx context.Context, write cache.WriteInfo) (context.Context, func(error)) {
		return ctx, func(err error) {
			mu.Lock()
			defer mu.Unlock()
			reported = append(reported, fmt.Sprintf("%s %q %t", write.Tags, write.Cache, err == nil))
		}
	}})
	Must(t, writer.client.DeleteTags(ctx, "a"))
	writer.net.Reset(faultnet.All)
	wantError(t, writer.client.DeleteTags(ctx, "b"), cache.ErrUnavailable)
	slices.Sort(reported)
	Equal(t, "writes", strings.Join(reported, ", "), `[a] "c" true, [a] "own" true, [b] "" false, [b] "own" false`)
}

func TestClientDeleteTagsReachesAStrictReaderWhoseLogIsLost(t *testing.T) {
	f := realServer(t)
	reader, writer := f.start(strictWithTags), f.bare()
	for version := range 5 {
		Equal(t, "value", reader.read("k"), version)
		f.db.commit("k")
		Must(t, f.admin.Del(ctx, f.logKey()).Err())
		Must(t, writer.client.DeleteTags(ctx, "tag of k"))
	}
}
