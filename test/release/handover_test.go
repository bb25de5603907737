package release

import (
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	_ "github.com/corral/corral/follow/outbox" // so that go test runs this again when they change
	_ "github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/l2/election"
	"github.com/corral/corral/internal/testenv/pgtest"
	"github.com/corral/corral/internal/testenv/redistest"
)

const followerSource = "test/release/testdata/follower"

// handOverFollowing has the last release set a source up and lead. The lead then passes to this
// release and back. User 1 changes during each handover, and user 2 never does, so it shows a
// Clear.
func handOverFollowing(t *testing.T, oldProgram, nextProgram, source string) {
	r, url := redistest.Real(t), pgtest.Start(t)
	conn, err := pgx.Connect(t.Context(), url)
	redistest.Must(t, err)
	defer conn.Close(t.Context())
	execute := func(statement string, args ...any) {
		t.Helper()
		_, err := conn.Exec(t.Context(), statement, args...)
		redistest.Must(t, err)
	}
	awaitBoard := func(what string, condition func(election.State) bool) {
		t.Helper()
		redistest.Eventually(t, what, func() bool {
			boards, err := election.Observe(t.Context(), r.Servers[0].Admin, "corral")
			redistest.Must(t, err)
			return len(boards) == 1 && condition(boards[0])
		})
	}
	const rename = "UPDATE users SET name = $1 WHERE id = 1"
	execute(`CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL, email varchar(80) UNIQUE, seen timestamptz);
		INSERT INTO users VALUES (1, 'Ada'), (2, 'Bob')`)

	old := launch(t, exec.Command(oldProgram, r.Servers[0].Addr, url, source))
	next := launch(t, exec.Command(nextProgram, r.Servers[0].Addr, url, source))
	old.expect("setup", "<nil>")
	old.expect("start", "<nil>")
	old.expect("sync", "leader: true")
	old.expect("get 1", "load Ada, load Ada")
	old.expect("get 2", "load Bob, load Bob")

	// This release takes over by itself, since the last one's Tags rule removes too little.
	awaitBoard("the last release has reported", func(b election.State) bool { return b.Report != nil && b.Report.By == b.Holder })
	next.expect("start", "<nil>")
	execute(rename, "Cy")
	awaitBoard("this release leads, with a standby and no lag", func(b election.State) bool {
		return b.Standbys == 1 && b.Report != nil && b.Report.By == b.Holder && b.Report.Instance != "" && !b.Report.Complete.IsZero()
	})
	next.expect("sync", "leader: true")
	next.expect("get 1", "load Cy, load Cy")
	next.expect("get 2", "hit Bob, hit Bob")
	old.expect("sync", "leader: false")

	began := time.Now()
	redistest.Must(t, old.process.Pause())
	next.ask("close")
	awaitBoard("nobody leads", func(b election.State) bool { return b.Holder == "" })
	execute(rename, "Di")
	redistest.Must(t, old.process.Resume())
	next.answer("close", "<nil>")
	stalled := time.Since(began) > 500*time.Millisecond
	old.expect("sync", "leader: true")
	old.expect("get 1", "load Di, load Di")
	// A leader that closes waits only so long for its queries and its successor, who then clears.
	if !stalled {
		old.expect("get 2", "hit Bob, hit Bob")
	}

	// A new instance may run its own set-up while the last release still leads.
	next.expect("setup", "<nil>")
	old.expect("sync", "leader: true")
	old.ask("get 1") // This may be a load, since a changed set-up may clear the caches.
	redistest.Receive(t, redistest.Go(old.answers.Scan))
	execute(rename, "Eve")
	old.expect("sync", "leader: true")
	old.expect("get 1", "load Eve, load Eve")
}
