package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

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
	const query = "SELECT count(*) > 0 FROM pg_replication_slots WHERE active_pid = $1"
	for active := true; active; time.Sleep(time.Millisecond) {
		if t.queryRow(ctx, query, []any{pid}, &active) != nil {
			return
		}
	}
}

// awaitSuccessor keeps the temporary slot alive until another term has a slot, or until ctx ends.
func (t *term) awaitSuccessor(ctx context.Context) {
	isNew := func(slot string) bool { return !slices.Contains(t.slotsAtResign, slot) }
	for pause := 2 * time.Millisecond; t.reportProgress(false) == nil; pause = min(2*pause, t.BarrierInterval) {
		slots, err := t.temporarySlots(ctx) // This fails once ctx has ended.
		if err != nil || slices.ContainsFunc(slots, isNew) {
			return
		}
		sleep(ctx, pause)
	}
}
