package binlog

import (
	"context"
	"strconv"
	"sync/atomic"
)

// MariaDB has no function that waits until a commit is visible. Its gtid_binlog_pos moves when a
// commit is logged, which is too early. What it has is a snapshot position, which it sets to the
// end of each group of commits as it makes them visible.
//
// The server also sets that position when it begins a new file or logs a checkpoint event, even if
// a group is still invisible. So a position past a commit proves nothing by itself.

const (
	// maxPendingGroups is how many groups can be logged and not yet visible: one that waits for a
	// semi-synchronous replica, and one that waits for that group.
	maxPendingGroups = 2
	// quickChecks is how many checks read nothing but the position, which nearly always suffices.
	quickChecks = 3
	// idleChecks is how many checks in a row must find no commit under way. They take about 0.1 s.
	idleChecks = 11
)

// A snapshotWaiter waits for MariaDB's commits to become visible. It is safe for concurrent use.
type snapshotWaiter struct {
	conn *controlConn
	// lastRead is the end of the last transaction that the dump has shown, or nil.
	lastRead atomic.Pointer[position]
	// visible is a position before which every commit is known to be visible, or nil.
	visible atomic.Pointer[position]
}

// await waits until every commit before a position of the log is visible. endsTransaction says
// whether a transaction is known to end there.
func (w *snapshotWaiter) await(ctx context.Context, end position, endsTransaction bool) error {
	if visible := w.visible.Load(); visible != nil && !visible.before(end) {
		return nil
	}

	var checks int
	var firstGroups uint64
	var idle idleRun
	return poll(ctx, func() (bool, error) {
		snapshot, groups, err := w.read(ctx)
		if err != nil {
			return false, err
		}
		checks++
		if checks == 1 {
			firstGroups = groups
		}

		// Only a commit can have set the position to the end of a transaction.
		lastRead := w.lastRead.Load()
		isOwn := endsTransaction && snapshot.compare(end) == 0
		isLater := lastRead != nil && snapshot.compare(*lastRead) == 0 && end.before(snapshot)
		switch {
		case isOwn || isLater:
			w.visible.Store(&snapshot)
			return true, nil
		case groups >= firstGroups+maxPendingGroups:
			return true, nil
		case checks <= quickChecks:
			return false, nil
		}

		// The server is quiet, and has written something else after its last commit.
		if err := idle.check(ctx, w.conn); err != nil || idle.length < idleChecks {
			return false, err
		}
		w.visible.Store(&idle.logEnd)
		return true, nil
	})
}

// read returns the snapshot position, and how many groups have committed.
func (w *snapshotWaiter) read(ctx context.Context) (snapshot position, groups uint64, _ error) {
	status, err := w.conn.show(ctx, "SHOW STATUS LIKE 'Binlog_%'")
	if err != nil {
		return position{}, 0, err
	}
	groups, _ = strconv.ParseUint(status["Binlog_group_commits"], 10, 64)
	snapshot, err = parsePosition(status["Binlog_snapshot_file"], status["Binlog_snapshot_position"])
	return snapshot, groups, err
}

// An idleRun counts the checks in a row that have found no commit under way.
//
// A group that is being logged holds up the query for the log's end, one that waits for a replica
// is counted, and one that is being made visible holds up the query for the snapshot position.
// Between those steps a group runs only a few instructions, which the repeated checks allow for.
type idleRun struct {
	length int
	logEnd position // logEnd is where the log ended at the first of the checks.
}

func (r *idleRun) check(ctx context.Context, c *controlConn) error {
	const waiting = "Rpl_semi_sync_master_wait_sessions"
	log, err := c.readLogStatus(ctx)
	if err != nil {
		return err
	}
	status, err := c.show(ctx, "SHOW STATUS LIKE '"+waiting+"'")
	if r.length == 0 {
		r.logEnd = log.end
	}
	r.length++
	if status[waiting] != "0" {
		r.length = 0
	}
	return err
}
