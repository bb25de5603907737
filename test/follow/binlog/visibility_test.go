package binlog_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/mysqlproc"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

// A serverCase is one of several tests that take turns on a server, each with a new fleet.
type serverCase struct {
	name  string
	check func(*fleet)
}

func runInTurn(t *testing.T, server *mysqlproc.Server, cases []serverCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.check(newFleet(t, server)) })
	}
}

func (f *fleet) skipOnMariaDB() {
	if mysqlproc.IsMariaDB() {
		f.T.Skip("only MySQL has this")
	}
}

// semiSync returns the full name of a semi-synchronous primary's setting or counter.
func semiSync(name string) string {
	return either("rpl_semi_sync_master_", "rpl_semi_sync_source_") + name
}

// semiSyncCounter returns one of a semi-synchronous primary's counters.
func (f *fleet) semiSyncCounter(name string) (n int) {
	f.T.Helper()
	Must(f.T, f.QueryRow("SHOW GLOBAL STATUS LIKE '"+semiSync(name)+"'").Scan(new(string), &n))
	return n
}

// holdCommit runs statements on one connection. The last of them must commit. The server logs and
// streams that commit, but keeps it invisible until release, as it waits for a replica that does
// not exist.
func (f *fleet) holdCommit(statements ...string) (release func()) {
	f.T.Helper()
	writer := connect(f.T, f.server.DSN("", f.name))
	writer.SetMaxOpenConns(1)
	last := len(statements) - 1
	for _, statement := range statements[:last] {
		_, err := writer.Exec(statement)
		Must(f.T, err)
	}

	f.Run("SET GLOBAL " + semiSync("enabled") + " = ON")
	committed := Go(func() error {
		_, err := writer.Exec(statements[last])
		return err
	})
	release = sync.OnceFunc(func() {
		f.Run("SET GLOBAL " + semiSync("enabled") + " = OFF")
		Must(f.T, Receive(f.T, committed))
	})
	f.T.Cleanup(release)
	Eventually(f.T, "the commit waits or ends", func() bool { return len(committed) > 0 || f.semiSyncCounter("wait_sessions") > 0 })
	Equal(f.T, "the commit has ended", len(committed) > 0, false)
	return release
}

// useSmallLogFiles makes the server start a new log file after 4 KiB.
func (f *fleet) useSmallLogFiles() {
	f.Run("SET GLOBAL max_binlog_size = 4096")
	f.T.Cleanup(func() { f.Run("SET GLOBAL max_binlog_size = DEFAULT") })
}

// holdLastCommitOfAFile holds a commit that renames user 1 and fills the log file. MariaDB starts
// the next file before it commits, and that moves its snapshot position past the commit.
func (f *fleet) holdLastCommitOfAFile() (release func()) {
	f.Run("CREATE TABLE ballast (body text)")
	f.useSmallLogFiles()
	return f.holdCommit("BEGIN", "INSERT INTO ballast VALUES (repeat('x', 5000))", renameUserSQL(1, "Ada 2"), "COMMIT")
}

// holdFirstCommitOfAFile holds a commit that renames user 1 in a new log file. Once InnoDB has
// flushed the commits of the old file, MariaDB logs a checkpoint event, and that too moves its
// snapshot position past the commit.
func (f *fleet) holdFirstCommitOfAFile() (release func()) {
	release = f.holdCommit(renameUserSQL(2, "Bob 2"), "FLUSH BINARY LOGS", renameUserSQL(1, "Ada 2"))
	if !mysqlproc.IsMariaDB() {
		return release
	}
	file, _ := logEnd(f.T, f.DB)
	Eventually(f.T, "the checkpoint event is logged", func() (logged bool) {
		events, err := f.Query("SHOW BINLOG EVENTS IN '" + file + "'")
		Must(f.T, err)
		for events.Next() {
			var kind, info string
			Must(f.T, events.Scan(new(string), new(string), &kind, new(string), new(string), &info))
			logged = logged || kind == "Binlog_checkpoint" && info == file
		}
		Must(f.T, events.Err())
		return logged
	})
	return release
}

// syncBriefly gives a Sync ample time to succeed, if nothing makes it wait.
func syncBriefly(in *followtest.Instance) error {
	ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
	defer cancel()
	return in.Sync(ctx)
}

func wantSyncToWait(in *followtest.Instance) {
	in.Fleet.T.Helper()
	if err := syncBriefly(in); !errors.Is(err, context.DeadlineExceeded) {
		in.Fleet.T.Errorf("Sync gave %v, want it to wait", err)
	}
}

