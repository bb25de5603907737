package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// resume takes over an earlier term's slot if there is one, and then sets t.resumed. It copies a
// temporary slot, so that no term depends on another, even if two lead for a moment.
func (t *term) resume(ctx context.Context) error {
	if t.opts.Permanent {
		return t.resumePermanent(ctx)
	}
	t.slot = t.Name + "_corral_" + strings.ToLower(rand.Text()[:8])
	earlier, err := t.temporarySlots(ctx)
	if err != nil || len(earlier) == 0 {
		return err
	}
	if err := t.openStream(ctx); err != nil {
		return err
	}
	for _, slot := range earlier {
		query := fmt.Sprintf("SELECT pg_copy_logical_replication_slot(%s, %s, true)",
			pgsql.Literal(slot), pgsql.Literal(t.slot))
		// The copy fails if the slot's term has just ended.
		if _, err := t.stream.Exec(ctx, query).ReadAll(); err == nil {
			t.resumed = true
			return nil
		}
	}
	closeQuickly(t.stream)
	return nil
}

// temporaryPattern is a regular expression for the names of this follower's temporary slots.
func (t *term) temporaryPattern() string { return "^" + t.Name + "_corral_[a-z0-9]{8}$" }

// temporarySlots lists this follower's usable temporary slots, the furthest behind first.
func (t *term) temporarySlots(ctx context.Context) (names []string, err error) {
	const query = `SELECT ARRAY(SELECT slot_name::text FROM pg_replication_slots
		WHERE database = current_database() AND temporary AND slot_name ~ $1
			AND confirmed_flush_lsn IS NOT NULL AND wal_status <> 'lost'
		ORDER BY confirmed_flush_lsn)`
	err = t.queryRow(ctx, query, []any{t.temporaryPattern()}, &names)
	return names, err
}

// resumePermanent resumes the permanent slot. If the slot has lost its WAL or is stuck, it drops
// the slot instead, and leaves t.resumed false so that a new one is created.
func (t *term) resumePermanent(ctx context.Context) error {
	const query = `SELECT
			coalesce(bool_or(database IS DISTINCT FROM current_database() OR plugin <> 'pgoutput'), false),
			coalesce(bool_or(wal_status = 'lost'), false),
			coalesce(max(confirmed_flush_lsn), '0/0')::text
		FROM pg_replication_slots WHERE slot_name = $1::text::name`
	var foreign, lost bool
	t.slot = t.Name
	if err := t.queryRow(ctx, query, []any{t.slot}, &foreign, &lost, &t.start); err != nil {
		return err
	}

	stuck := t.failures.stuckAt(t.start)
	switch {
	case foreign:
		return source.NewSetupError("", "slot %q is another database's or another program's: "+
			"choose another Name, or drop the slot if nothing uses it", t.slot)
	case lost:
		return t.dropSlot(ctx)
	case t.start == 0: // There is no slot, or its creation never finished.
		return nil
	case stuck != nil:
		if err := t.dropSlot(ctx); err != nil {
			return err
		}
		t.Logger.Warn("corral: the replication slot could not get past a point in the WAL, "+
			"so it is replaced, and the caches are cleared", "error", stuck)
		return nil
	}
	t.resumed = true
	return t.openStream(ctx)
}

func (t *term) dropSlot(ctx context.Context) error {
	return t.queryRow(ctx, "SELECT pg_drop_replication_slot($1::text::name)", []any{t.slot}, nil)
}

// releaseSlot closes the stream, and waits until the server has released the permanent slot.
func (t *term) releaseSlot(ctx context.Context) {
	_ = t.reportProgress(false) // If this fails, the next term replays a little more.
	pid := int64(t.stream.PID())
	closeQuickly(t.stream)
	const query = "SELECT count(*) = 0 FROM pg_replication_slots WHERE active_pid = $1"
	_ = poll(ctx, func() (released bool, err error) {
		err = t.queryRow(ctx, query, []any{pid}, &released)
		return released, err
	})
}

// awaitSuccessor keeps the temporary slot alive until another term has a slot, or until ctx ends.
func (t *term) awaitSuccessor(ctx context.Context) {
	isNew := func(slot string) bool { return !slices.Contains(t.slotsAtResign, slot) }
	_ = poll(ctx, func() (bool, error) {
		reportErr := t.reportProgress(false)
		slots, err := t.temporarySlots(ctx)
		return slices.ContainsFunc(slots, isNew), errors.Join(reportErr, err)
	})
}

// A permanent slot that cannot get past a point in the WAL would fill the disk, so it is replaced.
// Replacing it clears the caches, so the stream is first retried from the same position, up to
// these limits.
const (
	// maxServerFaults limits the server's errors and crashes, which are likely to recur.
	maxServerFaults = 3
	// maxFailures limits all failures, including lost connections, which the slot seldom causes.
	maxFailures = 20
)

// A failureCount counts the consecutive terms that began at one position and failed before they
// caught up. It needs no lock, because a follower's terms never overlap.
type failureCount struct {
	start        pglogrepl.LSN
	lastCrash    string // lastCrash is serverInfo.LastCrash as of the last failure.
	failures     int
	serverFaults int
	last         error
}

// add counts a term that began at start and failed with err.
func (f *failureCount) add(start pglogrepl.LSN, lastCrash string, err error) {
	if start != f.start || f.failures == 0 {
		*f = failureCount{start: start, lastCrash: lastCrash}
	}
	f.failures++
	switch {
	case hasCode(err, undefinedObject): // The WAL has a change from when the publication was missing.
		f.serverFaults = maxServerFaults
	case isServerFault(err):
		f.serverFaults++
	case lastCrash != f.lastCrash: // The previous term may have run the server out of memory.
		f.serverFaults++
	}
	f.lastCrash = lastCrash
	f.last = err
}

// reset forgets the failures, after a term has shown that the slot works by catching up.
func (f *failureCount) reset() { *f = failureCount{} }

// stuckAt returns the last failure if the terms that began at start have reached a limit, or nil.
func (f *failureCount) stuckAt(start pglogrepl.LSN) error {
	atLimit := f.serverFaults >= maxServerFaults || f.failures >= maxFailures
	if start == f.start && atLimit {
		return f.last
	}
	return nil
}

// isServerFault reports whether err is an error from the server, other than a broken connection
// (SQLSTATE class 08) or a shutdown or cancellation (class 57).
func isServerFault(err error) bool {
	sent, ok := errors.AsType[*pgconn.PgError](err)
	return ok && !strings.HasPrefix(sent.Code, "08") && !strings.HasPrefix(sent.Code, "57")
}
