package cache_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// A cache that mostly hits reads without a script. These tests hold that path to the promises.

var (
	noL1    = options{LocalBytes: -1, MaxLag: time.Hour}
	isFetch = faultnet.Script("fetch")
)

// untilGlancing repeats read, which hits, until one is a plain read alone, and has been for a
// while.
func (in *instance) untilGlancing(read func()) {
	in.fleet.t.Helper()
	scripts := in.net.Count(isFetch)
	glances := in.net.Count(faultnet.PlainRead)
	run := 0
	Eventually(in.fleet.t, "hits need no script", func() bool {
		before := scripts.Commands.Load()
		trips := glances.Trips.Load()
		read()
		if scripts.Commands.Load() == before && glances.Trips.Load() > trips {
			run++
		}
		return run > 20
	})
}

func (in *instance) readMany(keys ...string) map[string]int {
	in.fleet.t.Helper()
	values, err := in.GetOrLoadMany(ctx, keys, in.fleet.db.loadMany)
	Must(in.fleet.t, err)
	return values
}

// glancing returns an instance with no L1 whose next read is likely to be a glance.
func (f *fleet) glancing(opts options, changes ...func(*redis.UniversalOptions)) *instance {
	f.t.Helper()
	opts.LocalBytes = -1
	opts.MaxLag = time.Hour
	in := f.start(opts, changes...)
	in.untilGlancing(func() { in.read("warm") })
	return in
}

func TestHitsNeedNoScript(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, keys := f.glancing(options{}), numbered(30)
		for i, key := range keys {
			Must(t, a.Set(ctx, key, i))
		}
		a.untilGlancing(func() {
			for key, value := range a.readMany(keys...) {
				Equal(t, "value", fmt.Sprint(value), key)
			}
		})
		Equal(t, "loads and Redis errors", fmt.Sprint(len(f.db.batches), a.Stats().RedisErrors), "0 0")
	})
}

func TestMissesInARowTakeTwoRoundTrips(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		for _, key := range numbered(30) { // each node gets its scripts
			f.start(options{}).read("elsewhere " + key[:1])
		}
		a := f.glancing(options{})
		glances := a.net.Count(faultnet.PlainRead)
		scripts := a.net.Count(faultnet.Script("fetch", "finish"))
		for _, key := range numbered(20) {
			a.read(key)
		}
		Equal(t, "glances, in two misses at most", glances.Commands.Load() <= 2, true)
		Equal(t, "scripts", scripts.Commands.Load(), 40)
	})
}

func TestGlanceThatMissesIsAllOfAGet(t *testing.T) {
	f := oneServer(t)
	a := f.glancing(options{})
	trips := a.net.Count(func(args []string) bool { return faultnet.PlainRead(args) || isFetch(args) })
	_, found, err := a.Get(ctx, "missing")
	Equal(t, "found, error and round trips", fmt.Sprint(found, err, trips.Trips.Load()), "false <nil> 1")
}

func TestGlanceSeesAWriteThatNoHintHasTold(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			f := oneServer(t)
			writer := f.start(tagged(options{}))
			reader := f.glancing(tagged(options{}))
			reader.net.DropMessages()
			reader.untilGlancing(func() { reader.read("k") })
			f.db.commit("k")
			Must(t, write(writer))
			Equal(t, "after the write", reader.read("k"), 1)
		})
	}
}

func TestGlanceTakesBadBytesForAMiss(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		f.admin.Set(ctx, f.entryKey("empty"), "", 0)
		f.admin.Set(ctx, f.entryKey("like a reply"), "$3\r\n-ERR\r\n_\r\n", 0)
		f.admin.HSet(ctx, f.entryKey("hash"), "field", 1)
		for _, key := range []string{"empty", "like a reply", "hash"} {
			a := f.glancing(options{})
			f.db.commit(key)
			Equal(t, key, a.read(key), 1)
			Equal(t, "Redis errors", a.Stats().RedisErrors, 0)
		}
	})
}

