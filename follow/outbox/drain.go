package outbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/internal/feed"
)

const (
	batchRows = 1000
	// A table with backlogRows in the outbox counts as changed whole, and up to sweptRows of those go unread.
	backlogRows = 50_000
	sweptRows   = 200_000
)

// A route leads an outbox row to one of the Plan's tables.
type route struct {
	table int
	lacks func(column string) error
}

type row struct {
	id            int64
	table         string
	before, after []byte
}

func (t *term) Stream(ctx context.Context) error {
	var awaited barrier
	for poll := (<-chan time.Time)(nil); ; { // nothing is read before the first barrier
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case awaited = <-t.barriers:
			if err := t.reroute(ctx, awaited.routes); err != nil {
				return t.explain(ctx, err)
			}
		case <-poll:
		}
		drained, delivered, err := t.step(ctx)
		reached := drained && awaited.reached != nil
		// After the read: if the lease still stands, no other leader has taken rows from under it.
		if err == nil && (reached || time.Since(t.renewedAt) >= t.Tick) {
			err = t.within(ctx, func(ctx context.Context) error { return t.setLease(ctx, t.id, t.round) })
		}
		if err != nil {
			return t.explain(ctx, err)
		}
		if reached {
			awaited.reached <- t.id + "@" + strconv.FormatInt(t.round, 10)
			awaited = barrier{}
		}
		var pause time.Duration
		if drained || !delivered {
			pause = min(t.opts.Poll, t.Tick)
		}
		poll = time.After(pause)
	}
}

// reroute voids the vouchers so far, for a successor, before it drops the rows of a table that has gone.
func (t *term) reroute(ctx context.Context, routes map[string][]route) error {
	last := t.routes
	if t.routes = routes; last == nil || maps.EqualFunc(last, routes, func(a, b []route) bool { return len(a) == len(b) }) {
		return nil
	}
	t.settled.Store(t.round + 1)
	return t.within(ctx, func(ctx context.Context) error { return t.setLease(ctx, t.id, t.round) })
}

func (t *term) within(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	return do(ctx)
}

// step delivers the oldest rows, and then deletes them. It keeps no cursor, as ids commit out of order.
func (t *term) step(ctx context.Context) (drained, delivered bool, _ error) {
	rows, err := t.read(ctx, "old_row, new_row", batchRows, 0)
	if drained = len(rows) < batchRows; err == nil && !drained {
		rows, err = t.sweepIfBehind(ctx, rows)
	}
	if err != nil || len(rows) == 0 {
		return true, true, err
	}
	changes := t.sink.Begin()
	for _, r := range rows {
		t.add(changes, r)
	}
	if t.sink.Deliver(changes) != nil { // the rows stay, in case this process does not
		return false, false, nil
	}
	for part := range slices.Chunk(rows, batchRows) {
		if err := t.within(ctx, func(ctx context.Context) error { return t.delete(ctx, part) }); err != nil {
			return false, true, err
		}
	}
	return drained, true, nil
}

// read runs in a transaction, which a proxy sends to the primary, and which sees nothing uncommitted
// whatever the server's default is.
func (t *term) read(ctx context.Context, contents string, limit, offset int) (rows []row, err error) {
	query := fmt.Sprintf("SELECT id, table_name, %s FROM %s ORDER BY id LIMIT %d OFFSET %d", contents, t.box.outbox(), limit, offset)
	err = t.within(ctx, func(ctx context.Context) error {
		tx, err := t.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // it has changed nothing
		rows, err = collect(ctx, tx, func(r *row) []any { return []any{&r.id, &r.table, &r.before, &r.after} }, query)
		return err
	})
	return rows, err
}

// sweepIfBehind returns batch, or else the many rows of the tables that have a backlog, without their contents.
func (t *term) sweepIfBehind(ctx context.Context, batch []row) ([]row, error) {
	if far, err := t.read(ctx, "NULL, NULL", 1, backlogRows); len(far) == 0 {
		return batch, err
	}
	rows, err := t.read(ctx, "NULL, NULL", sweptRows, 0)
	counts := make(map[string]int)
	for _, r := range rows {
		counts[r.table]++
	}
	if rows = slices.DeleteFunc(rows, func(r row) bool { return counts[r.table] < batchRows }); len(rows) == 0 {
		return batch, err
	}
	return rows, err
}

func (t *term) add(changes feed.Changes, r row) {
	routes := t.routes[r.table]
	if len(routes) == 0 {
		t.warnOnce("corral: the outbox has rows of a table that no rule names, which are dropped", "table", r.table)
	}
	before, beforeOK := parseRow(r.before)
	after, afterOK := parseRow(r.after)
	if !beforeOK || !afterOK {
		t.warnOnce("corral: the outbox has a row that is no JSON object, so its table's caches are cleared", "table", r.table)
		before, after = nil, nil
	}
	for _, to := range routes {
		for _, row := range []*feed.Row{before, after} {
			if row != nil {
				row.Lacks = to.lacks
			}
		}
		if before == nil && after == nil {
			changes.Table(to.table)
		} else {
			changes.Row(to.table, before, after)
		}
	}
}

// parseRow returns nil for NULL.
func parseRow(text []byte) (_ *feed.Row, ok bool) {
	var object map[string]json.RawMessage
	if text != nil && json.Unmarshal(text, &object) != nil {
		return nil, false
	} else if object == nil {
		return nil, true
	}
	r := new(feed.Row)
	for column, raw := range object {
		v := feed.Value{Text: string(raw), Known: true}
		switch raw[0] {
		case '"':
			_ = json.Unmarshal(raw, &v.Text) // it has been checked
		case 't', 'f': // as PostgreSQL spells them
			v.Text = v.Text[:1]
		case 'n':
			v.Text, v.Null = "", true
		}
		r.Columns, r.Values = append(r.Columns, column), append(r.Values, v)
	}
	return r, true
}

// delete does nothing for a leader that has been deposed, whose rules may not be its successor's.
func (t *term) delete(ctx context.Context, rows []row) error {
	ids := make([]string, len(rows))
	for i, r := range rows {
		ids[i] = strconv.FormatInt(r.id, 10)
	}
	result, err := t.db.ExecContext(ctx, fmt.Sprintf("%s WHERE id IN (%s) AND EXISTS (SELECT 1 FROM %s WHERE term = '%s' AND round = %d)",
		t.deleteFrom(t.box.outbox()), strings.Join(ids, ","), t.box.leader(), t.id, t.round))
	if err != nil {
		return err
	}
	if deleted, _ := result.RowsAffected(); deleted == 0 || time.Since(t.renewedAt) >= t.Tick {
		return t.setLease(ctx, t.id, t.round)
	}
	return nil
}