func TestCommitThatIsStreamedBeforeItIsVisible(t *testing.T) {
	t.Parallel()
	settings := []string{"--" + semiSync("wait_point=AFTER_SYNC"), "--" + semiSync("timeout=600000")}
	if !mysqlproc.IsMariaDB() {
		settings = append(settings, "--plugin-load-add=semisync_source.so")
	}
	update := renameUserSQL(1, "Ada 2")
	runInTurn(t, ownServer(t, settings...), []serverCase{
		{"update", func(f *fleet) { checkInvisibleCommit(f, "Ada 2", update) }},
		{"first in a log file", func(f *fleet) { checkHeldCommit(f, "Ada 2", f.holdFirstCommitOfAFile) }},
		{"last in a log file", func(f *fleet) { checkHeldCommit(f, "Ada 2", f.holdLastCommitOfAFile) }},
		{"XA COMMIT", func(f *fleet) {
			checkInvisibleCommit(f, "XA COMMIT", "XA START 'two'", update, "XA END 'two'", "XA PREPARE 'two'", "XA COMMIT 'two'")
		}},
		{"XA COMMIT ONE PHASE", func(f *fleet) {
			checkInvisibleCommit(f, "Ada 2", "XA START 'one'", update, "XA END 'one'", "XA COMMIT 'one' ONE PHASE")
		}},
		{"tagged GTID", func(f *fleet) {
			f.skipOnMariaDB()
			checkInvisibleCommit(f, "Ada 2", "SET gtid_next = 'AUTOMATIC:batch'", update)
		}},
		{"another server's GTID", func(f *fleet) {
			checkInvisibleCommit(f, "Ada 2", either(
				"SET server_id = 77, gtid_domain_id = 7",
				"SET gtid_next = '3e11fa47-71ca-11e1-9e33-c80aa9429562:1'"), update)
		}},
		{"compressed transaction", func(f *fleet) {
			f.skipOnMariaDB()
			checkInvisibleCommit(f, "", "SET binlog_transaction_compression = ON", update)
		}},
		{"another commit behind it", checkTwoHeldCommits},
		{"first leader", func(f *fleet) { checkLeaderStartsDuringACommit(f, f.holdCommit(update)) }},
		{"first leader after a rotation", func(f *fleet) { checkLeaderStartsDuringACommit(f, f.holdLastCommitOfAFile()) }},
		{"successor", checkTakeoverDuringACommit},
		{"TRUNCATE", func(f *fleet) { checkInvisibleDDL(f, "TRUNCATE users", followtest.Absent) }},
		{"ALTER", func(f *fleet) {
			const alter = "ALTER TABLE users DROP name, CHANGE email name varchar(100), MODIFY id bigint AFTER name"
			checkInvisibleDDL(f, alter, "ada@example.com")
		}},
		{"no replica", checkFollowerIsNoSemiSyncReplica},
		{"racing reader", func(f *fleet) { checkRacingReader(f, 60) }},
		{"racing reader and rotations", func(f *fleet) {
			f.useSmallLogFiles()
			f.Run("ALTER TABLE users MODIFY email text", "UPDATE users SET email = repeat('x', 2100)")
			checkRacingReader(f, 15)
		}},
	})
}

func checkInvisibleCommit(f *fleet, marker string, statements ...string) {
	checkHeldCommit(f, marker, func() func() { return f.holdCommit(statements...) })
}

// The held commit renames user 1. The follower has received it once it has received marker.
func checkHeldCommit(f *fleet, marker string, hold func() (release func())) {
	tap := f.useWiretap()
	a := f.Start()
	a.SetSentinel()
	release := hold()
	tap.awaitStreamed(f.T, marker)
	wantSyncToWait(a)
	a.Want(1, "Ada") // A removal that has come too early leaves this row in the cache for good.

	release()
	a.Synced().Want(1, "Ada 2")
	a.WantCleared(false)
	Equal(f.T, "requests for the log", tap.dumps(), 1)
}

// A second commit is logged while the first waits. On MariaDB its arrival proves only older ones.
func checkTwoHeldCommits(f *fleet) {
	tap := f.useWiretap()
	a := f.Start()
	a.SetSentinel()
	release := f.holdCommit(renameUserSQL(2, "Bob 2"), renameUserSQL(2, "Bob 3"), renameUserSQL(1, "Ada 2"))
	second := Go(func() error {
		_, err := f.Exec(renameUserSQL(2, "Bob 4"))
		return err
	})
	if mysqlproc.IsMariaDB() { // MySQL may not stream the second until the first is released.
		tap.awaitStreamed(f.T, "Bob 4")
	}
	wantSyncToWait(a)
	a.Want(1, "Ada")
	a.Want(2, "Bob 3")

	release()
	Must(f.T, Receive(f.T, second))
	a.Synced().Want(1, "Ada 2")
	a.Want(2, "Bob 4")
	a.WantCleared(false)
}