func TestGlanceKnowsRedissTime(t *testing.T) {
	const ttl = 50 * time.Millisecond
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.glancing(options{StaleIfError: time.Hour, TTLFunc: func(key string, _ int) time.Duration {
			if key == "k" {
				return ttl
			}
			return time.Hour
		}})
		a.read("k")
		f.db.commit("k")
		a.untilGlancing(func() { a.read("warm") })
		elapse(ttl)
		Equal(t, "past its TTL, while Redis still has it", a.read("k"), 1)
	})
}

func TestGlanceWhoseReplyIsLostIsSentAgain(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.glancing(options{})
		lost := a.net.LoseReply(faultnet.PlainRead)
		a.untilGlancing(func() { a.read("warm") })
		Receive(t, lost.Reached())
		Equal(t, "loads and Redis errors", fmt.Sprint(f.db.loadsOf("warm"), a.Stats().RedisErrors), "1 0")
	})
}

func TestUnansweredGlanceIsFollowedByNoScript(t *testing.T) {
	f := oneServer(t)
	f.timeout = 2 * time.Second
	a := f.glancing(options{})
	reads := a.net.Count(func(args []string) bool { return faultnet.PlainRead(args) || isFetch(args) })
	a.net.Cut(faultnet.All)
	_, _, err := a.Get(ctx, "warm")
	is(t, err, cache.ErrUnavailable)
	Equal(t, "reads", reads.Commands.Load() <= 1, true)
	Equal(t, "Redis errors", a.Stats().RedisErrors, 1)
}

func TestHandshakesDoNotExcuseAnUnansweredGlance(t *testing.T) {
	f := realServer(t)
	f.timeout = 2 * time.Second
	a := f.glancing(options{})
	Must(t, f.admin.Do(ctx, "client", "pause", 60_000, "write").Err()) // the probe's connection still shakes hands
	defer f.admin.Do(ctx, "client", "unpause")
	reads := a.net.Count(func(args []string) bool { return faultnet.PlainRead(args) || isFetch(args) })
	_, _, err := a.Get(ctx, "warm")
	is(t, err, cache.ErrUnavailable)
	Equal(t, "reads", reads.Commands.Load(), 1)
}

func TestOneLargeHitDoesNotSplitTheNextBatch(t *testing.T) {
	f := realServer(t)
	a := f.start(options{})
	texts := a.texts()
	values := map[string]string{"large": noise(200 << 10)}
	for _, key := range numbered(200) {
		values[key] = key
	}
	Must(t, texts.SetMany(ctx, values))
	a.untilGlancing(func() { _, _, _ = texts.Get(ctx, "0") })
	_, _, err := texts.Get(ctx, "large")
	Must(t, err)
	reads := a.net.Count(func(args []string) bool { return faultnet.PlainRead(args) || isFetch(args) })
	got, err := texts.GetMany(ctx, numbered(200))
	Equal(t, "values, error and commands", fmt.Sprint(len(got), err, reads.Commands.Load()), "200 <nil> 1")
}

func TestGlanceThatStallsBesideAHealthyNodeIsLeftToAScript(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		f.timeout = 2 * time.Second
		a := f.glancing(options{})
		held := a.net.HoldReply(faultnet.PlainRead)
		defer held.Release()
		Eventually(t, "a glance has stalled", func() bool {
			a.read("warm")
			return syncx.Closed(held.Reached())
		})
		Equal(t, "loads and Redis errors", fmt.Sprint(f.db.loadsOf("warm"), a.Stats().RedisErrors), "1 0")
	})
}

