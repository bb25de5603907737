package binlog_test

import (
	"context"
	"fmt"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/follow"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

// These are conditions on the server's list of connections.
const (
	dumpConnections    = "command LIKE 'Binlog Dump%'"
	controlConnections = "command NOT LIKE 'Binlog Dump%'"
)

// followerConnections returns a query's FROM clause for the connections of the follower's account.
func (f *fleet) followerConnections() string {
	return " FROM information_schema.processlist WHERE user = '" + f.name + "'"
}

// newestConnection returns the id of the follower's latest connection of one kind.
func (f *fleet) newestConnection(kind string) int {
	f.T.Helper()
	query := "SELECT coalesce(max(id), 0)" + f.followerConnections() + " AND " + kind
	Eventually(f.T, "the follower has a connection with "+kind, func() bool { return f.Count(query) > 0 })
	return f.Count(query)
}

// renameUser commits a new name for a user.
func (f *fleet) renameUser(id int64, name string) {
	f.T.Helper()
	f.Run(renameUserSQL(id, name))
}

func renameUserSQL(id int64, name string) string {
	return fmt.Sprintf("UPDATE users SET name = '%s' WHERE id = %d", name, id)
}

// wantFollowing checks that a change of one row removes that row's key, and does not clear.
func (f *fleet) wantFollowing(in *followtest.Instance) {
	f.T.Helper()
	in.Synced().SetSentinel()
	name := in.Read(2) + "+"
	f.renameUser(2, name)
	in.Synced().Want(2, name)
	in.WantCleared(false)
}

func TestKilledConnectionCostsNoClear(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]string{"dump": dumpConnections, "control": controlConnections} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, sharedServer(t))
			tap := f.useWiretap()
			a := f.Start()
			a.SetSentinel()
			a.Want(1, "Ada")

			killed := f.newestConnection(kind)
			f.Run(fmt.Sprint("KILL ", killed))
			Eventually(t, "the connection ends", func() bool {
				return f.Count(fmt.Sprint("SELECT count(*)", f.followerConnections(), " AND id = ", killed)) == 0
			})
			f.renameUser(1, "Ada 2")
			a.Synced().Want(1, "Ada 2")
			a.WantCleared(false)
			Equal(t, "open connections", tap.open(), 2)
		})
	}
}

// The control connection still works, so only a timeout on the dump can end the term.
func TestSilentDumpIsGivenUp(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	f.MaxLag = followtest.ShortLag
	tap := f.useWiretap()
	a := f.Start()
	a.SetSentinel()
	a.Want(1, "Ada")
	tap.eachDump(func(c *tappedConn) { c.muted = true })
	f.renameUser(1, "Ada 2")
	a.Synced().Want(1, "Ada 2")
	a.WantCleared(false)
}

func TestLaterLeaderContinuesWhereTheLastClosed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	a := f.Start()
	a.SetSentinel()
	a.Want(1, "Ada")
	a.Want(3, followtest.Absent)
	Must(t, a.Close())

	f.renameUser(1, "Ada 2")
	f.Run("INSERT INTO users VALUES (3, NULL, 'Cy')")
	b := f.Start()
	b.Want(1, "Ada 2")
	b.Want(3, "Cy")
	b.WantCleared(false)
}

// The server never sees the first leader's connections close, so it must time them out.
func TestCutOffLeaderLosesItsLock(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	f.MaxLag = followtest.ShortLag
	a := f.Start()
	a.SetSentinel()
	a.Want(1, "Ada")
	a.Relay.Hold("")
	f.renameUser(1, "Ada 2")

	// Its entries never go stale, so only a removal can make this instance load again.
	b := f.Launch().FollowWith(follow.Options{MaxLag: -1}).Synced()
	Equal(t, "leaders", [2]bool{a.Status().Leader, b.Status().Leader}, [2]bool{false, true})
	b.Want(1, "Ada 2")
	b.WantCleared(false)

	a.Relay.Release()
	f.wantFollowing(b)
}

func TestStandbyHoldsNoConnection(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	leaders := f.useWiretap()
	f.Start()
	standbys := f.useWiretap()
	f.wantFollowing(f.Start())
	Equal(t, "the standby's connections", standbys.open(), 0)
	Equal(t, "the leader's connections", leaders.open(), 2)
	Equal(t, "the leader's dials", leaders.dialed(), 2)
}

// sourceGoroutines returns the stacks of the goroutines that have a label with value, and that run
// the code of the source or its drivers. A goroutine inherits the labels of the one that starts it.
func sourceGoroutines(value string) []string {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
	return slices.DeleteFunc(strings.Split(profile.String(), "\n\n"), func(stack string) bool {
		runs := func(code string) bool { return strings.Contains(stack, code) }
		packages := []string{"corral/follow/binlog.", "go-mysql-org", "go-sql-driver", "database/sql"}
		return !strings.Contains(stack, value) || !slices.ContainsFunc(packages, runs)
	})
}

func TestCloseLeavesNothingAndKillsNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	tap := f.useWiretap()
	a := f.Launch()
	pprof.Do(t.Context(), pprof.Labels("fleet", f.name), func(context.Context) { a.Follow() })
	a.Synced().Relay.HangUp() // A term that fails must leave nothing either.
	f.wantFollowing(a)
	Equal(t, "the leader has goroutines", len(sourceGoroutines(f.name)) > 0, true)

	dialed := tap.dialed()
	Must(t, a.Close())
	Equal(t, "open connections", tap.open(), 0)
	Equal(t, "dials by Close", tap.dialed()-dialed, 0)
	Equal(t, "connections that sent KILL", tap.sentOn("KILL"), 0)
	Eventually(t, "no goroutine is left", func() bool { return len(sourceGoroutines(f.name)) == 0 })
	Eventually(t, "the server has no connection left", func() bool { return f.Count("SELECT count(*)"+f.followerConnections()) == 0 })
}

// wantPromptClose checks that Close does not wait for a connection to time out, which takes 10 s.
func wantPromptClose(t *testing.T, in *followtest.Instance) {
	t.Helper()
	began := time.Now()
	Must(t, Receive(t, Go(in.Close)))
	if took := time.Since(began); took > 5*time.Second {
		t.Errorf("Close took %v", took)
	}
}

func TestCloseDoesNotWaitForASilentServer(t *testing.T) {
	t.Parallel()
	// Each value is the number of the dial at which the server goes silent.
	for name, silentFrom := range map[string]int{"first handshake": 1, "second handshake": 2, "leading": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, sharedServer(t))
			a, tap := f.Launch(), new(wiretap)
			f.useHook(func(_ context.Context, config *mysql.Config) error {
				if tap.dialed()+1 == silentFrom {
					a.Relay.Hold("")
				}
				config.DialFunc = tap.dial
				return nil
			})
			a.Follow()
			if name == "leading" {
				a.Synced().Relay.Hold("")
				wantSyncToWait(a)
			} else {
				Eventually(t, "the follower dials", func() bool { return tap.dialed() >= silentFrom })
			}

			wantPromptClose(t, a)
			Equal(t, "open connections", tap.open(), 0)
		})
	}
}
