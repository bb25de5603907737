package pubsub_test

import (
	"crypto/rand"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/redisx/pubsub"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMessagesReachTheirChannelsSubscriptionsInOrder(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		advance(time.Minute)
		Equal(t, "connection before the first Subscribe", r.newest.Load(), nil)
		first := r.listen("a")
		second := r.listen("a")
		other := r.listen("b")
		r.publish("a", "1")
		r.publish("b", "2")
		r.publish("a", "3")
		advance(time.Minute)
		Equal(t, "first", first.takeEvents(), "ready 1 3")
		Equal(t, "second", second.takeEvents(), "ready 1 3")
		Equal(t, "other", other.takeEvents(), "ready 2")
		Equal(t, "connections, a quiet minute later", r.server.TotalConnectionCount(), 1)
	})
}

func TestCancelEndsOneSubscriptionAndTheLastUnsubscribes(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		first, second := r.listen("a"), r.listen("a")
		first.Cancel()
		first.Cancel()
		synctest.Wait()
		r.publish("a", "1")
		second.Cancel()
		synctest.Wait()
		Equal(t, "subscribers in Redis", r.publish("a", "2"), 0)
		Equal(t, "first", first.takeEvents(), "ready")
		Equal(t, "second", second.takeEvents(), "ready 1")

		again := r.listen("a")
		r.publish("a", "3")
		Equal(t, "a new subscription", again.takeEvents(), "ready 3")
	})
}

func TestReadyComesAgainAfterABrokenConnection(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		a, b := r.listen("a"), r.listen("b")
		Must(t, r.newest.Load().Close())
		synctest.Wait()
		Equal(t, "live while broken", a.Live(), false)
		r.publish("a", "missed")
		advance(time.Second)
		Equal(t, "live", a.Live(), true)
		r.publish("a", "1")
		Equal(t, "a", a.takeEvents(), "ready ready 1")
		Equal(t, "b", b.takeEvents(), "ready ready")
	})
}

func TestSilentConnectionIsReplaced(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		before := r.listen("a")
		r.newest.Load().silent.Store(true)
		during := r.listen("b")
		Equal(t, "live before Redis confirms", during.Live(), false)
		r.publish("a", "missed")
		advance(3 * time.Second)
		r.publish("a", "1")
		r.publish("b", "2")
		Equal(t, "before", before.takeEvents(), "ready ready 1")
		Equal(t, "during", during.takeEvents(), "ready 2")
	})
}

func TestReconnectionsAreSpaced(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconnect() // There is no connection to replace yet.
		l := r.listen("a")
		Equal(t, "at first", l.takeEvents(), "ready")
		for _, want := range []string{"ready", "", "", "ready"} {
			r.Reconnect()
			advance(time.Second)
			Equal(t, "after Reconnect", l.takeEvents(), want)
		}
	})
}

func TestCloseHangsUpForGood(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		before := r.listen("a")
		r.Close()
		after := r.listen("a")
		advance(time.Minute)
		Equal(t, "connections", r.server.CurrentConnectionCount(), 0)
		Equal(t, "live", before.Live(), false)
		Equal(t, "a late subscription", after.takeEvents(), "")
	})
}

func TestRefusalIsLoggedOnceAndOtherChannelsWork(t *testing.T) {
	t.Parallel()
	r, log := Real(t), new(LogBuffer)
	admin := r.Client(t)
	if err := admin.Do(t.Context(), "acl", "setuser", "app", "on", ">pw", "+@all", "resetchannels", "&open").Err(); err != nil {
		t.Skip("the server has no channel permissions: ", err)
	}
	rdb := r.Client(t, func(o *redis.UniversalOptions) {
		o.Username = "app"
		o.Password = "pw"
	})
	h := pubsub.New(rdb, pubsub.Options{Timeout: 20 * time.Second, Logger: log.Logger()})
	defer h.Close()
	refused, _ := listen(h, "shut"), listen(h, "shut too")
	Eventually(t, "the refusal is logged", func() bool { return log.Count("refuses") > 0 })
	Eventually(t, "the other channel is live", listen(h, "open").Live)
	Equal(t, "live", refused.Live(), false)
	Equal(t, "warnings", log.Count("refuses"), 1)
}

func TestClusterDeliversPlainAndShardedMessages(t *testing.T) {
	t.Parallel()
	r := SharedCluster(t)
	admin := r.Client(t)
	h := pubsub.New(r.Client(t), pubsub.Options{Timeout: 20 * time.Second, Sharded: true})
	defer h.Close()
	publishers := map[string]func(string) *redis.IntCmd{
		"plain":   func(channel string) *redis.IntCmd { return admin.Publish(t.Context(), channel, "plain") },
		"sharded": func(channel string) *redis.IntCmd { return admin.SPublish(t.Context(), channel, "sharded") },
	}
	if redis.HasErrorPrefix(publishers["sharded"]("probe").Err(), "unknown command") {
		delete(publishers, "sharded")
	}
	for _, tag := range []string{"{a}", "{b}", "{c}"} { // Each tag is on another primary.
		channel := tag + rand.Text()
		l := listen(h, channel)
		for way, publish := range publishers {
			// Publish repeatedly, since a starved process may reconnect and miss a message.
			Eventually(t, "a "+way+" message arrives", func() bool {
				Must(t, publish(channel).Err())
				return strings.Contains(l.takeEvents(), way)
			})
		}
		l.Cancel()
		if publish := publishers["sharded"]; publish != nil {
			Eventually(t, "the shard has no subscriber", func() bool { return publish(channel).Val() == 0 })
		}
	}
}
