package follow_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// A build is an instance whose cache has a Version, and whose rule removes the key in one column.
type build struct {
	*follow.Follower
	*fakeSource
	t     *testing.T
	cache *cache.Cache[string, string]
	net   *faultnet.Net
}

// An unreachableSource is a source that cannot lead.
type unreachableSource struct{ *fakeSource }

func (u unreachableSource) Open(source.Plan) (source.Database, error) { return u, nil }
func (unreachableSource) Probe(context.Context) error                 { return errors.New("no connection") }

func (unreachableSource) Lead(context.Context, source.Sink) (source.Term, error) {
	return nil, errors.New("no connection")
}

func keyIn(column string) func(follow.Row) ([]string, error) {
	return func(row follow.Row) ([]string, error) { return []string{row.Text(column)}, nil }
}

// deploy starts a build. Only Version "new" can lead.
func deploy(t *testing.T, r *Redis, version, table string, keys func(follow.Row) ([]string, error)) *build {
	rdb, net := r.FaultyClient(t)
	client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: 20 * time.Second, Logger: new(LogBuffer).Logger()})
	Must(t, err)
	b := &build{fakeSource: newFakeSource(), t: t, net: net}
	b.cache = newCache(t, client, cache.Options[string, string]{Version: version, MaxLag: time.Hour})
	var src follow.Source = unreachableSource{b.fakeSource}
	if version == "new" {
		src = b.fakeSource
	}
	b.Follower, err = follow.Start(src, shop, follow.KeysFunc(b.cache, table, keys))
	Must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// lead returns a leader whose passes end by themselves, until stop is called.
func lead(t *testing.T, r *Redis, keys func(follow.Row) ([]string, error)) (b *build, stop func()) {
	b = deploy(t, r, "new", "t", keys)
	stop = b.finishPasses(t)
	mustSync(t, b.Follower)
	return b, stop
}

func (b *build) fill(keys ...string) {
	for _, key := range keys {
		Must(b.t, b.cache.Set(b.t.Context(), key, ""))
	}
}

// wantLeft checks which of keys are left after a Sync.
func (b *build) wantLeft(want string, keys ...string) {
	b.t.Helper()
	mustSync(b.t, b.Follower)
	var left []string
	for _, key := range keys {
		if has(b.t, b.cache, key) {
			left = append(left, key)
		}
	}
	Equal(b.t, "keys left", strings.Join(left, " "), want)
}

// wantNoSync checks that a Sync does not return while the leader completes some passes.
func (b *build) wantNoSync(leader *build) {
	b.t.Helper()
	ctx, cancel := context.WithCancel(b.t.Context())
	synced := Go(func() error { return b.Sync(ctx) })
	for range 20 {
		mustSync(b.t, leader.Follower)
	}
	cancel()
	Equal(b.t, "Sync was still waiting", errors.Is(Receive(b.t, synced), context.Canceled), true)
}

func TestOnlyColumnsThatTheLeaderReadsReachRedis(t *testing.T) {
	t.Parallel()
	r := Real(t)
	leader, _ := lead(t, r, func(row follow.Row) ([]string, error) {
		if row.Text("a") == "public" {
			row.Text("b")
		}
		return nil, nil
	})
	old := deploy(t, r, "old", "t", keyIn("a"))
	mustSync(t, old.Follower)
	sent := func(text string) *faultnet.Counter {
		encoded := base64.StdEncoding.EncodeToString([]byte(text))
		return leader.net.Count(func(args []string) bool { return strings.Contains(strings.Join(args, " "), encoded) })
	}
	read := sent("read")
	readElsewhere := sent("read in another row")
	unread := sent("password")
	old.fill("public", "private", "bystander")
	leader.insert(t, "public", "read", "password")
	leader.insert(t, "private", "read in another row", "password")
	old.wantLeft("bystander", "public", "private", "bystander")
	Equal(t, "a column that was read is sent", read.Commands.Load() > 0, true)
	Equal(t, "sent of the others", readElsewhere.Commands.Load()+unread.Commands.Load(), 0)
	Equal(t, "Status, though it cannot take over", old.Status().Err, nil)
}

func TestRelayedRuleThatReadsAnotherColumnIsNotFollowedAndClearsNothing(t *testing.T) {
	t.Parallel()
	r := Real(t)
	leader, _ := lead(t, r, keyIn("a"))
	old := deploy(t, r, "old", "t", func(row follow.Row) ([]string, error) {
		return []string{row.Text("b")[:1]}, nil // The rule panics without the value.
	})
	mustSync(t, old.Follower)
	leader.fill("bystander")
	for i := range 3 {
		leader.insert(t, strconv.Itoa(i), "b")
	}
	Eventually(t, "Status statusContains why", func() bool {
		return statusContains(old.Follower, `reads column "b", which the leader's rules do not`)
	})
	old.wantNoSync(leader)
	leader.wantLeft("bystander", "bystander")
}

