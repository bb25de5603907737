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

// A fault is one way to break things. It has undone its damage when it returns.
type fault struct {
	name    string
	only    []string                   // the topologies that it applies to; nil: all
	late    bool                       // it can make a command run after its sender has moved on
	loss    history.Loss               // what it costs Redis, if it changes a primary
	onLink  func(*faultnet.Net, order) // runs in the instance
	onFleet func(*round, target) error // else this runs in the parent
	// onService runs in each instance that onFleet gives an order to.
	onService func(*workload, order) error
}

// A target is what the seed picked for one fault.
type target struct {
	slot    int               // of an instance
	key     string            // a Redis key
	primary *redisproc.Server // which serves it
	lasts   time.Duration
}

var allFaults = []fault{
	{name: "instance killed", onFleet: killInstance},
	{name: "instance frozen", onFleet: freezeInstance},
	{name: "link silent", late: true, onLink: func(n *faultnet.Net, o order) { n.Cut(o.Addr); time.Sleep(o.For) }},
	{name: "link reset", onLink: func(n *faultnet.Net, o order) { n.Reset(o.Addr); time.Sleep(o.For) }},
	{name: "replies lost", onLink: loseReplies},
	{name: "commands delayed", late: true, onLink: delayCommands},
	{name: "commands repeated", late: true, onLink: repeatCommands},
	{name: "messages lost", onLink: func(n *faultnet.Net, o order) { n.DropMessages(); time.Sleep(o.For) }},
	{name: "subscriptions killed", onLink: killSubscriptions},
	{name: "Redis frozen", late: true, onFleet: func(_ *round, t target) error { return freeze(t.primary.Process, t.lasts) }},

	{name: "Redis restarted empty", only: []string{"single", byReplication, byOutbox}, loss: history.LossOfAll, onFleet: restartEmpty},
	{name: "Redis rolled back", only: []string{"single", byReplication, byOutbox}, onFleet: rollBack},
	{name: "primary killed", only: []string{"sentinel", "cluster"}, loss: history.LossOfUnreplicated, onFleet: killPrimary},
	{name: "failover", only: []string{"sentinel", "cluster"}, onFleet: func(r *round, t target) error { return r.redis.Failover(t.key) }},
	{name: "slot migrated", only: []string{"cluster"}, onFleet: migrateSlot},

	{name: "leader killed", only: followed, onFleet: onLeader(killInstance)},
	{name: "leader frozen", only: followed, onFleet: onLeader(freezeInstance)},
	{name: "stream stalled", only: []string{byReplication}, onFleet: stallStream},
	{name: "stream cut", only: []string{byReplication}, onFleet: cutStream},
	{name: "PostgreSQL crashed", only: followed, onFleet: crashDatabase},
	{name: "both servers crashed", only: followed, loss: history.LossOfAll, onFleet: crashBoth},
	{name: "switch-over", only: followed, onFleet: switchOver},
	{name: poolBlocked, only: followed, onFleet: blockPools, onService: (*workload).blockPool},
}

// flagName returns the name of f as -kinds takes it.
func (f *fault) flagName() string { return strings.ReplaceAll(f.name, " ", "-") }

func faultNamed(name string) *fault {
	return &allFaults[slices.IndexFunc(allFaults, func(f fault) bool { return f.name == name })]
}

// deal returns every fault that applies to topology once, and then the common ones
// again: the others take long, and the checker must excuse more around them.
// A followed round is there for its own faults, so its first deck has no others.
// If kinds has any names, only those faults are dealt.
func deal(rng *rand.Rand, topology string, kinds []string) []*fault {
	var first, second []*fault
	for i, f := range allFaults {
		if len(kinds) > 0 && !slices.Contains(kinds, f.flagName()) {
			continue
		}
		if f.only == nil {
			second = append(second, &allFaults[i])
		}
		if f.only == nil && !isFollowed(topology) || slices.Contains(f.only, topology) {
			first = append(first, &allFaults[i])
		}
	}
	for _, deck := range [][]*fault{first, second} {
		rng.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	}
	return append(first, second...)
}

// someDuration returns that of a blip, or one that outlasts MaxLag and every lease.
func someDuration(rng *rand.Rand) time.Duration {
	return []time.Duration{lease / 20, lease * 6 / 5}[rng.IntN(2)] + upTo(rng, lease/2)
}

// someRedisKey returns the key of a ledger, a lock or the hottest entry.
func someRedisKey(rng *rand.Rand) string {
	keys := []string{
		invalidation.Key("corral", cacheName(0)), invalidation.Key("corral", cacheName(1)),
		lockName(fencedLock), lockName(leaderLock), "corral:{" + cacheName(0) + ":1}",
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

// rollBack restarts Redis from a snapshot, which it then removes for restartEmpty's sake.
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
		heir, err := r.redis.Primary(t.key)
		return err == nil && heir != t.primary
	})
	return errors.Join(err, t.primary.Restart())
}

func migrateSlot(r *round, t target) error {
	return r.redis.MigrateSlot(t.key, func() { time.Sleep(t.lasts) })
}

// someScripts matches a share of the library's scripts, for d.
func someScripts(d time.Duration) faultnet.Match {
	isScript, until := faultnet.Script(), now()+d
	return func(args []string) bool { return now() < until && isScript(args) && rand.IntN(8) == 0 }
}

// during calls step every so often, for d.
func during(d time.Duration, step func()) {
	for until := now() + d; now() < until; time.Sleep(40 * time.Millisecond) {
		step()
	}
}

func loseReplies(n *faultnet.Net, o order) {
	match := someScripts(o.For)
	during(o.For, func() { n.LoseReply(match) })
}

func killSubscriptions(n *faultnet.Net, o order) { during(o.For, n.KillSubscribers) }

func delayCommands(n *faultnet.Net, o order) {
	match := someScripts(o.For)
	var held []*faultnet.Rule
	during(o.For, func() { held = append(held, n.HoldRequest(match)) })
	for _, rule := range slices.Backward(held) {
		rule.Release()
	}
}

func repeatCommands(n *faultnet.Net, o order) {
	match := someScripts(o.For)
	var copies []*faultnet.Rule
	during(o.For, func() { copies = append(copies, n.Capture(match), n.Capture(match), n.Capture(match)) })
	for _, rule := range copies {
		select {
		case <-rule.Reached():
			_ = rule.Replay() // a copy may be lost too
		default:
		}
	}
}
