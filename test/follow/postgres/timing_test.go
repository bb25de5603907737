package postgres_test

import (
	"context"
	"testing"

	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

// holdCommit commits a statement so that it is logged and streamed, but stays invisible until
// release is called. The commit waits for a synchronous standby that does not exist.
func holdCommit(f *Fleet, statement string) (release func()) {
	set(f, "synchronous_standby_names", "absent")
	tx := f.Open("SET LOCAL synchronous_commit = on", statement)
	f.Run("CHECKPOINT") // Commits start to wait once the checkpointer has loaded the setting.
	committed := Go(tx.Commit)
	Eventually(f.T, "the commit waits", func() bool {
		return f.Count("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == 1
	})
	return func() {
		set(f, "synchronous_standby_names", "")
		Must(f.T, Receive(f.T, committed))
	}
}

func TestCommitThatIsStreamedBeforeItIsVisible(t *testing.T) {
	t.Parallel()
	server := pgtest.Server(t, "synchronous_commit=local")
	server.ShutDown()
	Must(t, server.Age())
	Must(t, server.Restart())
	f := NewFleet(t, setUp(t, server, postgres.Source))
	a := f.Start()
	a.Want(1, "Ada")
	a.Want(2, "Bob")

	release := holdCommit(f, "UPDATE users SET name = 'Ada 2' WHERE id = 1")
	f.Run("UPDATE users SET name = 'Bob 2' WHERE id = 2")
	a.Synced().Want(2, "Bob 2") // The held commit delays neither a later commit nor a marker.
	a.Want(1, "Ada")
	release()
	a.Synced().Want(1, "Ada 2")

	// A successor's stream starts from before a commit that is still invisible.
	a.SetSentinel()
	b := f.Start()
	release = holdCommit(f, "UPDATE users SET name = 'Ada 3' WHERE id = 1")
	a.Synced()
	awaitConfirmation(f)
	Must(t, a.Close())
	b.Synced().Want(1, "Ada 2")
	release()
	b.Synced().Want(1, "Ada 3")
	b.WantCleared(false)
}

// awaitConfirmation returns once the server has received the position that the leader had confirmed
// before the call.
func awaitConfirmation(f *Fleet) {
	var now string
	Must(f.T, f.QueryRow("SELECT (clock_timestamp() + interval '0.1 s')::text").Scan(&now))
	Eventually(f.T, "the leader reports", func() bool {
		return f.Count("SELECT count(*) FROM pg_stat_replication WHERE reply_time > '"+now+"'") > 0
	})
}

func TestCommitDuringTheCreationOfTheSlot(t *testing.T) {
	f, _ := onOwnServer(t, "synchronous_commit=local")
	a, first := blockNewSlot(f)
	second := f.Open(takeXID)
	Must(t, first.Commit())
	Eventually(t, "the slot waits again", func() bool { return waitsFor(f, second) })
	release := holdCommit(f, "UPDATE users SET name = 'Ada 2' WHERE id = 1") // This commit is never streamed.
	Must(t, second.Commit())

	// Record 1 begins the invalidation log, and record 2 is the follower's first Clear.
	logKey := f.Prefix + ":{users}:ledger"
	admin := f.Redis.Client(t)
	Eventually(t, "the first Clear", func() bool { return admin.HGet(t.Context(), logKey, "head").Val() == "2" })
	a.Want(1, "Ada")
	release()
	a.Synced().Want(1, "Ada 2")
}

func TestSyncCoversAnAsynchronousCommit(t *testing.T) {
	f, _ := onOwnServer(t, "synchronous_commit=off", "wal_writer_delay=10s")
	a, b := f.Start(), f.Start()
	b.Net.DropMessages() // Without notifications, only Sync can bring b's L1 up to date.
	for _, name := range []string{"1", "2", "3"} {
		b.Read(1)
		f.Run("UPDATE users SET name = '" + name + "' WHERE id = 1")
		b.Synced().Want(1, name)
	}
	Equal(t, "the other leads", a.Status().Leader, true)
}

func TestFollowerNeverPassesForASynchronousStandby(t *testing.T) {
	f, _ := onOwnServer(t, "synchronous_commit=local")
	a := f.Start()
	for _, names := range []string{"*", `ANY 1 (replica, "CORRAL_shop")`} {
		set(f, "synchronous_standby_names", names)
		a.WantWrongSetup("would pass for a replica")
		Eventually(t, "it has left", func() bool { return f.Count("SELECT count(*) FROM pg_stat_replication") == 0 })
	}
	set(f, "synchronous_standby_names", "corral_shop_2")
	a.Synced()
}

func TestStreamThatIsCutIsGivenUp(t *testing.T) {
	f := onSharedServer(t)
	f.MaxLag = ShortLag
	a := f.Start()
	a.Want(1, "Ada")
	a.Relay.Hold("replication")
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	f.Start().Want(1, "Ada 2")
	Equal(t, "the first leads", a.Status().Leader, false)
}

func TestLeaderThatVanishesIsReplaced(t *testing.T) {
	f := onSharedServer(t)
	f.MaxLag = ShortLag
	a := f.Start()
	a.Relay.Hold("") // The server does not see the connections close.
	b := f.Start()
	Equal(t, "the next leads", b.Status().Leader, true)
	Eventually(t, "the first's slot is gone", func() bool { return slots(f) == 1 })
}

func TestFastShutdownIsNotHeldUp(t *testing.T) {
	f, server := onOwnServer(t)
	a := f.Start()
	f.Run("CREATE TABLE unpublished AS SELECT 1")
	Equal(t, "it has shut down", server.ShutDown(), true)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	Equal(t, "Sync fails", a.Sync(ctx) != nil, true)
}
