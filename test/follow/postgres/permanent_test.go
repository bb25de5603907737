package postgres_test

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgproc"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

func withPermanentSlot(t *testing.T) (*Fleet, *pgproc.Server) {
	t.Parallel()
	server := pgtest.Server(t)
	return NewFleet(t, setUp(t, server, postgres.PermanentSource)), server
}

// A lock on a catalogue that only the WAL sender reads keeps the sender silent, as a large rewrite
// does.
func TestSenderThatIsSilentWhileItWorks(t *testing.T) {
	f, _ := withPermanentSlot(t)
	f.MaxLag = time.Second // The follower's idle timeout is then at its minimum, 3 s.
	f.Run("ALTER TABLE users ADD language regconfig DEFAULT 'english'")
	a := f.Start()
	const sender = "SELECT active_pid FROM pg_replication_slots"
	pid := f.Count(sender)
	update := f.Open("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	lock := f.Open("LOCK pg_ts_config")
	Must(t, update.Commit())
	Eventually(t, "the sender has been silent for longer than the idle timeout", func() bool {
		return f.Count("SELECT count(*) FROM pg_locks WHERE waitstart < clock_timestamp() - interval '4 s'") > 0 ||
			!a.Status().Leader
	})
	Must(t, lock.Commit())
	a.Synced()
	Equal(t, "the WAL sender", f.Count(sender), pid)
}

func TestSlotThatCannotGetPastAPointIsReplaced(t *testing.T) {
	f, _ := withPermanentSlot(t)
	f.MaxLag = ShortLag
	// This type's output function fails, so the server cannot stream its values.
	f.Run(`CREATE TYPE mute;
		CREATE FUNCTION mute_in(cstring) RETURNS mute LANGUAGE internal STRICT AS 'int4in';
		CREATE FUNCTION mute_out(mute) RETURNS cstring LANGUAGE internal STRICT AS 'shell_out';
		CREATE TYPE mute (INPUT = mute_in, OUTPUT = mute_out, LIKE = int4);
		ALTER TABLE items ADD odd mute`)
	a := f.Launch().FollowWith(unbounded).Synced()
	a.Want(1, "Ada")
	f.Run("INSERT INTO items VALUES (1, 1, '1'); UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced().Want(1, "Ada 2")
	Equal(t, "warnings", a.Log.Count("could not get past a point"), 1)
	f.AwaitForgotten()
}

func TestCrashThatMayHaveLostCommits(t *testing.T) {
	f, server := withPermanentSlot(t)
	role := newRole(f)
	a := f.Start()
	for _, scope := range []string{"SYSTEM", "DATABASE " + text(f, "SELECT current_database()"), "ROLE " + role} {
		f.Run("ALTER " + scope + " SET synchronous_commit = off")
		a.SetSentinel()
		Must(t, a.Close())
		server.ShutDown()
		Must(t, server.Restart())
		a = f.Start()
		a.WantCleared(false) // A clean restart loses nothing.

		Must(t, a.Close())
		f.Run("ALTER "+scope+" RESET synchronous_commit", "CHECKPOINT")
		f.Restart(func() {})
		a = f.Start()
		a.WantCleared(true)
	}
}

// A database that is restored from a disk snapshot has the same system ID, timeline and slot as
// before.
func TestRestoreFromASnapshot(t *testing.T) {
	f, server := withPermanentSlot(t)
	Must(t, f.Start().Close())
	data := text(f, "SHOW data_directory")
	server.ShutDown()
	copyDirectory(t, data, data+".snapshot")
	Must(t, server.Restart())

	a := f.Start()
	f.Run("UPDATE users SET name = 'lost' WHERE id = 1")
	a.Synced().Want(1, "lost")
	Must(t, a.Close())
	server.ShutDown()
	Must(t, os.RemoveAll(data))
	Must(t, os.Rename(data+".snapshot", data))
	Must(t, server.Restart())
	f.Run("CREATE TABLE filler AS SELECT generate_series(1, 10000)") // The WAL grows past the lost position.
	f.Start().Want(1, "Ada")
}

// copyDirectory preserves the files' owner, which the server checks.
func copyDirectory(t *testing.T, from, to string) {
	out, err := exec.Command("cp", "-Rp", from, to).CombinedOutput()
	if err != nil {
		t.Fatalf("cp: %v: %s", err, out)
	}
}

// Each term reads the row of items, and the lock then keeps the term from catching up, as a backlog
// would.
func TestSlotOutlastsCutsWhileItCatchesUp(t *testing.T) {
	f, _ := withPermanentSlot(t)
	f.MaxLag = ShortLag
	f.Run("ALTER TABLE users ADD language regconfig DEFAULT 'english'")
	a := f.Launch()
	reading := make(chan struct{}, 100)
	a.FollowWith(unbounded, follow.KeysFunc(a.Users, "items", func(follow.Row) ([]int64, error) {
		reading <- struct{}{}
		return nil, nil
	})).Synced()
	update := f.Open("INSERT INTO items VALUES (1, 1)", "UPDATE users SET name = 'Ada 2' WHERE id = 1")
	lock := f.Open("LOCK pg_ts_config")
	Must(t, update.Commit())
	for cut := range 4 {
		Receive(t, reading)
		if cut == 1 {
			f.Run("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
		} else {
			a.Relay.HangUp()
		}
	}
	Must(t, lock.Commit())
	a.Synced().Want(1, "Ada 2")
	Equal(t, "slots replaced", a.Log.Count("could not get past a point"), 0)
}
