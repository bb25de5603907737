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

// A term is one period of leadership. It lasts as long as its control connection holds the advisory
// lock. It implements source.Term, which says which of its methods may run concurrently.
type term struct {
	*controlConn
	sink  source.Sink
	began time.Time

	// A new slot may still be being created when Lead returns. The fields below opened may be read
	// only once opened is closed.
	stopOpening context.CancelFunc // stopOpening is nil unless the term creates a slot.
	opened      chan struct{}
	openErr     error
	stream      *pgconn.PgConn // stream may be used by only one goroutine at a time.
	slot        string
	start       pglogrepl.LSN // start is where the stream began.
	timeline     string        // timeline is "SYSTEM.TIMELINE@", which begins each position.
	resumed     bool          // resumed means that the slot continues an earlier term's.
	asciiOnly   bool          // asciiOnly is the result of streamsASCIIOnly for this stream.

	// Barrier and Confirm share these fields with the goroutines of Stream.
	catalog   atomic.Pointer[catalog]
	catalogReady chan struct{}          // catalogReady is closed once catalog is first set.
	marker    atomic.Pointer[marker] // marker is the one that Barrier is waiting for.
	confirmed atomic.Uint64          // confirmed is the LSN before which WAL may be discarded.
	replayed  markerSet

	caughtUp     bool     // caughtUp means that the stream has reached a marker of this term.
	loggedWriter bool     // loggedWriter means that awaitSlot has logged what the slot waits for.
	slotsAtResign   []string // slotsAtResign is nil unless Resign has left a slot to hand over.
}

// A marker is a logical decoding message that Barrier commits, and then waits for in the stream.
type marker struct {
	content string
	reached chan pglogrepl.LSN // reached receives the LSN up to which everything is delivered.
}

// Lead connects, takes the advisory lock, and opens the slot or starts to create it.
func (db *database) Lead(ctx context.Context, sink source.Sink) (source.Term, error) {
	c, err := db.connect(ctx)
	if err != nil {
		return nil, err
	}
	t := &term{controlConn: c, sink: sink, catalogReady: make(chan struct{}), began: time.Now()}
	ctx, cancel := t.whileAlive(ctx)
	defer cancel()
	if err := t.begin(ctx); err != nil {
		t.Close(ctx)
		return nil, err
	}
	return t, nil
}

