package postgres

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/corral/corral/follow/internal/source"
)

// A term is one period of leadership. It lasts as long as its control connection holds the advisory
// lock. It implements source.Term, which says which of its methods may run concurrently.
type term struct {
	*controlConn
	sink  source.Sink
	began time.Time

	// Lead may return before its slot exists. The fields from openErr to asciiOnly may be read only
	// once the channel opened is closed.
	stopOpening context.CancelFunc // stopOpening is nil unless the term creates a slot.
	opened      chan struct{}
	openErr     error
	stream      *pgconn.PgConn // stream may be used by only one goroutine at a time.
	slot        string
	start       pglogrepl.LSN // start is where the stream began.
	timeline    string        // timeline is "SYSTEM.TIMELINE@", which begins each position.
	resumed     bool          // resumed means that the slot continues an earlier term's.
	asciiOnly   bool          // asciiOnly is the result of streamsASCIIOnly for this stream.

	// Barrier and Confirm share these fields with the goroutines of Stream.
	catalog      atomic.Pointer[catalog]
	catalogReady chan struct{}          // catalogReady is closed once catalog is first set.
	marker       atomic.Pointer[marker] // marker is the one that Barrier is waiting for.
	confirmed    atomic.Uint64          // confirmed is the LSN before which WAL may be discarded.
	replayed     markerSet

	caughtUp      bool     // caughtUp means that the stream has reached a marker of this term.
	loggedWriter  bool     // loggedWriter means that awaitSlot has logged what the slot waits for.
	slotsAtResign []string // slotsAtResign is nil unless Resign has left a slot to hand over.
}

func (db *database) Lead(ctx context.Context, sink source.Sink) (source.Term, error) {
	c, err := db.connect(ctx)
	if err != nil {
		return nil, err
	}
	t := &term{controlConn: c, sink: sink, began: time.Now(), opened: make(chan struct{}), catalogReady: make(chan struct{})}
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

// lockKey returns the advisory lock's key. If it changed, two releases could lead at once.
func (t *term) lockKey() int64 { return int64(xxhash.Sum64String("corral follow " + t.Name)) }

// begin takes the advisory lock, and then resumes an earlier slot or starts to create one.
func (t *term) begin(ctx context.Context) error {
	var locked bool
	if err := t.queryRow(ctx, "SELECT pg_try_advisory_lock($1)", []any{t.lockKey()}, &locked); err != nil {
		return err
	} else if !locked {
		return source.ErrTaken
	}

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
	commits := &queue{make(chan *commit, queueCapacity/commitWeight), semaphore.NewWeighted(queueCapacity)}
	group.Go(func() error { return t.read(ctx, commits) })
	group.Go(func() error { return t.deliver(ctx, commits) })
	err := group.Wait()

	if hasCode(err, untranslatableCharacter) || hasCode(err, invalidCharacter) {
		t.untranslatable.Store(true)
	}
	stoppedByCaller := leading.Err() != nil && t.alive.Err() == nil
	if t.caughtUp {
		t.failures.reset()
	} else if !stoppedByCaller {
		t.failures.add(t.start, t.server.LastCrash, err)
	}
	return err
}

// Writers lists the transactions that hold a write lock on a table. A transaction keeps that lock
// until its commit is visible.
func (t *term) Writers(ctx context.Context, table int) (writers []string, err error) {
	const query = `SELECT ARRAY(SELECT DISTINCT virtualtransaction FROM pg_locks
		WHERE granted AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND relation::int8 = ANY ($1::int8[])
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`
	var oids []int64
	for _, m := range (*t.catalog.Load())[table].Members {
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
