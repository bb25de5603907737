package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// A term is one time as the leader, which an advisory lock on its control decides.
type term struct {
	*control
	sink   source.Sink
	stream *pgconn.PgConn // one goroutine's at a time

	// The slot may still be in the making when Lead returns. These fields, and stream, are set once
	// opened is closed.
	opened      chan struct{}
	stopOpening context.CancelFunc
	openErr     error
	slot        string
	resumed     bool // The slot goes on from an earlier term's.
	asciiOnly   bool // Other text is in an encoding that the application's keys may not have.
	history     string
	start       pglogrepl.LSN

	began        time.Time
	loggedWriter bool // The log has named a transaction that the slot waits for.

	catalog   atomic.Pointer[catalog]
	cataloged chan struct{} // closed once there is one
	marker    atomic.Pointer[marker]
	confirmed atomic.Uint64 // an LSN

	replayed markerSet
	caughtUp bool // The reader has come to one of this term's markers.

	slotsAtEnd []string // set by Resign; nil if there is nothing to hand over
}

// A marker is a message that the leader commits, and then waits to find in the stream.
type marker struct {
	content string
	reached chan pglogrepl.LSN // gets the position up to which all is delivered
}

func (db *database) Lead(ctx context.Context, sink source.Sink) (source.Term, error) {
	c, err := db.connect(ctx)
	if err != nil {
		return nil, err
	}
	t := &term{control: c, sink: sink, cataloged: make(chan struct{}), began: time.Now()}
	ctx, cancel := t.whileAlive(ctx)
	defer cancel()
	if err := t.begin(ctx); err != nil {
		t.Close(ctx)
		return nil, err
	}
	return t, nil
}

