package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/internal/feed"
	"github.com/corral/corral/internal/pgsql"
)

// A term is one time as the leader, which an advisory lock on its control decides.
type term struct {
	*control
	sink   feed.Sink
	stream *pgconn.PgConn // one goroutine's at a time

	// Fixed once it leads.
	slot    string
	resumed bool // the slot goes on from an earlier term's
	history string
	start   pglogrepl.LSN

	catalog   atomic.Pointer[catalog]
	cataloged chan struct{} // closed once there is one
	marker    atomic.Pointer[marker]
	confirmed atomic.Uint64 // an LSN

	stuck      bool     // the slot's past cannot be decoded; set as Stream ends
	slotsAtEnd []string // set by Resign; nil if there is nothing to hand over
}

// A marker is a message that the leader commits, and then waits to find in the stream.
type marker struct {
	content string
	reached chan pglogrepl.LSN // gets the position up to which all is delivered
}

func (db *database) Lead(ctx context.Context, sink feed.Sink) (feed.Term, error) {
	c, err := db.connect(ctx)
	if err != nil {
		return nil, err
	}
	t := &term{control: c, sink: sink, cataloged: make(chan struct{})}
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

func (t *term) begin(ctx context.Context) (err error) {
	var locked bool
	if err := t.scan(ctx, "SELECT pg_try_advisory_lock($1)", []any{t.lockKey()}, &locked); err != nil {
		return err
	} else if !locked {
		return feed.ErrTaken
	}
	if t.stream, err = t.connectForReplication(ctx); err != nil {
		return err
	}
	if err := t.whileStreamLasts(ctx, t.takeSlot); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	return t.startStream(ctx)
}

func (t *term) startStream(ctx context.Context) error {
	system, err := pglogrepl.IdentifySystem(ctx, t.stream)
	if err != nil {
		return err
	}
	t.history = fmt.Sprintf("%s.%d@", system.SystemID, system.Timeline)
	options := []string{"proto_version '1'", "messages 'true'", "publication_names " + pgsql.Literal(pgsql.Name(t.Name))}
	err = pglogrepl.StartReplication(ctx, t.stream, pgsql.Name(t.slot), 0, pglogrepl.StartReplicationOptions{PluginArgs: options})
	if hasCode(err, objectInUse) {
		return feed.ErrTaken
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

func (t *term) Stream(ctx context.Context) error {
	ctx, cancel := t.whileAlive(ctx)
	defer cancel()
	select {
	case <-t.cataloged:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	group, ctx := errgroup.WithContext(ctx)
	commits := newQueue()
	group.Go(func() error { return t.read(ctx, commits) })
	group.Go(func() error { return t.deliver(ctx, commits) })
	err := group.Wait()
	t.stuck = hasCode(err, undefinedObject) // a change from a time when the publication was missing
	return err
}

// Barrier reads the catalogue first, so that the changes after its marker are all taken by that.
func (t *term) Barrier(ctx context.Context) (feed.Point, error) {
	tables, err := t.readCatalog(ctx)
	if err != nil {
		return feed.Point{}, err
	}
	if t.catalog.Swap(tables) == nil {
		close(t.cataloged)
	}
	m := &marker{content: rand.Text(), reached: make(chan pglogrepl.LSN, 1)}
	t.marker.Store(m)
	// A commit of its own, unlike a position in the WAL, also comes after those that were not flushed.
	if err := t.scan(ctx, "SELECT pg_logical_emit_message(true, $1::text, $2::text)", []any{t.messagePrefix(), m.content}, nil); err != nil {
		return feed.Point{}, err
	}
	select {
	case lsn := <-m.reached:
		return feed.Point{Position: t.history + lsn.String(), Tables: tables.states}, nil
	case <-ctx.Done():
		return feed.Point{}, context.Cause(ctx)
	}
}

func (t *term) parsePosition(position string) (pglogrepl.LSN, bool) {
	text, sameHistory := strings.CutPrefix(position, t.history)
	lsn, err := pglogrepl.ParseLSN(text)
	return lsn, sameHistory && err == nil
}

func (t *term) Continues(position string) bool {
	lsn, ok := t.parsePosition(position)
	return ok && t.resumed && lsn >= t.start
}

func (t *term) Confirm(position string) {
	if lsn, ok := t.parsePosition(position); ok {
		t.confirmed.Store(uint64(lsn))
	}
}

// Writers goes by locks, which a transaction keeps until others can see its commit.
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

// Resign leaves it to Close if anything fails.
func (t *term) Resign(ctx context.Context) {
	if t.permanent {
		t.freeSlot(ctx)
	} else if !t.stuck {
		t.slotsAtEnd, _ = t.temporarySlots(ctx)
	}
	_ = t.scan(ctx, "SELECT pg_advisory_unlock($1)", []any{t.lockKey()}, nil)
}

// freeSlot returns once the server has let go of the permanent slot.
func (t *term) freeSlot(ctx context.Context) {
	_ = t.reportProgress(false) // or the next term replays a little more
	pid := int64(t.stream.PID())
	closeQuickly(t.stream)
	for active := true; active; time.Sleep(time.Millisecond) {
		if t.scan(ctx, "SELECT count(*) > 0 FROM pg_replication_slots WHERE active_pid = $1", []any{pid}, &active) != nil {
			return
		}
	}
	if t.stuck {
		_ = t.scan(ctx, dropSlot(t.slot), nil, nil)
	}
}

func (t *term) Close(ctx context.Context) {
	if t.slotsAtEnd != nil {
		t.awaitSuccessor(ctx)
	}
	if t.stream != nil {
		closeQuickly(t.stream)
	}
	t.close()
}
