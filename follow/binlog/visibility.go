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
// a moment earlier, but can be as long as a semi-synchronous replica takes to answer. If the
// commit's keys were removed meanwhile, a load could cache the old row again.

const (
	// minRecheck and maxRecheck bound the pause between two checks of whether a commit is visible.
	minRecheck = 50 * time.Microsecond
	maxRecheck = 20 * time.Millisecond
)

// awaitVisible waits until other connections can see the commits of a batch.
func (t *term) awaitVisible(ctx context.Context, b *batch) error {
	err := t.awaitCommits(ctx, b.lastChange, b.gtids)
	if err == nil && t.server.isMariaDB && len(b.xids) > 0 {
		return poll(ctx, func() (bool, error) { return t.haveCommitted(ctx, b.xids) })
	}
	return err
}

// awaitCommits waits until some commits are visible. MariaDB knows them by where the last one ends,
// and MySQL by their GTIDs.
func (t *term) awaitCommits(ctx context.Context, end position, gtids gtidSet) error {
	if t.server.isMariaDB {
		return t.snapshots.await(ctx, end)
	}
	return t.awaitExecuted(ctx, gtids)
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

// ownedGTID matches a transaction's number and its connection's in gtid_owned.
var ownedGTID = regexp.MustCompile(`\d+#\d+`)

// Writers is called before a Clear, which must come after the commits that are logged and not yet
// visible. They may be before the term's start, or have been decoded with an outdated catalogue.
// MySQL can name them. MariaDB cannot, so there Writers waits for them. A transaction that is
// merely open does not matter, as it is logged when it commits.
func (t *term) Writers(ctx context.Context, _ int) ([]string, error) {
	if !t.server.isMariaDB {
		owned, err := t.queryValue(ctx, "SELECT @@global.gtid_owned")
		return ownedGTID.FindAllString(owned, -1), err
	}
	status, err := t.readLogStatus(ctx)
	if err != nil {
		return nil, err
	}
	return nil, t.snapshots.await(ctx, status.end)
}