func (t *term) whileAlive(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.alive, func() { cancel(context.Cause(t.alive)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// lockKey must never change, or two releases would both lead.
func (t *term) lockKey() int64 { return int64(xxhash.Sum64String("corral follow " + t.Name)) }

func (t *term) messagePrefix() string { return "corral:" + t.Name }

func (t *term) begin(ctx context.Context) error {
	var locked bool
	if err := t.scan(ctx, "SELECT pg_try_advisory_lock($1)", []any{t.lockKey()}, &locked); err != nil {
		return err
	} else if !locked {
		return source.ErrTaken
	}
	t.opened = make(chan struct{})
	resuming, cancel := context.WithTimeout(ctx, t.IdleTimeout)
	defer cancel()
	if err := t.resume(resuming); err != nil {
		return err
	}
	if !t.resumed {
		return t.beginNewSlot(ctx)
	}
	close(t.opened)
	err := t.startStream(ctx)
	if _, refused := errors.AsType[*pgconn.PgError](err); refused {
		t.failures.add(t.start, t.lastCrash, err)
	}
	return err
}

func (t *term) openStream(ctx context.Context) (err error) {
	t.asciiOnly = t.streamsASCIIOnly()
	t.stream, err = t.connectForReplication(ctx)
	return err
}

func (t *term) startStream(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.IdleTimeout)
	defer cancel()
	system, err := pglogrepl.IdentifySystem(ctx, t.stream)
	if err != nil {
		return err
	}
	t.history = fmt.Sprintf("%s.%d@", system.SystemID, system.Timeline)
	options := []string{"proto_version '1'", "messages 'true'", "publication_names " + pgsql.Literal(pgsql.Name(t.Name))}
	err = pglogrepl.StartReplication(ctx, t.stream, pgsql.Name(t.slot), 0, pglogrepl.StartReplicationOptions{PluginArgs: options})
	if hasCode(err, objectInUse) {
		return source.ErrTaken
	} else if err != nil {
		return err
	}
	// Only now can nobody else move the slot.
	var start string
	if err := t.scan(ctx, "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1::text::name", []any{t.slot}, &start); err != nil {
		return err
	}
	if t.start, err = pglogrepl.ParseLSN(start); err != nil {
		return err
	}
	t.confirmed.Store(uint64(t.start))
	return nil
}

func (t *term) Stream(leading context.Context) error {
	ctx, cancel := t.whileAlive(leading)
	defer cancel()
	for _, ready := range []chan struct{}{t.opened, t.cataloged} {
		select {
		case <-ready:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if t.openErr != nil {
			return t.openErr
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	commits := newQueue()
	group.Go(func() error { return t.read(ctx, commits) })
	group.Go(func() error { return t.deliver(ctx, commits) })
	err := group.Wait()
	if hasCode(err, untranslatableCharacter) || hasCode(err, invalidCharacter) {
		t.untranslatable.Store(true)
	}
	stopped := leading.Err() != nil && t.alive.Err() == nil
	if t.caughtUp {
		t.failures.reset()
	} else if !stopped {
		t.failures.add(t.start, t.lastCrash, err)
	}
	return err
}

// Barrier reads the catalogue first, so that every change after its marker is decoded with it.
// While the slot waits for a transaction, it gives that as the reason why no table is followed.
func (t *term) Barrier(ctx context.Context) (source.Snapshot, error) {
	obstacle, err := t.awaitSlot(ctx)
	if err != nil {
		return source.Snapshot{}, err
	}
	tables, err := t.readCatalog(ctx)
	if err != nil {
		return source.Snapshot{}, err
	}
	if obstacle != nil {
		for i := range tables.states {
			tables.states[i].Err = cmp.Or(tables.states[i].Err, obstacle)
		}
		return source.Snapshot{Tables: tables.states}, nil
	}
	if t.catalog.Swap(tables) == nil {
		close(t.cataloged)
	}
	m := &marker{content: rand.Text(), reached: make(chan pglogrepl.LSN, 1)}
	t.marker.Store(m)
	// The marker is a commit, so it also comes after the commits that have yet to be flushed.
	if err := t.scan(ctx, "SELECT pg_logical_emit_message(true, $1::text, $2::text)", []any{t.messagePrefix(), m.content}, nil); err != nil {
		return source.Snapshot{}, err
	}
	select {
	case lsn := <-m.reached:
		return source.Snapshot{Position: t.position(lsn), Tables: tables.states}, nil
	case <-ctx.Done():
		return source.Snapshot{}, context.Cause(ctx)
	}
}

// Writers looks at the locks on the table, which a transaction keeps until its commit is visible.
func (t *term) Writers(ctx context.Context, table int) (writers []string, err error) {
	const query = `SELECT ARRAY(SELECT DISTINCT virtualtransaction FROM pg_locks
		WHERE granted AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND relation::int8 = ANY ($1::int8[])
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`
	var oids []int64
	for _, m := range t.catalog.Load().tables[table].Members {
		oids = append(oids, int64(m.OID))
	}
	err = t.scan(ctx, query, []any{oids}, &writers)
	return writers, err
}

// Resign ignores errors, since Close then frees the lock and the slot by closing the connections.
func (t *term) Resign(ctx context.Context) {
	t.endOpening()
	switch {
	case t.openErr != nil: // There is no slot to hand over.
	case t.opts.Permanent:
		t.freeSlot(ctx)
	default:
		t.slotsAtEnd, _ = t.temporarySlots(ctx)
	}
	_ = t.scan(ctx, "SELECT pg_advisory_unlock($1)", []any{t.lockKey()}, nil)
}

// freeSlot returns once the server has let go of the permanent slot.
func (t *term) freeSlot(ctx context.Context) {
	_ = t.reportProgress(false) // If this fails, the next term replays a little more.
	pid := int64(t.stream.PID())
	closeQuickly(t.stream)
	for active := true; active; time.Sleep(time.Millisecond) {
		if t.scan(ctx, "SELECT count(*) > 0 FROM pg_replication_slots WHERE active_pid = $1", []any{pid}, &active) != nil {
			return
		}
	}
}

func (t *term) Close(ctx context.Context) {
	t.endOpening()
	if t.slotsAtEnd != nil {
		t.awaitSuccessor(ctx)
	}
	if t.stream != nil {
		closeQuickly(t.stream)
	}
	t.close()
}