// The commit lies before the end of the log, so a leader that starts there never receives it.
func checkLeaderStartsDuringACommit(f *fleet, release func()) {
	tap := f.useWiretap()
	a := f.Launch().Follow()
	Eventually(f.T, "the follower connects", func() bool { return tap.dialed() > 0 })
	wantSyncToWait(a)
	a.Want(1, "Ada")

	release()
	a.Synced().Want(1, "Ada 2")
}

func checkTakeoverDuringACommit(f *fleet) {
	first := f.useWiretap()
	a := f.Start()
	second := f.useWiretap()
	b := f.Start()
	b.SetSentinel()
	release := f.holdCommit(renameUserSQL(1, "Ada 2"))
	first.awaitStreamed(f.T, "Ada 2")
	wantSyncToWait(a) // The leader must not save a checkpoint that is past the commit.
	Must(f.T, a.Close())
	Eventually(f.T, "the successor connects", func() bool { return second.dialed() > 0 })
	wantSyncToWait(b)
	b.Want(1, "Ada")

	release()
	b.Synced().Want(1, "Ada 2")
	b.WantCleared(false)
}

// The statement's lock keeps loaders out, but the follower could read the old catalogue too early.
func checkInvisibleDDL(f *fleet, statement, want string) {
	tap := f.useWiretap()
	a := f.Start()
	a.Want(1, "Ada")
	release := f.holdCommit(statement)
	tap.awaitStreamed(f.T, statement)
	_ = syncBriefly(a)
	loaded := Go(func() error {
		_, err := a.Users.GetOrLoad(context.Background(), 1, a.Load)
		return err
	})

	release()
	_ = Receive(f.T, loaded)
	a.Synced().Want(1, want)
	f.Run("REPLACE INTO users (id, name) VALUES (2, 'Bob'), (9, 'Sentinel')")
	f.wantFollowing(a)
}

func checkFollowerIsNoSemiSyncReplica(f *fleet) {
	f.Run("SET GLOBAL " + semiSync("enabled") + " = ON") // A replica offers to acknowledge only if this is on.
	tap := f.useWiretap()
	a := f.Start()
	release := f.holdCommit(renameUserSQL(1, "Ada 2"))
	tap.awaitStreamed(f.T, "Ada 2")
	Equal(f.T, "semi-synchronous replicas", f.semiSyncCounter("clients"), 0)
	Equal(f.T, "commits that wait", f.semiSyncCounter("wait_sessions"), 1)
	release()
	a.Synced()
}

// A reader loads the row again as soon as it is removed, which is when its commit is the most
// likely to be still invisible. Some commits stay invisible for a few milliseconds longer.
func checkRacingReader(f *fleet, rounds int) {
	a := f.Start()
	a.SetSentinel()
	ctx, stop := context.WithCancel(f.T.Context())
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stop()
	reader.Go(func() {
		for ctx.Err() == nil {
			_, _ = a.Users.GetOrLoad(ctx, 1, a.Load)
			time.Sleep(50 * time.Microsecond) // This leaves the server some of the processor.
		}
	})

	random := rand.New(rand.NewPCG(1, 2))
	defer f.Run("SET GLOBAL "+semiSync("enabled")+" = OFF", "SET GLOBAL "+semiSync("timeout = 600000"))
	for round := range rounds {
		// After one timeout, the server waits no more until the setting is turned on again.
		f.Run("SET GLOBAL " + semiSync("enabled") + " = OFF")
		if delay := random.IntN(10) - 4; delay > 0 {
			f.Run(fmt.Sprint("SET GLOBAL ", semiSync("timeout"), " = ", delay), "SET GLOBAL "+semiSync("enabled")+" = ON")
		}
		name := fmt.Sprint("round ", round)
		scripts := []string{"%s", "BEGIN; %s; COMMIT", "XA START 'x'; %s; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'"}
		f.Run(fmt.Sprintf(scripts[random.IntN(len(scripts))], renameUserSQL(1, name)))
		a.Synced().Want(1, name)
	}
	a.WantCleared(false)
}
