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

// A cache that mostly hits reads L2 with a plain read, which is an MGET or GETEX with no script.
// These tests check that plain reads keep the promises.

var (
	noL1    = options{LocalBytes: -1, MaxLag: time.Hour}
	isFetch = faultnet.Script("fetch")
)

func isL2Read(args []string) bool { return faultnet.PlainRead(args) || isFetch(args) }

// awaitPlainReads repeats read, which must hit, until more than 20 of the calls have used a plain
// read and no script.
func (in *instance) awaitPlainReads(read func()) {
	in.fleet.t.Helper()
	scripts := in.net.Count(isFetch)
	plainReads := in.net.Count(faultnet.PlainRead)
	run := 0
	Eventually(in.fleet.t, "hits need no script", func() bool {
		before := scripts.Commands.Load()
		trips := plainReads.Trips.Load()
		read()
		if scripts.Commands.Load() == before && plainReads.Trips.Load() > trips {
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

// startWithPlainReads returns an instance with no L1 whose next read is likely to be a plain read.
func (f *fleet) startWithPlainReads(opts options, changes ...func(*redis.UniversalOptions)) *instance {
	f.t.Helper()
	opts.LocalBytes = -1
	opts.MaxLag = time.Hour
	in := f.start(opts, changes...)
	in.awaitPlainReads(func() { in.read("warm") })
	return in
}

func TestHitsNeedNoScript(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, keys := f.startWithPlainReads(options{}), numbered(30)
		for i, key := range keys {
			Must(t, a.Set(ctx, key, i))
		}
		a.awaitPlainReads(func() {
			for key, value := range a.readMany(keys...) {
				Equal(t, "value", fmt.Sprint(value), key)
			}
		})
		Equal(t, "loads and Redis errors", fmt.Sprint(len(f.db.batches), a.Stats().RedisErrors), "0 0")
	})
}

func TestMissesInARowTakeTwoRoundTrips(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		// These reads load the scripts into every node.
		for _, key := range numbered(30) {
			f.start(options{}).read("elsewhere " + key[:1])
		}
		a := f.startWithPlainReads(options{})
		plainReads := a.net.Count(faultnet.PlainRead)
		scripts := a.net.Count(faultnet.Script("fetch", "finish"))
		for _, key := range numbered(20) {
			a.read(key)
		}
		Equal(t, "plain reads, in two misses at most", plainReads.Commands.Load() <= 2, true)
		Equal(t, "scripts", scripts.Commands.Load(), 40)
	})
}

func TestGetThatMissesNeedsOnlyAPlainRead(t *testing.T) {
	f := oneServer(t)
	a := f.startWithPlainReads(options{})
	trips := a.net.Count(isL2Read)
	_, found, err := a.Get(ctx, "missing")
	Equal(t, "found, error and round trips", fmt.Sprint(found, err, trips.Trips.Load()), "false <nil> 1")
}

func TestPlainReadSeesAWriteBeforeItsNotification(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			f := oneServer(t)
			writer := f.start(tagged(options{}))
			reader := f.startWithPlainReads(tagged(options{}))
			reader.net.DropMessages()
			reader.awaitPlainReads(func() { reader.read("k") })
			f.db.commit("k")
			Must(t, write(writer))
			Equal(t, "after the write", reader.read("k"), 1)
		})
	}
}

func TestPlainReadTakesBadBytesForAMiss(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		f.admin.Set(ctx, f.entryKey("empty"), "", 0)
		f.admin.Set(ctx, f.entryKey("like a reply"), "$3\r\n-ERR\r\n_\r\n", 0)
		f.admin.HSet(ctx, f.entryKey("hash"), "field", 1)
		for _, key := range []string{"empty", "like a reply", "hash"} {
			a := f.startWithPlainReads(options{})
			f.db.commit(key)
			Equal(t, key, a.read(key), 1)
			Equal(t, "Redis errors", a.Stats().RedisErrors, 0)
		}
	})
}

