package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/history"
	"github.com/corral/corral/internal/testenv/redisproc"
)

// A fault is one way to break things. Its function undoes the damage before it returns.
type fault struct {
	name string
	only []string     // The fault applies to these topologies, or to all if nil.
	late bool         // The fault can make a command run after its sender has given up.
	loss history.Loss // Redis may lose this much data if the fault changes a primary.

	// A fault has either onLink, which runs in one instance, or onFleet, which runs in the parent.
	onLink  func(*faultnet.Net, faultRequest)
	onFleet func(*round, target) error
	// onService runs in each instance to which onFleet sends a request.
	onService func(*workload, faultRequest) error
}

// A target is what the seed picked for one fault.
type target struct {
	slot    int               // slot selects an instance.
	key     string            // key is a Redis key.
	primary *redisproc.Server // primary serves key.
	lasts   time.Duration
}

var (
	withOneRedis = []string{"single", byReplication, byOutbox, byBinaryLog}
	withStream   = []string{byReplication, byBinaryLog}
	withReplicas = []string{"sentinel", "cluster"}
)

var allFaults = []fault{
	{name: "instance killed", onFleet: killInstance},
	{name: "instance frozen", onFleet: freezeInstance},
	{name: "link silent", late: true, onLink: silenceLink},
	{name: "link reset", onLink: resetLink},
	{name: "replies lost", onLink: loseReplies},
	{name: "commands delayed", late: true, onLink: delayCommands},
	{name: "commands repeated", late: true, onLink: repeatCommands},
	{name: "messages lost", onLink: loseMessages},
	{name: "subscriptions killed", onLink: killSubscriptions},
	{name: "Redis frozen", late: true, onFleet: freezeRedis},

	{name: "Redis restarted empty", only: withOneRedis, loss: history.LossOfAll, onFleet: restartEmpty},
	{name: "Redis rolled back", only: withOneRedis, onFleet: rollBack},
	{name: "primary killed", only: withReplicas, loss: history.LossOfUnreplicated, onFleet: killPrimary},
	{name: "failover", only: withReplicas, onFleet: failOver},
	{name: "slot migrated", only: []string{"cluster"}, onFleet: migrateSlot},

	{name: "leader killed", only: followed, onFleet: onLeader(killInstance)},
	{name: "leader frozen", only: followed, onFleet: onLeader(freezeInstance)},
	{name: "stream stalled", only: withStream, onFleet: stallStream},
	{name: "stream cut", only: withStream, onFleet: cutStream},
	{name: "database crashed", only: followed, onFleet: crashDatabase},
	{name: "both servers crashed", only: followed, loss: history.LossOfAll, onFleet: crashBoth},
	{name: "switch-over", only: followed, onFleet: switchOver},
	{name: poolBlocked, only: followed, onFleet: blockPools, onService: (*workload).blockPool},
	{name: "log rotated", only: []string{byBinaryLog}, onFleet: rotateLog},
	{name: "log purged", only: []string{byBinaryLog}, onFleet: purgeLog},
}

// flagName returns the name of f as -kinds takes it.
func (f *fault) flagName() string { return strings.ReplaceAll(f.name, " ", "-") }

func faultNamed(name string) *fault {
	return &allFaults[slices.IndexFunc(allFaults, func(f fault) bool { return f.name == name })]
}

// shuffleFaults returns the next faults to inject, as two shuffled lists joined together. The first
// list has every fault that applies to topology. The second repeats the faults common to all
// topologies, because the others take long and make the checker excuse more. In a followed round,
// the first list has only the faults that name its topology, since they are the round's purpose. If
// kinds is not empty, only the faults that it names are returned.
func shuffleFaults(rng *rand.Rand, topology string, kinds []string) []*fault {
	var first, second []*fault
	for i, f := range allFaults {
		if len(kinds) > 0 && !slices.Contains(kinds, f.flagName()) {
			continue
		}
		if f.only == nil {
			second = append(second, &allFaults[i])
		}
		startsWithCommon := f.only == nil && !isFollowed(topology)
		if startsWithCommon || slices.Contains(f.only, topology) {
			first = append(first, &allFaults[i])
		}
	}
	for _, pending := range [][]*fault{first, second} {
		rng.Shuffle(len(pending), func(i, j int) { pending[i], pending[j] = pending[j], pending[i] })
	}
	return append(first, second...)
}

