package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

func senders(f *Fleet) int {
	return f.Count("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walsender'")
}

func TestOpenWriterIsNamedAndTakesNoSender(t *testing.T) {
	t.Parallel()
	db, dsn := newDatabase(t, pgtest.Server(t, "max_prepared_transactions=1"), postgres.Source)
	publish(t, db)
	f := NewFleet(t, db)
	f.MaxLag = 200 * time.Millisecond // The instances take over from each other quickly.
	writer := f.Open("SET application_name = 'nightly'", "UPDATE users SET name = 'top-secret' WHERE id = 2")
	var pid int
	Must(t, writer.QueryRow("SELECT pg_backend_pid() -- top-secret").Scan(&pid))
	named := fmt.Sprintf(`process %d (application "nightly"`, pid)

	for range 10 {
		a := f.Launch().Follow()
		Eventually(t, "it leads", func() bool { return a.Status().Leader })
		a.Crash()
		Equal(t, "WAL senders", senders(f), 0)
	}

	f.MaxLag = ShortLag
	a, b := f.Launch().Follow(), f.Launch().Follow()
	for _, in := range []*Instance{a, b} {
		in.AwaitErr(named)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		err := in.Sync(ctx)
		cancel()
		wantText(t, err, named, "has been open for")
		Equal(t, "Sync waits it out", errors.Is(err, context.DeadlineExceeded), true)
		Equal(t, "it gives the query", strings.Contains(err.Error(), "top-secret"), false)
	}
	wantText(t, a.Log.String()+b.Log.String(), fmt.Sprint("process ", pid))
	Must(t, errors.Join(a.Close(), b.Close()))

	followAs(f, dsn, newRole(f), "")
	c := f.Launch().Follow()
	c.AwaitErr(named) // Even a role with no privileges sees which process it is.
	_, err := writer.Exec("PREPARE TRANSACTION 'transfer'")
	Must(t, err)
	c.AwaitErr("prepared transaction 'transfer'")
	f.Run("ROLLBACK PREPARED 'transfer'")
	c.Synced()
}

// The cases run one after another, because an open writer blocks every new slot on their server.
func TestSenderThatMakesASlot(t *testing.T) {
	t.Parallel()
	db, dsn := newDatabase(t, pgtest.Server(t), postgres.Source)
	publish(t, db)
	open := func(t *testing.T) *Fleet {
		f := NewFleet(t, db)
		f.MaxLag = ShortLag
		return f
	}
	awaitNone := func(f *Fleet) {
		Eventually(f.T, "no sender or slot is left", func() bool { return senders(f)+slots(f) == 0 })
	}
	t.Run("closed", func(t *testing.T) {
		f := open(t)
		a, _ := blockNewSlot(f)
		Must(t, a.Close())
		awaitNone(f)
	})
	t.Run("killed", func(t *testing.T) {
		f := open(t)
		a, _ := blockNewSlot(f)
		a.Crash()
		awaitNone(f)
	})
	t.Run("vanished", func(t *testing.T) {
		f := open(t)
		role := newRole(f)
		a, _ := blockNewSlot(f)
		a.Relay.Hold("") // The server sees no disconnect, so the next leader must end the sender.
		a.Net.Reset(faultnet.All)
		asSuperuser := *f

		followAs(f, dsn, role, "")
		b := f.Launch().Follow()
		Eventually(t, "a role that may not end it leads", func() bool {
			return b.Log.Count("following waits for a transaction") > 0
		})
		Equal(t, "WAL senders", senders(f), 1)
		Must(t, b.Close())

		asSuperuser.Launch().Follow()
		awaitNone(f)
	})
	t.Run("a slot is made though some writer is always open", func(t *testing.T) {
		f := open(t)
		a, writer := blockNewSlot(f)
		next := f.Open(takeXID)
		Must(t, writer.Commit())
		Eventually(t, "the slot waits again", func() bool { return waitsFor(f, next) })
		f.Open(takeXID)
		Must(t, next.Commit())
		a.Synced()
	})
}
