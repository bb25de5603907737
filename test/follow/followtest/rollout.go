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

// A build is an Instance of one version of the application. It has a cache that is keyed by owner,
// whose rule depends on the version.
type build struct {
	*Instance
	lists *cache.Cache[int, string]
	base  int // base is added to each owner to form its key, so that builds share no entry.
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

// syncAll returns once every build is followed, and the clears that a change in the fleet causes
// are over.
func syncAll(builds ...*build) {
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
	syncAll(builds...)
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
	a.SetSentinel()
	canary := f.tagged(2, "owner:")
	f.wantFollowed(a, b, canary)
	redistest.Equal(f.T, "the canary leads", canary.Status().Leader, true)

	a.fill()
	f.Run("TRUNCATE items")
	WantLeft(a.Synced(), a.lists, "[]", a.base+1, a.base+2)

	redistest.Must(f.T, canary.Close()) // The deploy is rolled back.
	redistest.Eventually(f.T, "an old one leads", func() bool { return a.Status().Leader || b.Status().Leader })
	f.wantFollowed(a, b)
	a.WantCleared(false) // The rule that all builds share was never interrupted.
}

// The rule's function differs in each version, so no build can run another's rule.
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

// The leader dies after it has read a row from the database, and before it has relayed the row.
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

	// If the old build won the election, the newer standby takes over from it.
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
	healthy, c := start(ended)
	healthy.SetSentinel()
	Fill(healthy, c, 1, 2)
	f.Run("INSERT INTO items VALUES (1, 1), (2, 1), (3, 1)")
	WantLeft(healthy.Synced(), c, "[]", 1, 2)
	hanging.AwaitErr("has not returned")

	redistest.Eventually(f.T, "the other leads", func() bool { return healthy.Status().Leader })
	Fill(healthy.Synced(), c, 1, 2)
	f.Run("DELETE FROM items")
	WantLeft(healthy.Synced(), c, "[2]", 1, 2)
	healthy.WantCleared(false)
	redistest.Must(f.T, errors.Join(hanging.TrySync(), hanging.Close()))
}
