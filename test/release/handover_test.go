package release

import (
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	// These imports make go test run the tests again when the two packages change.
	_ "github.com/corral/corral/follow/outbox"
	_ "github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/l2/election"
	"github.com/corral/corral/internal/testenv/pgtest"
	"github.com/corral/corral/internal/testenv/redistest"
)

const followerSource = "test/release/testdata/follower"

// handOverFollowing makes the last release set up a source and lead. Leadership then passes to this
// release and back. User 1 changes during each handover. User 2 never changes, so a load of it
// reveals a Clear.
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
	awaitElection := func(what string, condition func(election.State) bool) {
		t.Helper()
		redistest.Eventually(t, what, func() bool {
			states, err := election.Observe(t.Context(), r.Servers[0].Admin, "corral")
			redistest.Must(t, err)
			return len(states) == 1 && condition(states[0])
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

	// This release takes over without being asked, because the last release's Tags rule removes too
	// little.
	awaitElection("the last release has reported", func(s election.State) bool {
		return s.Report != nil && s.Report.By == s.Holder
	})
	next.expect("start", "<nil>")
	execute(rename, "Cy")
	awaitElection("this release leads, with a standby and no lag", func(s election.State) bool {
		reported := s.Report != nil && s.Report.By == s.Holder
		return s.Standbys == 1 && reported && s.Report.Instance != "" && !s.Report.Complete.IsZero()
	})
	next.expect("sync", "leader: true")
	next.expect("get 1", "load Cy, load Cy")
	next.expect("get 2", "hit Bob, hit Bob")
	old.expect("sync", "leader: false")

	began := time.Now()
	redistest.Must(t, old.process.Pause())
	next.send("close")
	awaitElection("nobody leads", func(s election.State) bool { return s.Holder == "" })
	execute(rename, "Di")
	redistest.Must(t, old.process.Resume())
	next.expectReply("close", "<nil>")
	stalled := time.Since(began) > 500*time.Millisecond
	old.expect("sync", "leader: true")
	old.expect("get 1", "load Di, load Di")
	// A closing leader waits only a limited time for its queries and its successor. After that, the
	// successor clears the caches.
	if !stalled {
		old.expect("get 2", "hit Bob, hit Bob")
	}

	// A new instance may run its own set-up while the last release still leads.
	next.expect("setup", "<nil>")
	old.expect("sync", "leader: true")
	old.ask("get 1") // This may be a load, since a changed set-up may clear the caches.
	execute(rename, "Eve")
	old.expect("sync", "leader: true")
	old.expect("get 1", "load Eve, load Eve")
}