// someDuration returns either a short duration, or one that outlasts MaxLag and every lease.
func someDuration(rng *rand.Rand) time.Duration {
	return []time.Duration{lease / 20, lease * 6 / 5}[rng.IntN(2)] + upTo(rng, lease/2)
}

// someRedisKey returns the Redis key of an invalidation log, a lock or the hottest entry.
func someRedisKey(rng *rand.Rand) string {
	keys := []string{
		invalidation.Key("corral", cacheName(0)), invalidation.Key("corral", cacheName(1)),
		lockName(fencedLock), lockName(firstLongLock), "corral:{" + cacheName(0) + ":1}",
	}
	return keys[rng.IntN(len(keys))]
}

func killInstance(r *round, t target) error {
	if err := r.kill(t.slot); err != nil {
		return err
	}
	time.Sleep(t.lasts)
	return r.launch(t.slot)
}

func freezeInstance(r *round, t target) error { return freeze(r.instances[t.slot].Process, t.lasts) }

func freezeRedis(_ *round, t target) error { return freeze(t.primary.Process, t.lasts) }

func failOver(r *round, t target) error { return r.redis.Failover(t.key) }

func freeze(p *child.Process, d time.Duration) error {
	err := p.Pause()
	time.Sleep(d)
	return errors.Join(err, p.Resume())
}

func restartEmpty(_ *round, t target) error {
	t.primary.Kill()
	time.Sleep(t.lasts)
	return t.primary.Restart()
}

// rollBack restarts Redis from a snapshot. It then removes the snapshot, so that a later
// restartEmpty does not load it.
func rollBack(_ *round, t target) error {
	ctx := context.Background()
	config, err := t.primary.Admin.ConfigGet(ctx, "dir").Result()
	if err = errors.Join(err, t.primary.Admin.Save(ctx).Err()); err != nil {
		return err
	}
	time.Sleep(t.lasts)
	return errors.Join(t.primary.Restart(), os.Remove(filepath.Join(config["dir"], "dump.rdb")))
}

func killPrimary(r *round, t target) error {
	t.primary.Kill()
	err := child.Await("a replica to take over", func(context.Context) bool {
		newPrimary, err := r.redis.Primary(t.key)
		return err == nil && newPrimary != t.primary
	})
	return errors.Join(err, t.primary.Restart())
}

func migrateSlot(r *round, t target) error {
	return r.redis.MigrateSlot(t.key, func() { time.Sleep(t.lasts) })
}

// someScripts matches a random eighth of the scripts that are sent during the next d.
func someScripts(d time.Duration) faultnet.Match {
	isScript, until := faultnet.Script(), now()+d
	return func(args []string) bool { return now() < until && isScript(args) && rand.IntN(8) == 0 }
}

// during calls step every 40 ms, for d.
func during(d time.Duration, step func()) {
	for until := now() + d; now() < until; time.Sleep(40 * time.Millisecond) {
		step()
	}
}

func silenceLink(n *faultnet.Net, req faultRequest) {
	n.Cut(req.Addr)
	time.Sleep(req.For)
}

func resetLink(n *faultnet.Net, req faultRequest) {
	n.Reset(req.Addr)
	time.Sleep(req.For)
}

func loseMessages(n *faultnet.Net, req faultRequest) {
	n.DropMessages()
	time.Sleep(req.For)
}

func loseReplies(n *faultnet.Net, req faultRequest) {
	match := someScripts(req.For)
	during(req.For, func() { n.LoseReply(match) })
}

func killSubscriptions(n *faultnet.Net, req faultRequest) { during(req.For, n.KillSubscribers) }

func delayCommands(n *faultnet.Net, req faultRequest) {
	match := someScripts(req.For)
	var held []*faultnet.Rule
	during(req.For, func() { held = append(held, n.HoldRequest(match)) })
	for _, rule := range slices.Backward(held) {
		rule.Release()
	}
}

func repeatCommands(n *faultnet.Net, req faultRequest) {
	match := someScripts(req.For)
	var copies []*faultnet.Rule
	during(req.For, func() { copies = append(copies, n.Capture(match), n.Capture(match), n.Capture(match)) })
	for _, rule := range copies {
		select {
		case <-rule.Reached():
			_ = rule.Replay() // A repeated command may be lost too.
		default:
		}
	}
}
