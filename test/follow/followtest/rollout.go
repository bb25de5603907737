package followtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/redistest"
)

// A build is an Instance with a cache of owners' items, under a rule that depends on its Version.
type build struct {
	*Instance
	lists *cache.Cache[int, string]
	base  int // Its key for an owner is that much more, so that no two builds share an entry.
}

// tagged starts a build with a Tags rule, whose tags start with prefix.
func (f *Fleet) tagged(version int, prefix string) *build {
	b := &build{Instance: f.Launch(), base: 100 * version}
	b.lists = NewCache(b.Instance, "lists", cache.Options[int, string]{
		Version: strconv.Itoa(version),
		Tags:    func(key int, _ string) []string { return []string{fmt.Sprint(prefix, key%100)} },
	})
	b.Follow(follow.Tags(b.lists, "items", func(r follow.Row) []string { return []string{prefix + r.Text("owner_id")} }))
	b.Synced()
	return b
}

// keyed starts a build with a Keys rule, and a KeyFunc of its own.
func (f *Fleet) keyed(version int) *build {
	b := &build{Instance: f.Launch()}
	b.lists = NewCache(b.Instance, "lists", cache.Options[int, string]{
		Version: strconv.Itoa(version),
		KeyFunc: func(owner int) string { return fmt.Sprint("v", version, "-", owner) },
	})
	b.Follow(follow.Keys(b.lists, "items", "owner_id")).Synced()
	return b
}

// settle returns once every build is followed, and the clears of a change in the fleet are over.
func settle(builds ...*build) {
	for _, b := range builds {
		b.Synced()
	}
}

func (b *build) fill() { Fill(b.Instance, b.lists, b.base+1, b.base+2) }

// wantOnlyFirstGone checks that the entry of owner 1 has been removed, and that of owner 2 has not.
func (b *build) wantOnlyFirstGone() {
	b.Fleet.T.Helper()
	WantLeft(b.Synced(), b.lists, fmt.Sprint([]int{b.base + 2}), b.base+1, b.base+2)
}

func (f *Fleet) addItemOfFirstOwner() {
	f.Run(fmt.Sprintf("INSERT INTO items VALUES (%d, 1)", f.Count("SELECT count(*) FROM items")))
}

// wantFollowed checks that a change removes its own entry from each build's cache, and no other.
func (f *Fleet) wantFollowed(builds ...*build) {
	f.T.Helper()
	settle(builds...)
	for _, b := range builds {
		b.fill()
	}
	f.addItemOfFirstOwner()
	for _, b := range builds {
		b.wantOnlyFirstGone()
		redistest.Eventually(f.T, "Status is clean", func() bool { return b.Status().Err == nil })
	}
}

func checkCanary(f *Fleet) {
	a, b := f.tagged(1, "owner:"), f.tagged(1, "owner:")
	a.SetCanary()
	canary := f.tagged(2, "owner:")
	f.wantFollowed(a, b, canary)
	redistest.Equal(f.T, "the canary leads", canary.Status().Leader, true)

	a.fill()
	f.Run("TRUNCATE items")
	WantLeft(a.Synced(), a.lists, "[]", a.base+1, a.base+2)

	redistest.Must(f.T, canary.Close()) // It is rolled back.
	redistest.Eventually(f.T, "an old one leads", func() bool { return a.Status().Leader || b.Status().Leader })
	f.wantFollowed(a, b)
	a.WantCleared(false) // The rule that all share has gone on throughout.
}

// The function changes with each Version, so nobody can do another's work.
func checkThreeVersions(f *Fleet) {
	first := f.tagged(1, "owner:")
	second := f.tagged(2, "of:")
	third := f.tagged(3, "by:")
	f.wantFollowed(first, second, third)

	redistest.Must(f.T, first.Close())
	restarted := f.tagged(1, "owner:")
	redistest.Eventually(f.T, "the latest to start leads", func() bool { return restarted.Status().Leader })
	f.wantFollowed(restarted, second, third)
}

func checkChangedKeyFunc(f *Fleet) { f.wantFollowed(f.keyed(1), f.keyed(2)) }

func checkRelayReaderDies(f *Fleet) {
	old := []*build{f.tagged(1, "owner:"), f.tagged(1, "owner:")}
	canary := f.tagged(2, "of:")
	f.wantFollowed(old[0], old[1], canary)
	reads := []*faultnet.Counter{old[0].Net.Count(faultnet.Script("queue")), old[1].Net.Count(faultnet.Script("queue"))}
	redistest.Eventually(f.T, "one reads the queue", func() bool { return reads[0].Commands.Load()+reads[1].Commands.Load() > 0 })
	if reads[0].Commands.Load() == 0 {
		slices.Reverse(old)
	}
	reader, survivor := old[0], old[1]
	survivor.fill()
	undelivered := reader.Net.HoldRequest(faultnet.Script("queue"))
	redistest.Receive(f.T, undelivered.Reached())
	f.addItemOfFirstOwner()
	reader.Crash()
	survivor.wantOnlyFirstGone()
}

// The leader dies with a row that it has taken from the database, and has not relayed.
func checkRelayingLeaderDies(f *Fleet) {
	old := f.tagged(1, "owner:")
	leader, standby := f.tagged(2, "of:"), f.tagged(2, "of:")
	f.wantFollowed(old, leader, standby)
	old.fill()
	unsent := leader.Net.HoldRequest(func(args []string) bool {
		return slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "owner_id") })
	})
	f.addItemOfFirstOwner()
	redistest.Receive(f.T, unsent.Reached())
	leader.Crash()
	redistest.Equal(f.T, "the entry is left", Has(old.Synced(), old.lists, old.base+1), false)

	// If the old one took the seat, the other claims it back.
	redistest.Eventually(f.T, "the later one leads", func() bool { return standby.Status().Leader })
	f.wantFollowed(old, standby)
}

func checkHungRule(f *Fleet) {
	start := func(wait context.Context) (*Instance, *cache.Cache[int, string]) {
		in := f.Launch()
		c := NewCache(in, "hanging", cache.Options[int, string]{})
		return in.Follow(follow.KeysFunc(c, "items", func(r follow.Row) ([]int, error) {
			<-wait.Done()
			owner, err := strconv.Atoi(r.Text("owner_id"))
			return []int{owner}, err
		})).Synced(), c
	}
	ended, end := context.WithCancel(f.T.Context())
	end()
	hanging, _ := start(f.T.Context())
	sound, c := start(ended)
	sound.SetCanary()
	Fill(sound, c, 1, 2)
	f.Run("INSERT INTO items VALUES (1, 1), (2, 1), (3, 1)")
	WantLeft(sound.Synced(), c, "[]", 1, 2)
	hanging.AwaitErr("has not returned")

	redistest.Eventually(f.T, "the other leads", func() bool { return sound.Status().Leader })
	Fill(sound.Synced(), c, 1, 2)
	f.Run("DELETE FROM items")
	WantLeft(sound.Synced(), c, "[2]", 1, 2)
	sound.WantCleared(false)
	redistest.Must(f.T, errors.Join(hanging.TrySync(), hanging.Close()))
}
