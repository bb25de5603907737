package binlog_test

import (
	"fmt"
	"testing"

	. "github.com/corral/corral/internal/testenv/redistest"
)

// TestXA has a server of its own, on which its parts run in turn, since the commit of an unknown
// identifier clears the caches of every database.
func TestXA(t *testing.T) {
	t.Parallel()
	server := ownServer(t)
	t.Run("under one leader", func(t *testing.T) { checkXAUnderOneLeader(newFleet(t, server)) })
	t.Run("before the leader", func(t *testing.T) { checkXABeforeTheLeader(newFleet(t, server)) })
}

// xaPrepare returns a script that prepares an XA transaction with the statements in body.
func xaPrepare(xid, body string) string {
	return fmt.Sprintf("XA START %s; %s; XA END %[1]s; XA PREPARE %[1]s", xid, body)
}

func bumpNote(id int) string { return fmt.Sprint("UPDATE notes SET n = n + 1 WHERE id = ", id) }

// runAndLeave runs a script, and waits until the server has closed the script's connection. Only
// then does MariaDB let another connection end an XA transaction that the script has prepared.
func (w *tableWatcher) runAndLeave(script string) {
	w.t.Helper()
	conn, err := w.writer.Conn(w.t.Context())
	Must(w.t, err)
	var id int
	Must(w.t, conn.QueryRowContext(w.t.Context(), "SELECT CONNECTION_ID()").Scan(&id))
	_, err = conn.ExecContext(w.t.Context(), script)
	Must(w.t, err)
	Must(w.t, conn.Close())
	Eventually(w.t, "the connection has ended", func() bool {
		return w.Fleet.Count(fmt.Sprint("SELECT count(*) FROM information_schema.processlist WHERE id = ", id)) == 0
	})
}

// wantHeld checks that a script which prepares an XA transaction removes nothing yet.
func (w *tableWatcher) wantHeld(script string) {
	w.t.Helper()
	w.fill()
	w.runAndLeave(script)
	w.wantRemoved(script, "")
}

func checkXAUnderOneLeader(f *fleet) {
	w := newTableWatcher(f, idTable("notes"), idTable("unfollowed"), idTable("parents"),
		childTable("children", "parents", "ON DELETE CASCADE")).watch("notes", "children").start()

	w.wantHeld(xaPrepare("'a'", bumpNote(1)))
	w.want("notes: 2", bumpNote(2))
	w.want("notes: 1", "XA COMMIT 'a'")

	w.wantHeld(xaPrepare("'a'", bumpNote(1)))
	w.want("", "XA ROLLBACK 'a'")
	w.want("notes: 3", xaPrepare("'a'", bumpNote(3))+"; XA COMMIT 'a'")

	w.want("notes: 1", "XA START 'a'; "+bumpNote(1)+"; XA END 'a'; XA COMMIT 'a' ONE PHASE")
	w.want("", "XA START 'a'; "+bumpNote(1)+"; XA END 'a'; XA ROLLBACK 'a'")
	w.want("", xaPrepare("'a'", "DELETE FROM unfollowed")+"; XA COMMIT 'a'")
	w.want("", xaPrepare("'a'", "DELETE FROM notes WHERE id = 7")+"; XA COMMIT 'a'")

	// The identifier is in use again by the time that the follower reads the first commit.
	w.fill()
	w.Relay.Hold("")
	w.runAndLeave(xaPrepare("'a'", bumpNote(1)) + "; XA COMMIT 'a'; " + xaPrepare("'a'", bumpNote(2)))
	w.Relay.Release()
	w.wantRemoved("an identifier that is reused at once", "notes: 1")
	w.want("notes: 2", "XA COMMIT 'a'")

	// The first two identifiers have the same bytes, and the third has bytes that need quoting.
	xids := []string{"'ab', 'c'", "'a', 'bc'", "X'00272c20ff', X'5c', 2147483647"}
	for i, xid := range xids {
		w.wantHeld(xaPrepare(xid, bumpNote(i+1)))
	}
	w.want("notes: 2", "XA COMMIT "+xids[1])
	w.want("notes: 3", "xa /* any spelling */ commit "+xids[2])
	w.want("notes: 1", "XA COMMIT "+xids[0])

	// A clear must wait for the commit too, or the old rows could be loaded again.
	w.wantHeld(xaPrepare("'a'", "DELETE FROM parents WHERE id = 1"))
	w.want(afterCascade(f, "children: all", "children: 1"), "XA COMMIT 'a'")
	w.wantHeld("SET binlog_format = STATEMENT; " + xaPrepare("'a'", bumpNote(1)))
	w.want(w.everything(), "XA COMMIT 'a'")

	w.wantHeld(either("", "SET binlog_transaction_compression = ON; ") + xaPrepare("'a'", bumpNote(1)))
	w.want("notes: 1", "FLUSH BINARY LOGS", either("", "SET binlog_transaction_compression = ON; ")+"XA COMMIT 'a'")
	w.wantUndisturbed()
}

func checkXABeforeTheLeader(f *fleet) {
	w := newTableWatcher(f, idTable("notes")).watch("notes")
	w.runAndLeave(xaPrepare("'committed'", bumpNote(1)))
	w.runAndLeave(xaPrepare("'undone'", bumpNote(2)))
	w.start()
	w.want("", "XA ROLLBACK 'undone'")
	w.want(w.everything(), "XA COMMIT 'committed'")

	// The removals that a leader holds end with it.
	w.wantHeld(xaPrepare("'inherited'", bumpNote(3)))
	Must(w.t, w.Close())
	w.start()
	w.want("notes: 3 or "+w.everything(), "XA COMMIT 'inherited'")

	w.wantHeld(xaPrepare("'unwatched'", bumpNote(3)))
	Must(w.t, w.Close())
	w.run("XA COMMIT 'unwatched'")
	w.start().wantRemoved("a commit between two leaders", "notes: 3 or "+w.everything())
}
