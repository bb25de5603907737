package cache_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover promise 4, Strict, when Redis loses the read leases.

var strictForASecond = tagged(options{Strict: true, MaxLag: time.Second})

// stall keeps an instance from learning of writes, but leaves its subscriptions open.
func (in *instance) stall() {
	in.net.DropMessages()
	Receive(in.fleet.t, in.net.HoldRequest(faultnet.Script("poll")).Reached())
}

// readOffline cuts the instance off and reads key. L1 answers if the instance still trusts its
// lease, and otherwise the loader does.
func (in *instance) readOffline(key string) int {
	in.net.Reset(faultnet.All)
	return in.read(key)
}

// awaitPresence returns once the log's node has the subscriptions of a Strict instance with a
// MaxLag of one second.
func (f *fleet) awaitPresence() {
	Eventually(f.t, "the reader has subscribed", func() bool {
		for _, suffix := range []string{":strict", ":strict:2", ":strict:2:11"} {
			channel := f.logKey() + suffix
			counts := f.admin.PubSubNumSub(ctx, channel)
			if cluster, ok := f.admin.(*redis.ClusterClient); ok {
				node, err := cluster.MasterForKey(ctx, channel)
				Must(f.t, err)
				counts = node.PubSubShardNumSub(ctx, channel)
			}
			if counts.Val()[channel] == 0 {
				return false
			}
		}
		return true
	})
}

func TestStrictHoldsForEachWriteWhenTheLogIsEvicted(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		writer := f.start(strictForASecond)
		reader := f.start(strictForASecond)
		reader.read("k")
		reader.net.Reset(faultnet.All)
		Must(t, f.admin.Del(ctx, f.logKey()).Err())
		Must(t, write(writer))
		Equal(t, "value", reader.read("k"), 1)
	})
}

func TestStrictHoldsWhenRedisLosesItsData(t *testing.T) {
	t.Parallel()
	for loss, lose := range map[string]func(*fleet) error{
		"FLUSHALL":    func(f *fleet) error { return f.admin.FlushAll(ctx).Err() },
		"foreign log": func(f *fleet) error { return f.admin.Set(ctx, f.logKey(), "x", 0).Err() },
		"restart":     func(f *fleet) error { return f.redis.Servers[0].Restart() },
	} {
		for kind, opts := range map[string]options{"Strict": strictForASecond, "other": tagged(options{MaxLag: time.Hour})} {
			t.Run(loss+", "+kind+" writer", func(t *testing.T) {
				f := realServer(t)
				writer, reader := f.start(opts), f.start(strictForASecond)
				writer.update("other") // From this write, the writer learns of the lease.
				reader.read("k")
				reader.net.Reset(faultnet.All)
				Must(t, lose(f))
				f.db.commit("k")
				Eventually(t, "a write succeeds", func() bool { return writer.Delete(ctx, "k") == nil })
				Equal(t, "value", reader.read("k"), 1)
			})
		}
	}
}

func TestStrictHoldsForAWriterThatStartsAfterTheLoss(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		reader := f.start(strictForASecond)
		reader.read("k")
		f.awaitPresence()
		reader.stall()
		Must(t, f.admin.Del(ctx, f.logKey()).Err())
		f.start(tagged(options{MaxLag: 50 * time.Millisecond})).update("k")
		Equal(t, "value", reader.readOffline("k"), 1)
	})
}

func TestWritesDoNotWaitAfterAFlushWithoutStrictReaders(t *testing.T) {
	f := realServer(t)
	opts := options{MaxLag: time.Hour}
	writer, other := f.start(opts), f.start(opts)
	waits := writer.net.Count(faultnet.Script("acks"))
	for range 3 {
		other.read("k")
		writer.update("k")
		Must(t, f.admin.FlushAll(ctx).Err())
	}
	Equal(t, "checks for acknowledgements", waits.Commands.Load(), 0)
}
