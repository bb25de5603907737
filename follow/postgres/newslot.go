package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

// A new slot waits for the transactions that are writing, in any database of the server, and
// nothing limits how long they take. So the term makes its slot in the background, while Barrier
// names the transaction in the way. Giving up and trying again would never succeed on a server
// where long transactions overlap.

// longestPoll is the longest pause between two looks at what a new slot waits for.
const longestPoll = 100 * time.Millisecond

// openWriters is a table of the transactions that have written, with the start of each if the
// follower's role may see that.
const openWriters = `(
	SELECT backend_xid, xact_start,
		format('the transaction of process %s (application "%s", role %I, database %I)',
			pid, application_name, coalesce(usename, '?'), coalesce(datname, '?'))
	FROM pg_stat_activity WHERE backend_xid IS NOT NULL
	UNION ALL
	SELECT transaction, prepared, format('prepared transaction %L (database %I)', gid, database)
	FROM pg_prepared_xacts
) writer (xid, began, description)`

// beginNewSlot starts to make a slot, and waits for up to a Tick to see whether that fails.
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

// endOpening gives up a slot that is still in the making.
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
	if err := t.whileStreamLasts(ctx, t.createSlot); err != nil {
		return err
	}
	return t.startStream(ctx)
}

// endOrphans ends the WAL senders that are still making a slot for an earlier leader, as they do
// when its host has vanished. One that the role may not end is waited for, so that none add up.
func (t *term) endOrphans(ctx context.Context) error {
	const query = `SELECT count(pg_terminate_backend(active_pid)) = 0 FROM pg_replication_slots
		WHERE database = current_database() AND confirmed_flush_lsn IS NULL
			AND (slot_name ~ $1 OR slot_name = $2::text::name)`
	return t.poll(ctx, func() (gone bool, err error) {
		err = t.scan(ctx, query, []any{t.temporaryPattern(), t.slot}, &gone)
		if hasCode(err, insufficientPrivilege) {
			// Each refusal is a line in the server's log.
			syncx.Await(ctx, nil, monotime.Now().Add(t.BarrierInterval))
			return false, nil
		}
		return gone, err
	})
}

// awaitWriters waits for the transactions that are writing now, but not for later ones. The slot
// would wait for them too, but would take up a WAL sender and keep WAL all the while.
func (t *term) awaitWriters(ctx context.Context) error {
	const query = "SELECT ARRAY(SELECT xid::text FROM " + openWriters +
		" WHERE $1::text[] IS NULL OR xid::text = ANY ($1))"
	var writers []string
	return t.poll(ctx, func() (ended bool, err error) {
		err = t.scan(ctx, query, []any{writers}, &writers)
		return len(writers) == 0, err
	})
}

// poll calls done until it reports true or fails.
func (t *term) poll(ctx context.Context, done func() (bool, error)) error {
	for pause := time.Millisecond; ; pause = min(2*pause, longestPoll) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		syncx.Await(ctx, nil, monotime.Now().Add(pause))
	}
}

// whileStreamLasts runs a wait that has no time limit, and ends it if the server has dropped the
// stream's connection. On a link that has gone silent, it would keep every other instance from
// leading.
func (t *term) whileStreamLasts(ctx context.Context, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	pid := int64(t.stream.PID())
	watching.Go(func() {
		const query = "SELECT count(*) > 0 FROM pg_stat_activity WHERE pid = $1"
		var seen, there bool
		for t.scan(ctx, query, []any{pid}, &there) == nil {
			// A proxy makes up its own process ids, so one that was never there proves nothing.
			if seen && !there {
				cancel(errors.New("the replication connection was lost while the slot was being made"))
			}
			seen = there
			syncx.Await(ctx, nil, monotime.Now().Add(t.BarrierInterval))
		}
	})
	if err := wait(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// createSlot waits for every transaction that is writing.
func (t *term) createSlot(ctx context.Context) error {
	options := pglogrepl.CreateReplicationSlotOptions{Temporary: !t.opts.Permanent, SnapshotAction: "NOEXPORT_SNAPSHOT"}
	_, err := pglogrepl.CreateReplicationSlot(ctx, t.stream, pgsql.Name(t.slot), "pgoutput", options)
	switch {
	case hasCode(err, limitExceeded):
		return t.reportUsedUp(ctx, "max_replication_slots")
	case hasCode(err, duplicateObject):
		return source.ErrTaken
	}
	return err
}

// awaitSlot waits until the term has its slot. If a transaction keeps it waiting for a Tick, it
// returns an obstacle that names the transaction.
func (t *term) awaitSlot(ctx context.Context) (obstacle, err error) {
	for obstacle == nil && err == nil {
		select {
		case <-t.opened:
			return nil, t.openErr
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(t.BarrierInterval):
			obstacle, err = t.oldestWriter(ctx)
		}
	}
	if obstacle != nil && !t.loggedWriter {
		t.loggedWriter = true
		t.Logger.Info("corral: following waits for a transaction to end", "reason", obstacle)
	}
	return obstacle, err
}

// oldestWriter returns no obstacle if no transaction is writing. It never gives a query's text,
// which can hold secrets.
func (t *term) oldestWriter(ctx context.Context) (obstacle, err error) {
	const query = "SELECT description, extract(epoch FROM now() - began)::int FROM " + openWriters +
		" ORDER BY age(xid) DESC LIMIT 1"
	var writer string
	var seconds *int
	err = t.scan(ctx, query, nil, &writer, &seconds)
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
