package binlog

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// A server writes a commit to its log before other connections can see the commit. That is usually
// a moment earlier, but as long as a semi-synchronous replica takes to answer. If the commit's keys
// were removed meanwhile, a load could cache the old row again.

const (
	// minRecheck and maxRecheck bound the pause between two checks of whether a commit is visible.
	minRecheck = 50 * time.Microsecond
	maxRecheck = 20 * time.Millisecond
)

// awaitVisible waits until other connections can see the commits of a batch.
func (t *term) awaitVisible(ctx context.Context, b *batch) error {
	if !t.server.isMariaDB {
		return t.awaitExecuted(ctx, b.gtids)
	}
	if err := t.snapshots.await(ctx, b.lastChange, true); err != nil || len(b.xids) == 0 {
		return err
	}
	return poll(ctx, func() (bool, error) { return t.haveCommitted(ctx, b.xids) })
}

// poll calls done, with growing pauses, until it reports true or fails.
func poll(ctx context.Context, done func() (bool, error)) error {
	for pause := time.Duration(0); ; pause = min(max(2*pause, minRecheck), maxRecheck) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// awaitExecuted waits until MySQL has finished the transactions. Each wait is short, so that other
// queries get their turn on the connection.
func (c *controlConn) awaitExecuted(ctx context.Context, gtids gtidSet) error {
	set := gtids.String()
	return poll(ctx, func() (bool, error) {
		timedOut, err := c.queryValue(ctx, "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 0.5)", set)
		return timedOut == "0", err
	})
}

// haveCommitted reports whether MariaDB has finished committing some XA transactions. It commits
// them in the storage engine only after the snapshot position has moved, and lists them as prepared
// until then.
func (t *term) haveCommitted(ctx context.Context, xids []string) (bool, error) {
	rows, err := t.query(ctx, "XA RECOVER")
	for _, row := range rows {
		format, data := row[0], row[3]
		gtridLength, _ := strconv.Atoi(row[1])
		gtridLength = min(gtridLength, len(data))
		xid := fmt.Sprintf("x'%x',x'%x',%s", data[:gtridLength], data[gtridLength:], format)
		// An identifier that the log shows as prepared again is that of a later transaction.
		if slices.Contains(xids, xid) && !t.prepared.has(xid) {
			return false, nil
		}
	}
	return true, err
}

// newStart returns the end of the log, for a term that continues no other. The commits before it
// are never delivered, so they must be visible before the caches are cleared. On MariaDB newStart
// waits for that. On MySQL the follower does, through Writers.
func (t *term) newStart(ctx context.Context) (position, error) {
	status, err := t.readLogStatus(ctx)
	if err == nil && t.server.isMariaDB {
		err = t.snapshots.await(ctx, status.end, false)
	}
	return status.end, err
}

// ownedGTID matches a transaction's number and its connection's in gtid_owned.
var ownedGTID = regexp.MustCompile(`\d+#\d+`)

// Writers names MySQL's transactions that are logged and not yet visible. They may be before the
// term's start. A transaction that is merely open does not matter, as it is logged when it commits.
func (t *term) Writers(ctx context.Context, _ int) ([]string, error) {
	if t.server.isMariaDB {
		return nil, nil
	}
	owned, err := t.queryValue(ctx, "SELECT @@global.gtid_owned")
	return ownedGTID.FindAllString(owned, -1), err
}
