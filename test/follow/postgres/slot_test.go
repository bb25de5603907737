package postgres_test

import (
	"testing"

	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

func TestNoWALIsKeptForTheDead(t *testing.T) {
	f := onSharedServer(t)
	a, b := f.Start(), f.Start()
	Equal(t, "slots", slots(f), 1)
	f.AwaitForgotten() // The slot advances even when no followed table changes.
	Must(t, a.Close())
	b.Synced().Crash()
	Eventually(t, "no slot is left", func() bool { return slots(f) == 0 })
}

func TestPermanentSlot(t *testing.T) {
	t.Parallel()
	server := pgtest.Server(t)
	f := NewFleet(t, setUp(t, server, postgres.PermanentSource))
	a := f.Start()
	a.SetSentinel()
	a.Want(1, "Ada")
	a.Crash()
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	f.Restart(func() {})
	b := f.Start()
	b.Want(1, "Ada 2")
	b.WantCleared(false)

	c := f.Start()
	Must(t, b.Close())
	c.Synced().WantCleared(false)
	stranger := NewFleet(t, setUp(t, server, postgres.PermanentSource)).Launch().Follow()
	stranger.WantWrongSetup("another database's")
	Must(t, stranger.Close()) // Otherwise the stranger would take the slot's name once it is free.

	// The slot cannot get past a change that was made while the publication was missing.
	Must(t, c.Close())
	f.Run("ALTER PUBLICATION shop RENAME TO away", "UPDATE users SET name = 'Ada 3' WHERE id = 1", "ALTER PUBLICATION away RENAME TO shop")
	d := f.Start()
	d.Want(1, "Ada 3")

	d.SetSentinel()
	Must(t, d.Close())
	f.Run("UPDATE users SET name = 'Ada 4' WHERE id = 1", "SELECT pg_drop_replication_slot('shop')")
	f.Start().Want(1, "Ada 4")
}

func TestRedisThatIsRolledBackLosesNothing(t *testing.T) {
	f := onSharedServer(t)
	f.Redis = Real(t)
	a := f.Start()
	a.Want(1, "Ada")
	server := f.Redis.Servers[0]
	Must(t, server.Admin.Save(t.Context()).Err())
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced()
	Must(t, server.Restart())
	f.Start().Want(1, "Ada 2")
}

func TestOnACluster(t *testing.T) {
	f := onSharedServer(t)
	f.Redis = SharedCluster(t)
	a, b := f.Start(), f.Start()
	b.Want(1, "Ada")
	b.SetSentinel()
	Must(t, a.Close())
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	b.Synced().Want(1, "Ada 2")
	b.WantCleared(false)
}

func TestOneNameInTwoDatabases(t *testing.T) {
	f := onSharedServer(t)
	f.Start()
	other := *f
	other.Database = setUp(t, sharedServer(t), postgres.Source)
	b := other.Start()
	b.Want(1, "Ada")
	other.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	b.Synced().Want(1, "Ada 2")
}

func TestConnectionThatGoesSilentWhileTheSlotIsMade(t *testing.T) {
	f, _ := onOwnServer(t)
	f.MaxLag = ShortLag
	a, writer := blockNewSlot(f)
	a.Relay.Hold("replication")
	Must(t, writer.Commit())
	f.Start()
}
