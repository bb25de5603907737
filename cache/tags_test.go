package cache_test

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestDeleteTagsRemovesItsGroupOnly(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.start(tagged(options{}))
		b := f.start(tagged(options{}))
		for _, key := range numbered(50) {
			a.read(key)
		}
		for _, tag := range numbered(100) {
			Must(t, b.DeleteTags(ctx, "unrelated "+tag))
		}
		Must(t, b.DeleteTags(ctx, "tag of 7"))
		for _, in := range []*instance{b, f.start(tagged(options{}))} {
			for _, key := range numbered(50) {
				in.read(key)
			}
		}
		Equal(t, "loads of the tagged key", f.db.loadsOf("7"), 2)
		Equal(t, "loads of others", b.Stats().Loads, 1)

		f.db.commit("8")
		Must(t, a.DeleteTags(ctx, "all"))
		Equal(t, "by a shared tag", a.read("8"), 1)
	})
}

func TestUnrelatedTagDeleteDoesNotInvalidateALoad(t *testing.T) {
	f := oneServer(t)
	a := f.start(tagged(options{}))
	load := a.holdLoad("k")
	Must(t, a.DeleteTags(ctx, "unrelated"))
	joiner := a.join("k")
	load.finish(nil)
	Receive(t, joiner)
	f.start(tagged(options{})).read("k")
	Equal(t, "loads", f.db.loadsOf("k"), 1)
}

func TestL2IsOnlyAsFreshAsTheTombstones(t *testing.T) {
	t.Parallel()
	f := newFleet(t, SharedCluster(t))
	opts := tagged(options{MaxLag: 500 * time.Millisecond})
	a, lagging := f.start(opts), f.start(opts)
	logNode, err := f.redis.Primary(f.logKey())
	Must(t, err)
	key := f.keyAwayFrom(logNode.Addr)
	a.read(key)

	lagging.net.DropMessages()
	lagging.net.Reset(logNode.Addr)
	f.db.commit(key)
	Must(t, a.DeleteTags(ctx, "all"))
	elapse(opts.MaxLag)
	Equal(t, "value", lagging.read(key), 1)
}

func TestManyTagsStayBoundedAndDeleted(t *testing.T) {
	f := realServer(t)
	a := f.start(tagged(options{}))
	a.read("k")
	f.db.commit("k")
	Must(t, a.DeleteTags(ctx, "tag of k"))
	Must(t, a.DeleteTags(ctx, numbered(1_000_000)...))

	size := f.admin.MemoryUsage(ctx, f.logKey(), 0).Val()
	Equal(t, "the log is under 8 MiB", size > 0 && size < 8<<20, true)
	later := f.start(tagged(options{}))
	Equal(t, "a delete whose tombstone was dropped", later.read("k"), 1)
	Equal(t, "on the instance that has forgotten it", a.read("k"), 1)
	Equal(t, "loads", f.db.loadsOf("k"), 2)
}

func TestUntaggedCacheReadsNoTombstones(t *testing.T) {
	f := oneServer(t)
	rdb, net := f.redis.FaultyClient(t)
	tombstoneReads := net.Count(faultnet.Script("tombstones"))
	f.launch(options{}, rdb, net).read("k")
	Equal(t, "reads of tombstones", tombstoneReads.Commands.Load(), 0)
}
