package binlog

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"
)

// MariaDB has no function that waits until a commit is visible. Its gtid_binlog_pos moves when a
// commit is logged, which is too early. What it has is a snapshot position, which it sets to the
// end of each group of commits as it makes them visible.
//
// The server also sets that position when it begins a new file or logs a checkpoint event, even if
// a group is still invisible. So the position proves something only at the end of a transaction.
//
// A busy server need not be asked at all. Groups are logged, acknowledged by a replica and made
// visible, with one group in each step at a time. So once the dump shows group n, n-3 is visible.

const (
	// maxPendingGroups is how many groups can be logged and not yet being made visible: one that
	// waits for a semi-synchronous replica, and one that waits for that group.
	maxPendingGroups = 2
	// quickChecks is how many checks read nothing but the position, which nearly always suffices.
	quickChecks = 3
	// The server counts as idle after this many checks, over this long, have found no commit.
	idleChecks = 5
	idleTime   = 100 * time.Millisecond
)

// A snapshotWaiter waits for MariaDB's commits to become visible. It is safe for concurrent use.
type snapshotWaiter struct {
	conn *controlConn

	mu      sync.Mutex
	ends    [64]position // ends is a ring of the ends of the last transactions in the dump.
	next    int          // next is where ends is written next.
	visible position     // Every commit before this position is known to be visible.
	// groups has the dump's last groups, oldest first. groupID is that of the last.
	groups  [maxPendingGroups + 1]group
	groupID uint64
}

// A group is a run of transactions that the server has committed together.
type group struct {
	end    position
	readAt time.Time
}

// noteTransaction records where a transaction of the dump ends.
func (w *snapshotWaiter) noteTransaction(end position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ends[w.next] = end
	w.next = (w.next + 1) % len(w.ends)
}

// noteGroupMember records the end of a transaction that has committed in a group. The ID of the
// group is 0 if it has no other member.
func (w *snapshotWaiter) noteGroupMember(end position, groupID uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if groupID == 0 || groupID != w.groupID {
		if oldest := w.groups[0].end; w.visible.before(oldest) {
			w.visible = oldest
		}
		copy(w.groups[:], w.groups[1:])
	}
	w.groups[len(w.groups)-1] = group{end, time.Now()}
	w.groupID = groupID
}

func (w *snapshotWaiter) endsTransaction(p position) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.ends[:], func(end position) bool { return end.compare(p) == 0 })
}

func (w *snapshotWaiter) markVisible(end position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.visible.before(end) {
		w.visible = end
	}
}

func (w *snapshotWaiter) isVisible(end position) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.visible.before(end)
}

// isBusy reports whether groups arrive so fast that the dump will soon prove a commit visible.
func (w *snapshotWaiter) isBusy() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Since(w.groups[0].readAt) < statusInterval
}

// await waits until every commit before a position, which the log has reached, is visible.
func (w *snapshotWaiter) await(ctx context.Context, end position) error {
	err := poll(ctx, func() (bool, error) { return w.isVisible(end) || !w.isBusy(), nil })
	if err != nil || w.isVisible(end) {
		return err
	}
	return w.query(ctx, end)
}

// query is like await, and asks the server.
func (w *snapshotWaiter) query(ctx context.Context, end position) error {
	var checks int
	var groupsAtFirst uint64
	var idle idleRun
	return poll(ctx, func() (bool, error) {
		snapshot, groups, err := w.read(ctx)
		if err != nil {
			return false, err
		}
		checks++
		if checks == 1 {
			groupsAtFirst = groups
		}

		if w.endsTransaction(snapshot) {
			w.markVisible(snapshot)
		}
		// Every group that was pending at the first check has now committed. This covers a server
		// whose snapshot position is past the last transaction that the dump has shown.
		if groups >= groupsAtFirst+maxPendingGroups {
			w.markVisible(end)
		}
		// The server is quiet, and may have written something else after its last commit.
		if checks > quickChecks && !w.isVisible(end) {
			err = idle.check(ctx, w.conn)
			if err == nil && idle.isLongEnough() {
				w.markVisible(idle.logEnd)
			}
		}
		return w.isVisible(end), err
	})
}

// read returns the snapshot position, and how many groups have committed.
func (w *snapshotWaiter) read(ctx context.Context) (snapshot position, groups uint64, _ error) {
	status, err := w.conn.showStatus(ctx, "Binlog_%")
	if err != nil {
		return position{}, 0, err
	}
	groups, _ = strconv.ParseUint(status["Binlog_group_commits"], 10, 64)
	snapshot, err = parsePosition(status["Binlog_snapshot_file"], status["Binlog_snapshot_position"])
	return snapshot, groups, err
}

// An idleRun is a run of checks that have found no commit under way.
//
// A group that is being logged holds up the query for the log's end, one that waits for a replica
// shows in a status variable, and one that is being made visible holds up the query for the
// snapshot position. Between those steps a group runs only a few instructions, which the repeated
// checks allow for.
type idleRun struct {
	checks int
	began  time.Time
	logEnd position // logEnd is where the log ended at the first of the checks.
}

func (r *idleRun) check(ctx context.Context, c *controlConn) error {
	const waiting = "Rpl_semi_sync_master_wait_sessions"
	log, err := c.readLogStatus(ctx)
	if err != nil {
		return err
	}
	status, err := c.showStatus(ctx, waiting)
	switch {
	case status[waiting] != "0":
		*r = idleRun{}
	case r.checks == 0:
		*r = idleRun{checks: 1, began: time.Now(), logEnd: log.end}
	default:
		r.checks++
	}
	return err
}

func (r *idleRun) isLongEnough() bool {
	return r.checks >= idleChecks && time.Since(r.began) >= idleTime
}