func TestPlainReadSeesExpiryByRedisTime(t *testing.T) {
	const ttl = 50 * time.Millisecond
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.startWithPlainReads(options{StaleIfError: time.Hour, TTLFunc: func(key string, _ int) time.Duration {
			if key == "k" {
				return ttl
			}
			return time.Hour
		}})
		a.read("k")
		f.db.commit("k")
		a.awaitPlainReads(func() { a.read("warm") })
		elapse(ttl)
		Equal(t, "past its TTL, while Redis still has it", a.read("k"), 1)
	})
}

func TestPlainReadWhoseReplyIsLostIsSentAgain(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.startWithPlainReads(options{})
		lost := a.net.LoseReply(faultnet.PlainRead)
		a.awaitPlainReads(func() { a.read("warm") })
		Receive(t, lost.Reached())
		Equal(t, "loads and Redis errors", fmt.Sprint(f.db.loadsOf("warm"), a.Stats().RedisErrors), "1 0")
	})
}

func TestUnansweredPlainReadIsFollowedByNoScript(t *testing.T) {
	f := oneServer(t)
	f.timeout = 2 * time.Second
	a := f.startWithPlainReads(options{})
	reads := a.net.Count(isL2Read)
	a.net.Cut(faultnet.All)
	_, _, err := a.Get(ctx, "warm")
	wantError(t, err, cache.ErrUnavailable)
	Equal(t, "reads", reads.Commands.Load() <= 1, true)
	Equal(t, "Redis errors", a.Stats().RedisErrors, 1)
}

func TestUnansweredPlainReadFailsThoughHandshakesSucceed(t *testing.T) {
	f := realServer(t)
	f.timeout = 2 * time.Second
	a := f.startWithPlainReads(options{})
	// The pause blocks reads by GETEX, but a probe can still connect and shake hands.
	Must(t, f.admin.Do(ctx, "client", "pause", 60_000, "write").Err())
	defer f.admin.Do(ctx, "client", "unpause")
	reads := a.net.Count(isL2Read)
	_, _, err := a.Get(ctx, "warm")
	wantError(t, err, cache.ErrUnavailable)
	Equal(t, "reads", reads.Commands.Load(), 1)
}

func TestOneLargeHitDoesNotSplitTheNextBatch(t *testing.T) {
	f := realServer(t)
	a := f.start(options{})
	texts := a.texts()
	values := map[string]string{"large": randomText(200 << 10)}
	for _, key := range numbered(200) {
		values[key] = key
	}
	Must(t, texts.SetMany(ctx, values))
	a.awaitPlainReads(func() { _, _, _ = texts.Get(ctx, "0") })
	_, _, err := texts.Get(ctx, "large")
	Must(t, err)
	reads := a.net.Count(isL2Read)
	got, err := texts.GetMany(ctx, numbered(200))
	Equal(t, "values, error and commands", fmt.Sprint(len(got), err, reads.Commands.Load()), "200 <nil> 1")
}

func TestPlainReadThatStallsBesideAHealthyNodeFallsBackToAScript(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		f.timeout = 2 * time.Second
		a := f.startWithPlainReads(options{})
		held := a.net.HoldReply(faultnet.PlainRead)
		defer held.Release()
		Eventually(t, "a plain read has stalled", func() bool {
			a.read("warm")
			return syncx.Closed(held.Reached())
		})
		Equal(t, "loads and Redis errors", fmt.Sprint(f.db.loadsOf("warm"), a.Stats().RedisErrors), "1 0")
	})
}