func TestRelayedRuleOfAnotherTableIsNotFollowedAndClearsNothing(t *testing.T) {
	t.Parallel()
	r := Real(t)
	leader, _ := lead(t, r, keyIn("a"))
	leader.fill("bystander")
	old := deploy(t, r, "old", "other", keyIn("a"))
	Eventually(t, "Status statusContains why", func() bool { return statusContains(old.Follower, `does not follow table "other"`) })
	old.wantNoSync(leader)
	leader.wantLeft("bystander", "bystander")
}

func TestFailureOfTheLeadersRuleClearsForRelayedOnes(t *testing.T) {
	t.Parallel()
	r := Real(t)
	leader, _ := lead(t, r, func(row follow.Row) ([]string, error) {
		if row.Text("a") == "bad" {
			return nil, errors.New("it fails before it reads b")
		}
		return keyIn("b")(row)
	})
	old := deploy(t, r, "old", "t", keyIn("b"))
	mustSync(t, old.Follower)
	leader.insert(t, "bad", "k")
	mustSync(t, old.Follower) // The rule has not been suspended for lack of column b.
	old.fill("k", "bystander")
	leader.insert(t, "good", "k")
	old.wantLeft("bystander", "k", "bystander")
}

func TestRelayedSyncWaitsForAPassThatBeganAfterIt(t *testing.T) {
	t.Parallel()
	r := Real(t)
	leader, stop := lead(t, r, func(row follow.Row) ([]string, error) {
		row.Text("a")
		return nil, nil
	})
	old := deploy(t, r, "old", "t", keyIn("a"))
	mustSync(t, old.Follower)
	old.fill("k")
	stop()
	Receive(t, leader.atBarrier)

	// A row commits here. The pass that waits at its barrier began too early to cover it.
	synced := Go(func() error { return old.Sync(t.Context()) })
	leader.finishPass(t, source.TableState{})
	select {
	case err := <-synced:
		t.Fatalf("Sync returned %v", err)
	default:
	}
	leader.insert(t, "k")
	leader.finishPasses(t)
	Must(t, Receive(t, synced))
	Equal(t, "the entry is left", has(t, old.cache, "k"), false)
}

func TestRelayWorksWithoutNotifications(t *testing.T) {
	t.Parallel()
	r := Real(t)
	Must(t, r.Servers[0].Admin.Do(t.Context(), "ACL", "SETUSER", "default", "resetchannels").Err())
	leader, _ := lead(t, r, func(row follow.Row) ([]string, error) {
		row.Text("a")
		return nil, nil
	})
	old := deploy(t, r, "old", "t", keyIn("a"))
	mustSync(t, old.Follower)
	old.fill("k", "bystander")
	leader.insert(t, "k")
	old.wantLeft("bystander", "k", "bystander")
}

func TestNothingIsRelayedForOneSetOfRules(t *testing.T) {
	t.Parallel()
	r := Real(t)
	leader, _ := lead(t, r, keyIn("a"))
	calls := leader.net.Count(faultnet.Script("queue"))
	standby := deploy(t, r, "new", "t", keyIn("a"))
	mustSync(t, standby.Follower)
	leader.insert(t, "k")
	awaitHeartbeats(t, r)
	Equal(t, "uses of a queue", calls.Commands.Load(), 0)
	Equal(t, "keys of a relay", fmt.Sprint(r.Servers[0].Admin.Keys(t.Context(), "*relay*").Val()), "[]")
}

func TestLeaderThatDoesNotRelayIsReportedAsLackingTheRule(t *testing.T) {
	t.Parallel()
	r := Real(t)
	first, _ := lead(t, r, keyIn("a"))
	Must(t, first.Close())
	admin, key := r.Servers[0].Admin, electionKey(t, r)
	actAsOldLeader := func() { // The last release stores this state.
		now := time.Now()
		holder := fmt.Sprint("earlier:", now.Add(9*time.Second).UnixMicro())
		report := `{"By":"earlier","Started":1,"Rules":{"abc":{}}}`
		Must(t, admin.HSet(t.Context(), key, "holder", holder, "report", report, "at", now.UnixMicro()).Err())
	}
	actAsOldLeader()
	old := deploy(t, r, "old", "t", keyIn("a"))
	heartbeats := old.net.Count(faultnet.Script("heartbeat"))
	Eventually(t, "it has sent a few heartbeats", func() bool {
		actAsOldLeader()
		return heartbeats.Commands.Load() >= 3
	})
	Equal(t, "Status statusContains so", statusContains(old.Follower, "the leader lacks"), true)
	Equal(t, "keys of a relay", fmt.Sprint(admin.Keys(t.Context(), "*relay*").Val()), "[]")
}
