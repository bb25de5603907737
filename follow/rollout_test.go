package follow_test

import (
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// joinWith starts a member whose cache has a Version, with a rule for each of some columns.
func (tm *team) joinWith(version string, columns ...string) *member {
	m := &member{script: newScript(), team: tm, log: new(LogBuffer)}
	options := cache.ClientOptions{Timeout: 20 * time.Second, Logger: m.log.Logger()}
	client, err := cache.NewClient(tm.redis.Client(tm.t), options)
	Must(tm.t, err)
	c := newCache(tm.t, client, cache.Options[string, string]{Version: version, MaxLag: tm.maxLag})
	var rules []follow.Rule
	for _, column := range columns {
		rules = append(rules, follow.KeysFunc(c, "t", keyIn(column)))
	}
	m.Follower, err = follow.Start(m, shop, rules...)
	Must(tm.t, err)
	tm.t.Cleanup(func() { _ = m.Close() })
	m.answer(tm.t)
	return m
}

func (m *member) awaitLead() {
	m.team.t.Helper()
	Eventually(m.team.t, "it leads", func() bool { return m.Status().Leader })
	syncs(m.team.t, m.Follower)
}

// Each of the three outranks the one before it, and the first outranks the last. If the first
// claimed the seat again, it would go round for ever, with a clear at each handover.
func TestThreeSetsOfRulesSettleOnOneLeader(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, time.Hour)
	first := tm.joinWith("1", "a", "b")
	first.awaitLead()
	tm.joinWith("2", "a").awaitLead()
	syncs(t, first.Follower)
	last := tm.joinWith("1", "a")
	last.awaitLead()

	relays := func() int { return first.log.Count("now runs the rules that the leader lacks") }
	terms := func() int { return first.log.Count("now leads the following") }
	Eventually(t, "the first has seen the last lead", func() bool { return relays() > 1 || terms() > 1 })
	syncs(t, first.Follower)
	Equal(t, "terms of the first", terms(), 1)

	// The relay cannot serve its rule for column b, so now it must lead.
	last.insert(t, "k", "l")
	first.awaitLead()
}

func TestRuleThatWasGivenUpIsTriedAgainUnderTheNextLeader(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, time.Hour)
	old := tm.joinWith("1", "b")
	old.awaitLead()
	canary := tm.joinWith("2", "a")
	canary.awaitLead()
	syncs(t, old.Follower)
	canary.insert(t, "k", "l")
	Eventually(t, "Status says why", func() bool { return says(old.Follower, `reads column "b"`) })

	tm.joinWith("3", "b").awaitLead()
	syncs(t, old.Follower)
}
