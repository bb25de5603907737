package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// Creating a slot waits for every open writing transaction, in any database of the server, and
// nothing limits how long they take. So the term creates its slot in the background, while Barrier
// reports the transaction that blocks it. A timeout and a retry would never succeed on a server
// where long transactions overlap.

// openWriters is a subquery for the open transactions that have written. Its column "began" is NULL
// unless the follower's role may see the start of the transaction.
const openWriters = `(
	SELECT backend_xid, xact_start,
		format('the transaction of process %s (application "%s", role %I, database %I)',
			pid, application_name, coalesce(usename, '?'), coalesce(datname, '?'))
	FROM pg_stat_activity WHERE backend_xid IS NOT NULL
	UNION ALL
	SELECT transaction, prepared, format('prepared transaction %L (database %I)', gid, database)
	FROM pg_prepared_xacts
) writer (xid, began, description)`

// beginNewSlot starts to create a slot in the background. It waits for up to BarrierInterval, so
// that Lead can report an early failure.
func (t *term) beginNewSlot(ctx context.Context) error {
	opening, cancel := context.WithCancel(t.alive)
	t.stopOpening = cancel
	go func() {
		defer close(t.opened)
		t.openErr = t.openNewSlot(opening)
	}()
	select {
	case <-t.opened:
		return t.openErr
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(t.BarrierInterval):
		return nil
	}
}

// endOpening cancels the creation of a slot, if one is under way, and waits for it to stop.
func (t *term) endOpening() {
	if t.stopOpening != nil {
		t.stopOpening()
		<-t.opened
	}
}

func (t *term) openNewSlot(ctx context.Context) error {
	if err := t.endOrphans(ctx); err != nil {
		return err
	}
	if err := t.awaitWriters(ctx); err != nil {
		return err
	}
	if err := t.openStream(ctx); err != nil {
		return err
	}
	if err := t.createSlot(ctx); err != nil {
		return err
	}
	return t.startStream(ctx)
}

// endOrphans terminates the WAL senders that are still creating a slot for an earlier leader, as
// they do when its host has vanished. If the follower's role may not terminate one, endOrphans
// waits for it to end, so that orphans do not pile up.
func (t *term) endOrphans(ctx context.Context) error {
	const query = `SELECT count(pg_terminate_backend(active_pid)) = 0 FROM pg_replication_slots
		WHERE database = current_database() AND confirmed_flush_lsn IS NULL
			AND (slot_name ~ $1 OR slot_name = $2::text::name)`
	return poll(ctx, func() (gone bool, err error) {
		err = t.queryRow(ctx, query, []any{t.temporaryPattern(), t.slot}, &gone)
		if hasCode(err, insufficientPrivilege) {
			// Each refusal adds a line to the server's log, so retry slowly.
			sleep(ctx, t.BarrierInterval)
			return false, nil
		}
		return gone, err
	})
}

// awaitWriters waits for the transactions that are writing at the time of the call. Creating the
// slot would wait for them too, but would occupy a WAL sender and retain WAL all the while.
func (t *term) awaitWriters(ctx context.Context) error {
	const query = "SELECT ARRAY(SELECT xid::text FROM " + openWriters +
		" WHERE $1::text[] IS NULL OR xid::text = ANY ($1))"
	var writers []string
	return poll(ctx, func() (ended bool, err error) {
		err = t.queryRow(ctx, query, []any{writers}, &writers)
		return len(writers) == 0, err
	})
}

// createSlot creates the term's slot. That has no time limit, so createSlot gives up if the server
// drops the replication connection. Otherwise a leader whose connection has gone silent would wait
// for ever, and keep every other instance from leading.
func (t *term) createSlot(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)

	pid := int64(t.stream.PID())
	watching.Go(func() {
		const query = "SELECT count(*) > 0 FROM pg_stat_activity WHERE pid = $1"
		var wasListed, listed bool
		for t.queryRow(ctx, query, []any{pid}, &listed) == nil {
			// A proxy invents its own process IDs, so an ID that was never listed proves nothing.
			if wasListed && !listed {
				cancel(errors.New("the replication connection was lost while the slot was being made"))
			}
			wasListed = listed
			sleep(ctx, t.BarrierInterval)
		}
	})

	options := pglogrepl.CreateReplicationSlotOptions{Temporary: !t.opts.Permanent, SnapshotAction: "NOEXPORT_SNAPSHOT"}
	_, err := pglogrepl.CreateReplicationSlot(ctx, t.stream, pgsql.Name(t.slot), "pgoutput", options)
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case hasCode(err, limitExceeded):
		return t.limitReachedError(ctx, "max_replication_slots")
	case hasCode(err, duplicateObject):
		return source.ErrTaken
	}
	return err
}

// awaitSlot waits until the term has its slot. If a transaction delays the slot for
// BarrierInterval, awaitSlot returns early, with a blocker that describes the transaction.
func (t *term) awaitSlot(ctx context.Context) (blocker, err error) {
	for blocker == nil && err == nil {
		select {
		case <-t.opened:
			return nil, t.openErr
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(t.BarrierInterval):
			blocker, err = t.oldestWriter(ctx)
		}
	}
	if blocker != nil && !t.loggedWriter {
		t.loggedWriter = true
		t.Logger.Info("corral: following waits for a transaction to end", "reason", blocker)
	}
	return blocker, err
}

// oldestWriter describes the oldest open writing transaction, or returns nil if there is none. It
// never includes a query's text, which can hold secrets.
func (t *term) oldestWriter(ctx context.Context) (blocker, err error) {
	const query = "SELECT description, extract(epoch FROM now() - began)::int FROM " + openWriters +
		" ORDER BY age(xid) DESC LIMIT 1"
	var writer string
	var seconds *int
	err = t.queryRow(ctx, query, nil, &writer, &seconds)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	age := "whose age only a role with pg_read_all_stats can see"
	if seconds != nil {
		age = fmt.Sprint("which has been open for ", time.Duration(*seconds)*time.Second)
	}
	return fmt.Errorf("a new replication slot has waited %v for transactions that are writing: "+
		"the oldest is %s, %s", time.Since(t.began).Round(time.Second), writer, age), nil
}
