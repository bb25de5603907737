package follow_test

import (
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// joinWith starts a member whose cache has a Version, with a rule for each of some columns.
func (fl *fleet) joinWith(version string, columns ...string) *member {
	m := &member{fakeSource: newFakeSource(), fleet: fl, log: new(LogBuffer)}
	options := cache.ClientOptions{Timeout: 20 * time.Second, Logger: m.log.Logger()}
	client, err := cache.NewClient(fl.redis.Client(fl.t), options)
	Must(fl.t, err)
	c := newCache(fl.t, client, cache.Options[string, string]{Version: version, MaxLag: fl.maxLag})
	var rules []follow.Rule
	for _, column := range columns {
		rules = append(rules, follow.KeysFunc(c, "t", keyIn(column)))
	}
	m.Follower, err = follow.Start(m, shop, rules...)
	Must(fl.t, err)
	fl.t.Cleanup(func() { _ = m.Close() })
	m.finishPasses(fl.t)
	return m
}

func (m *member) awaitLead() {
	m.fleet.t.Helper()
	Eventually(m.fleet.t, "it leads", func() bool { return m.Status().Leader })
	mustSync(m.fleet.t, m.Follower)
}

// Each of the three instances preempts the one before it, and the first would preempt the last. If
// it did, leadership would circulate for ever, with a clear at each handover.
func TestThreeSetsOfRulesAgreeOnOneLeader(t *testing.T) {
	t.Parallel()
	fl := newFleet(t, time.Hour)
	first := fl.joinWith("1", "a", "b")
	first.awaitLead()
	fl.joinWith("2", "a").awaitLead()
	mustSync(t, first.Follower)
	last := fl.joinWith("1", "a")
	last.awaitLead()

	relays := func() int { return first.log.Count("now runs the rules that the leader lacks") }
	terms := func() int { return first.log.Count("now leads the following") }
	Eventually(t, "the first has seen the last lead", func() bool { return relays() > 1 || terms() > 1 })
	mustSync(t, first.Follower)
	Equal(t, "terms of the first", terms(), 1)

	// The relay cannot serve the first's rule for column b, so the first must lead.
	last.insert(t, "k", "l")
	first.awaitLead()
}

func TestRuleThatWasSuspendedIsTriedAgainUnderTheNextLeader(t *testing.T) {
	t.Parallel()
	fl := newFleet(t, time.Hour)
	old := fl.joinWith("1", "b")
	old.awaitLead()
	canary := fl.joinWith("2", "a")
	canary.awaitLead()
	mustSync(t, old.Follower)
	canary.insert(t, "k", "l")
	Eventually(t, "Status statusContains why", func() bool { return statusContains(old.Follower, `reads column "b"`) })

	fl.joinWith("3", "b").awaitLead()
	mustSync(t, old.Follower)
}