func TestUnexpectedLargeValuesOverANarrowLink(t *testing.T) {
	f := realServer(t)
	values := map[string]string{"small": "small", "0": noise(1 << 20), "1": noise(1 << 20), "2": noise(1 << 20)}
	Must(t, f.start(options{}).texts().SetMany(ctx, values))
	f.timeout = 2 * time.Second
	rdb, net := f.redis.FaultyClient(t)
	net.Over(&faultnet.Line{BytesPerSecond: 1 << 20})
	far := f.launch(options{}, rdb, net)
	texts := far.texts()
	far.untilGlancing(func() { _, _, _ = texts.Get(ctx, "small") })

	got, err := texts.GetMany(ctx, numbered(3))
	Must(t, err)
	for _, key := range numbered(3) {
		Equal(t, key+" is read", got[key] == values[key], true)
	}
	glances := net.Count(faultnet.PlainRead)
	for range 30 {
		_, _, _ = texts.Get(ctx, "small")
	}
	Equal(t, "glances, while more large values are likely", glances.Commands.Load(), 0)
}

func TestGlanceFollowsASlotThatHasMoved(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Cluster(t))
	a := f.glancing(options{})
	Must(t, f.redis.MigrateSlot(f.entryKey("warm"), nil))
	a.untilGlancing(func() { a.read("warm") })
	Equal(t, "loads", f.db.loadsOf("warm"), 1)
}

func TestGlanceDoesWithoutGetex(t *testing.T) {
	for name, refusal := range map[string][]string{"refused": faultnet.Refusal("ERR unknown command"), "hung up on": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, Real(t).Behind(t, func(args []string) []string {
				if args[0] == "getex" {
					return refusal
				}
				return args
			}))
			a := f.glancing(options{})
			tries := a.net.Count(func(args []string) bool { return args[0] == "getex" })
			a.untilGlancing(func() { a.read("warm") })
			Equal(t, "tries, loads and warnings", fmt.Sprint(tries.Commands.Load(), f.db.loadsOf("warm"), a.log.Count("WARN")), "0 1 0")
		})
	}
}

func TestNoGlanceThroughAProxyThatReadsFromAReplica(t *testing.T) {
	t.Parallel()
	r := Replicated(t)
	replica := r.Servers[1].Admin
	f := newFleet(t, r.Behind(t, func(args []string) []string {
		if args[0] != "mget" {
			return args
		}
		r.Servers[0].Admin.Do(ctx, "wait", 1, 1000) // a replica that is up to date is the harder to tell
		echo := []string{"eval", "for i = 1, #ARGV do ARGV[i] = ARGV[i] ~= '' and ARGV[i] end return ARGV", "0"}
		for _, key := range args[1:] {
			echo = append(echo, replica.Get(context.Background(), key).Val())
		}
		return echo
	}))
	a := f.start(noL1)
	glances := a.net.Count(faultnet.PlainRead)
	for range 30 {
		a.readMany("a", "b")
	}
	Equal(t, "glances", glances.Commands.Load(), 0)
	Equal(t, "it says so", a.log.Count("every read is a script"), 1)
}

func TestNoGlanceForAClusterClientThatReadsFromReplicas(t *testing.T) {
	t.Parallel()
	a := newFleet(t, SharedCluster(t)).start(noL1, func(o *redis.UniversalOptions) { o.ReadOnly = true })
	glances := a.net.Count(faultnet.PlainRead)
	for range 30 {
		a.read("k")
	}
	Equal(t, "glances", glances.Commands.Load(), 0)
}

func TestNoGlanceWhereTheSurveysKeysReachReplicas(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Real(t).Behind(t, func(args []string) []string {
		if strings.HasPrefix(args[0], "eval") && args[len(args)-1] == "mark" { // as on a server without set_repl
			return append([]string{"eval", "for _, key in ipairs(KEYS) do redis.call('SET', key, '1') end return 0"}, args[2:]...)
		}
		return args
	}))
	a := f.start(noL1)
	glances := a.net.Count(faultnet.PlainRead)
	for range 30 {
		a.readMany("a", "b")
	}
	Equal(t, "glances", glances.Commands.Load(), 0)
	Equal(t, "it says so", a.log.Count("every read is a script"), 1)
}
