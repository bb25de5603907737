package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/follow/internal/source"
)

const (
	// batchRows is how many rows one poll reads.
	batchRows = 1000
	// Once the outbox has over backlogRows, the leader sweeps it: it reads the oldest sweptRows
	// without their contents, and clears the caches of each table that has at least batchRows among
	// them.
	backlogRows = 50_000
	sweptRows   = 200_000

	// A read selects one of these lists. A row without contents clears its table's caches.
	withContents    = "old_row, new_row"
	withoutContents = "NULL AS old_row, NULL AS new_row"
)

// Stream polls the outbox, answers barriers and renews the lease, until it fails or ctx ends.
func (t *term) Stream(ctx context.Context) error { return t.withGrantSQL(ctx, t.stream(ctx)) }

func (t *term) stream(ctx context.Context) (err error) {
	var reply chan source.BarrierResult // reply is nil unless a barrier is waiting.
	var tables []source.TableState
	var poll <-chan time.Time // Nothing is read before the first barrier has read the catalogue.
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case reply = <-t.barriers:
			if tables, err = t.readCatalog(ctx); err != nil {
				return err
			}
			if err := t.reviewIDs(ctx); err != nil {
				return err
			}
		case <-poll:
		}

		result, err := t.deliverBatch(ctx)
		switch {
		case err != nil:
		case result == drained && reply != nil:
			err = t.completeBarrier(ctx, reply, tables)
			reply = nil
		case time.Since(t.renewedAt) >= t.BarrierInterval:
			err = t.renew(ctx)
		}
		if err != nil {
			return err
		}

		pause := min(t.opts.Poll, t.BarrierInterval)
		if result == moreRows {
			pause = 0
		}
		poll = time.After(pause)
	}
}

// completeBarrier answers a barrier after the outbox has been drained. It first renews the lease:
// if that succeeds, no other leader can have deleted rows before this one read them.
func (t *term) completeBarrier(ctx context.Context, reply chan source.BarrierResult, tables []source.TableState) error {
	err := t.conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		serverID, err := t.store.identify(ctx, c)
		if err == nil && serverID != t.serverID { // A proxy can switch servers and keep the connection.
			return errors.New("the database has restarted or failed over")
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := t.renew(ctx); err != nil {
		return err
	}
	reply <- source.BarrierResult{Position: t.position(), Tables: tables}
	return nil
}

// A batchResult says what deliverBatch has left in the outbox.
type batchResult int

const (
	drained     batchResult = iota // Everything committed before the call is delivered.
	moreRows                       // A full batch is delivered, and there may be more rows.
	undelivered                    // Redis has refused the removals, so their rows stay.
)

// deliverBatch reads the oldest rows, delivers them, and then deletes them.
func (t *term) deliverBatch(ctx context.Context) (result batchResult, err error) {
	began := time.Now()
	ranges := t.ids.toRead(began)
	rows, err := t.read(ctx, ranges, withContents, batchRows, 0)
	if isDataError(err) {
		t.warnOnce("corral: the outbox has text that is not valid in the connection's encoding, so caches are cleared", "error", err)
		rows, err = t.read(ctx, ranges, withoutContents, batchRows, 0)
	}
	if err != nil {
		return result, err
	}
	took := time.Since(began)
	if len(rows) == batchRows {
		result = moreRows
		if rows, err = t.sweepIfBehind(ctx, ranges, rows); err != nil {
			return result, err
		}
	}

	if len(rows) > 0 {
		changes := t.sink.Begin() // The sink takes the whole batch as one transaction.
		for _, r := range rows {
			t.addRow(changes, r)
		}
		if t.sink.Deliver(changes) != nil {
			return undelivered, nil // The sink retries, but the rows must stay in case this process dies.
		}
	}

	for part := range slices.Chunk(rows, batchRows) {
		if err := t.delete(ctx, part); err != nil {
			return result, err
		}
	}
	if result == drained {
		t.ids.noteDrained(ranges, began, took)
	}
	return result, nil
}

// isDataError reports whether PostgreSQL has refused to send a value, which no retry would fix.
func isDataError(err error) bool {
	sqlErr, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err)
	return ok && strings.HasPrefix(sqlErr.SQLState(), "22") // Class 22 is "data exception".
}

// read returns the outbox's rows in ranges, in order of ID. It sets the isolation level, so that it
// sees no uncommitted row whatever the server's default is.
func (t *term) read(ctx context.Context, ranges []idRange, contents string, limit, offset int) (rows []row, err error) {
	query := selectRanges("id, table_name, "+contents, t.store.outbox(), ranges, limit, offset)
	fields := func(r *row) []any { return []any{&r.id, &r.table, &r.before, &r.after} }
	err = t.conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		rows, err = collectInTransaction(ctx, c, sql.LevelReadCommitted, fields, query)
		return err
	})
	return rows, err
}

// sweepIfBehind returns the rows to deliver after a full batch was read. Normally that is the batch
// itself. If the outbox has a backlog, it is the swept rows of the tables that cause the backlog.
func (t *term) sweepIfBehind(ctx context.Context, ranges []idRange, batch []row) ([]row, error) {
	if excess, err := t.read(ctx, ranges, withoutContents, 1, backlogRows); len(excess) == 0 {
		return batch, err
	}

	rows, err := t.read(ctx, ranges, withoutContents, sweptRows, 0)
	counts := make(map[string]int)
	for _, r := range rows {
		counts[r.table]++
	}
	rows = slices.DeleteFunc(rows, func(r row) bool { return counts[r.table] < batchRows })
	if len(rows) == 0 {
		return batch, err
	}
	return rows, err
}

// delete removes delivered rows from the outbox. It deletes nothing if the term has lost its lease,
// because the successor may have other rules that need the rows. It then starts a new round, so
// that a database which loses these rows' commits also loses a round.
func (t *term) delete(ctx context.Context, rows []row) error {
	ids := make([]string, len(rows))
	for i, r := range rows {
		ids[i] = strconv.FormatInt(r.id, 10)
	}
	deleted, err := t.exec(ctx, fmt.Sprintf("%s AND EXISTS (SELECT 1 FROM %s WHERE id = 1 AND term = '%s' AND round = %d)",
		t.store.deleteRows(ids), t.store.leader(), t.id, t.round))
	if err != nil {
		return err
	}
	if deleted == int64(len(rows)) {
		t.ids.noteDeleted(rows)
	}
	return t.renew(ctx)
}