// whileAlive returns a context that also ends when the control connection is lost.
func (t *term) whileAlive(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.alive, func() { cancel(context.Cause(t.alive)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// lockKey returns the key of the advisory lock. It must never change, or two releases could lead at
// once.
func (t *term) lockKey() int64 { return int64(xxhash.Sum64String("corral follow " + t.Name)) }

func (t *term) messagePrefix() string { return "corral:" + t.Name }

func (t *term) begin(ctx context.Context) error {
	var locked bool
	if err := t.queryRow(ctx, "SELECT pg_try_advisory_lock($1)", []any{t.lockKey()}, &locked); err != nil {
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
		t.failures.add(t.start, t.server.LastCrash, err)
	}
	return err
}

func (t *term) openStream(ctx context.Context) (err error) {
	t.asciiOnly = t.streamsASCIIOnly()
	t.stream, err = t.connectForReplication(ctx)
	return err
}

// startStream starts replication from the term's slot, and notes where the stream begins.
func (t *term) startStream(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.IdleTimeout)
	defer cancel()
	system, err := pglogrepl.IdentifySystem(ctx, t.stream)
	if err != nil {
		return err
	}
	t.timeline = fmt.Sprintf("%s.%d@", system.SystemID, system.Timeline)

	options := []string{"proto_version '1'", "messages 'true'", "publication_names " + pgsql.Literal(pgsql.Name(t.Name))}
	err = pglogrepl.StartReplication(ctx, t.stream, pgsql.Name(t.slot), 0, pglogrepl.StartReplicationOptions{PluginArgs: options})
	if hasCode(err, objectInUse) {
		return source.ErrTaken
	} else if err != nil {
		return err
	}

	// The slot's position is read only after the stream has acquired the slot, when nobody else can
	// move it.
	const query = "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1::text::name"
	if err := t.queryRow(ctx, query, []any{t.slot}, &t.start); err != nil {
		return err
	}
	t.confirmed.Store(uint64(t.start))
	return nil
}

// Stream waits for the slot and for the first Barrier's catalogue. It then reads and delivers
// commits until either step fails or leading ends.
func (t *term) Stream(leading context.Context) error {
	ctx, cancel := t.whileAlive(leading)
	defer cancel()
	for _, ready := range []chan struct{}{t.opened, t.catalogReady} {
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
	resigned := leading.Err() != nil && t.alive.Err() == nil
	if t.caughtUp {
		t.failures.reset()
	} else if !resigned {
		t.failures.add(t.start, t.server.LastCrash, err)
	}
	return err
}

// Barrier commits a marker, and waits until the stream has delivered everything before it. It reads
// the catalogue first, so that every change after the marker is decoded with that catalogue. While
// a new slot waits for a transaction, Barrier reports the transaction as every table's error.
func (t *term) Barrier(ctx context.Context) (source.Snapshot, error) {
	blocker, err := t.awaitSlot(ctx)
	if err != nil {
		return source.Snapshot{}, err
	}
	tables, err := t.readCatalog(ctx)
	if err != nil {
		return source.Snapshot{}, err
	}
	if blocker != nil {
		for i := range tables.states {
			tables.states[i].Err = cmp.Or(tables.states[i].Err, blocker)
		}
		return source.Snapshot{Tables: tables.states}, nil
	}
	if t.catalog.Swap(tables) == nil {
		close(t.catalogReady)
	}

	m := &marker{content: rand.Text(), reached: make(chan pglogrepl.LSN, 1)}
	t.marker.Store(m)
	// The marker is transactional, so in the WAL it also follows commits that are not yet flushed.
	const emit = "SELECT pg_logical_emit_message(true, $1::text, $2::text)"
	if err := t.queryRow(ctx, emit, []any{t.messagePrefix(), m.content}, nil); err != nil {
		return source.Snapshot{}, err
	}
	select {
	case lsn := <-m.reached:
		return source.Snapshot{Position: t.position(lsn), Tables: tables.states}, nil
	case <-ctx.Done():
		return source.Snapshot{}, context.Cause(ctx)
	}
}

// Writers lists the transactions that hold a write lock on a table. A transaction keeps that lock
// until its commit is visible.
func (t *term) Writers(ctx context.Context, table int) (writers []string, err error) {
	const query = `SELECT ARRAY(SELECT DISTINCT virtualtransaction FROM pg_locks
		WHERE granted AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND relation::int8 = ANY ($1::int8[])
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`
	var oids []int64
	for _, m := range t.catalog.Load().tables[table].Members {
		oids = append(oids, int64(m.OID))
	}
	err = t.queryRow(ctx, query, []any{oids}, &writers)
	return writers, err
}

// Resign releases the advisory lock and prepares the slot for a successor. It ignores errors,
// because Close releases both the lock and the slot anyway, by closing the connections.
func (t *term) Resign(ctx context.Context) {
	t.endOpening()
	switch {
	case t.openErr != nil: // There is no slot to hand over.
	case t.opts.Permanent:
		t.releaseSlot(ctx)
	default:
		t.slotsAtResign, _ = t.temporarySlots(ctx)
	}
	_ = t.queryRow(ctx, "SELECT pg_advisory_unlock($1)", []any{t.lockKey()}, nil)
}

// releaseSlot closes the stream, and waits until the server has released the permanent slot.
func (t *term) releaseSlot(ctx context.Context) {
	_ = t.reportProgress(false) // If this fails, the next term replays a little more.
	pid := int64(t.stream.PID())
	closeQuickly(t.stream)
	for active := true; active; time.Sleep(time.Millisecond) {
		if t.queryRow(ctx, "SELECT count(*) > 0 FROM pg_replication_slots WHERE active_pid = $1", []any{pid}, &active) != nil {
			return
		}
	}
}

// Close closes both connections. After Resign, it first lets a successor copy a temporary slot.
func (t *term) Close(ctx context.Context) {
	t.endOpening()
	if t.slotsAtResign != nil {
		t.awaitSuccessor(ctx)
	}
	if t.stream != nil {
		closeQuickly(t.stream)
	}
	t.close()
}