func TestUnexpectedLargeValuesOverANarrowLink(t *testing.T) {
	f := realServer(t)
	values := map[string]string{"small": "small", "0": randomText(1 << 20), "1": randomText(1 << 20), "2": randomText(1 << 20)}
	Must(t, f.start(options{}).texts().SetMany(ctx, values))
	f.timeout = 2 * time.Second
	rdb, net := f.redis.FaultyClient(t)
	net.Over(&faultnet.Line{BytesPerSecond: 1 << 20})
	far := f.launch(options{}, rdb, net)
	texts := far.texts()
	far.awaitPlainReads(func() { _, _, _ = texts.Get(ctx, "small") })

	got, err := texts.GetMany(ctx, numbered(3))
	Must(t, err)
	for _, key := range numbered(3) {
		Equal(t, key+" is read", got[key] == values[key], true)
	}
	plainReads := net.Count(faultnet.PlainRead)
	for range 30 {
		_, _, _ = texts.Get(ctx, "small")
	}
	Equal(t, "plain reads, while more large values are likely", plainReads.Commands.Load(), 0)
}

func TestPlainReadFollowsASlotThatHasMoved(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Cluster(t))
	a := f.startWithPlainReads(options{})
	Must(t, f.redis.MigrateSlot(f.entryKey("warm"), nil))
	a.awaitPlainReads(func() { a.read("warm") })
	Equal(t, "loads", f.db.loadsOf("warm"), 1)
}

func TestPlainReadDoesWithoutGetex(t *testing.T) {
	for name, refusal := range map[string][]string{"refused": faultnet.Refusal("ERR unknown command"), "hung up on": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, Real(t).Behind(t, func(args []string) []string {
				if args[0] == "getex" {
					return refusal
				}
				return args
			}))
			a := f.startWithPlainReads(options{})
			tries := a.net.Count(func(args []string) bool { return args[0] == "getex" })
			a.awaitPlainReads(func() { a.read("warm") })
			Equal(t, "tries, loads and warnings", fmt.Sprint(tries.Commands.Load(), f.db.loadsOf("warm"), a.log.Count("WARN")), "0 1 0")
		})
	}
}

func TestNoPlainReadThroughAProxyThatReadsFromAReplica(t *testing.T) {
	t.Parallel()
	r := Replicated(t)
	replica := r.Servers[1].Admin
	f := newFleet(t, r.Behind(t, func(args []string) []string {
		if args[0] != "mget" {
			return args
		}
		// A replica that is up to date is the hardest to detect, so wait for it.
		r.Servers[0].Admin.Do(ctx, "wait", 1, 1000)
		echo := []string{"eval", "for i = 1, #ARGV do ARGV[i] = ARGV[i] ~= '' and ARGV[i] end return ARGV", "0"}
		for _, key := range args[1:] {
			echo = append(echo, replica.Get(context.Background(), key).Val())
		}
		return echo
	}))
	a := f.start(noL1)
	plainReads := a.net.Count(faultnet.PlainRead)
	for range 30 {
		a.readMany("a", "b")
	}
	Equal(t, "plain reads", plainReads.Commands.Load(), 0)
	Equal(t, "log lines about it", a.log.Count("every read is a script"), 1)
}

func TestNoPlainReadForAClusterClientThatReadsFromReplicas(t *testing.T) {
	t.Parallel()
	a := newFleet(t, SharedCluster(t)).start(noL1, func(o *redis.UniversalOptions) { o.ReadOnly = true })
	plainReads := a.net.Count(faultnet.PlainRead)
	for range 30 {
		a.read("k")
	}
	Equal(t, "plain reads", plainReads.Commands.Load(), 0)
}

func TestNoPlainReadWhereTheTopologyProbesKeysReachReplicas(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Real(t).Behind(t, func(args []string) []string {
		// The probe's keys are replicated, as on a server without redis.set_repl.
		if strings.HasPrefix(args[0], "eval") && args[len(args)-1] == "mark" {
			return append([]string{"eval", "for _, key in ipairs(KEYS) do redis.call('SET', key, '1') end return 0"}, args[2:]...)
		}
		return args
	}))
	a := f.start(noL1)
	plainReads := a.net.Count(faultnet.PlainRead)
	for range 30 {
		a.readMany("a", "b")
	}
	Equal(t, "plain reads", plainReads.Commands.Load(), 0)
	Equal(t, "log lines about it", a.log.Count("every read is a script"), 1)
}
