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
	batchRows = 1000
	// Once the outbox has over backlogRows, the leader takes the oldest sweptRows without their
	// contents. Each table that has a batch or more among those has its caches cleared.
	backlogRows = 50_000
	sweptRows   = 200_000

	withContents    = "old_row, new_row"
	withoutContents = "NULL AS old_row, NULL AS new_row"
)

// A barrier waits for the outbox to be drained.
type barrier struct {
	tables  []source.TableState
	reached chan source.Snapshot
}

func (t *term) Stream(ctx context.Context) error { return t.explain(ctx, t.stream(ctx)) }

func (t *term) stream(ctx context.Context) (err error) {
	var awaited *barrier
	var poll <-chan time.Time // Nothing is read before the first barrier has read the catalogue.
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case reached := <-t.barriers:
			awaited = &barrier{reached: reached}
			if awaited.tables, err = t.readCatalog(ctx); err != nil {
				return err
			}
			if err := t.reviewIDs(ctx); err != nil {
				return err
			}
		case <-poll:
		}

		result, err := t.step(ctx)
		switch {
		case err != nil:
		case result == drained && awaited != nil:
			err = t.reach(ctx, awaited)
			awaited = nil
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

// reach answers a barrier once the outbox is drained. If the lease still stands then, no other
// leader has taken rows from under the read.
func (t *term) reach(ctx context.Context, b *barrier) error {
	if err := t.checkServer(ctx); err != nil {
		return err
	}
	if err := t.renew(ctx); err != nil {
		return err
	}
	b.reached <- source.Snapshot{Position: t.position(), Tables: b.tables}
	return nil
}

// A stepResult says what a step has left in the outbox.
type stepResult int

const (
	drained     stepResult = iota // All that was committed before the step is delivered.
	moreRows                      // The step has delivered a batch, and there may be more.
	undelivered                   // Redis has refused the removals, so their rows stay.
)

// step delivers the oldest rows, and then deletes them.
func (t *term) step(ctx context.Context) (result stepResult, err error) {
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
		changes := t.sink.Begin()
		for _, r := range rows {
			t.add(changes, r)
		}
		if t.sink.Deliver(changes) != nil {
			return undelivered, nil // The rows stay, in case this process does not.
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

// isDataError reports whether PostgreSQL has refused to send a value, which no retry would mend.
func isDataError(err error) bool {
	refusal, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err)
	return ok && strings.HasPrefix(refusal.SQLState(), "22")
}

// read sees nothing that is uncommitted, whatever the server's default isolation is.
func (t *term) read(ctx context.Context, ranges []idRange, contents string, limit, offset int) (rows []row, err error) {
	query := selectRanges("id, table_name, "+contents, t.box.outbox(), ranges, limit, offset)
	err = t.conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		return inTransaction(ctx, c, sql.LevelReadCommitted, func(tx *sql.Tx) error {
			rows, err = collect(ctx, tx, func(r *row) []any { return []any{&r.id, &r.table, &r.before, &r.after} }, query)
			return err
		})
	})
	return rows, err
}

// sweepIfBehind returns batch, or else the many rows of the tables that have a backlog, without
// their contents.
func (t *term) sweepIfBehind(ctx context.Context, ranges []idRange, batch []row) ([]row, error) {
	if far, err := t.read(ctx, ranges, withoutContents, 1, backlogRows); len(far) == 0 {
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

// delete does nothing for a leader that has been deposed, whose rules may not be its successor's.
// It starts a new round, so that a database which loses these rows' commits loses a round too.
func (t *term) delete(ctx context.Context, rows []row) error {
	ids := make([]string, len(rows))
	for i, r := range rows {
		ids[i] = strconv.FormatInt(r.id, 10)
	}
	deleted, err := t.exec(ctx, fmt.Sprintf("%s AND EXISTS (SELECT 1 FROM %s WHERE id = 1 AND term = '%s' AND round = %d)",
		t.box.deleteRows(ids), t.box.leader(), t.id, t.round))
	if err != nil {
		return err
	}
	if deleted == int64(len(rows)) {
		t.ids.noteDeleted(rows)
	}
	return t.renew(ctx)
}
