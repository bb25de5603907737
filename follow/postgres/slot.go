package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/corral/corral/internal/chans"
	"github.com/corral/corral/internal/feed"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/pgsql"
)

// takeSlot gives the term a slot. Each term has a temporary one of its own, copied from one that an
// earlier term still holds if there is any. So it depends on no other, even if two lead for a moment.
func (t *term) takeSlot(ctx context.Context) error {
	if t.permanent {
		return t.takePermanentSlot(ctx)
	}
	t.slot = t.Name + "_corral_" + strings.ToLower(rand.Text()[:8])
	earlier, err := t.temporarySlots(ctx)
	if err != nil {
		return err
	}
	for _, slot := range earlier {
		// It fails if that term has just ended.
		_, err := t.stream.Exec(ctx, fmt.Sprintf("SELECT pg_copy_logical_replication_slot(%s, %s, true)", pgsql.Literal(slot), pgsql.Literal(t.slot))).ReadAll()
		if t.resumed = err == nil; t.resumed {
			return nil
		}
	}
	return t.createSlot(ctx)
}

// whileStreamLasts runs a wait that has no time limit, and ends it if the server has dropped the stream's
// connection. On a link that has gone silent, it would keep every other instance from leading.
func (t *term) whileStreamLasts(ctx context.Context, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	pid := int64(t.stream.PID())
	watching.Go(func() {
		// A proxy makes up its own ids, so one that was never there proves nothing.
		for seen, there := false, false; t.scan(ctx, "SELECT count(*) > 0 FROM pg_stat_activity WHERE pid = $1", []any{pid}, &there) == nil; seen = there {
			if seen && !there {
				cancel(errors.New("the replication connection was lost while the slot was being made"))
			}
			chans.Await(ctx, nil, mono.Now().Add(t.Tick))
		}
	})
	if err := wait(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// temporarySlots returns those of this name's terms that are ready, the furthest behind first.
func (t *term) temporarySlots(ctx context.Context) (names []string, err error) {
	const query = `SELECT ARRAY(SELECT slot_name::text FROM pg_replication_slots
		WHERE database = current_database() AND temporary AND slot_name ~ $1 AND confirmed_flush_lsn IS NOT NULL AND wal_status <> 'lost'
		ORDER BY confirmed_flush_lsn)`
	err = t.scan(ctx, query, []any{"^" + t.Name + "_corral_[a-z0-9]{8}$"}, &names)
	return names, err
}

func (t *term) takePermanentSlot(ctx context.Context) error {
	const query = `SELECT count(*) > 0, coalesce(bool_or(database IS DISTINCT FROM current_database() OR plugin <> 'pgoutput'), false),
		coalesce(bool_or(wal_status = 'lost'), false) FROM pg_replication_slots WHERE slot_name = $1::text::name`
	var foreign, lost bool
	t.slot = t.Name
	switch err := t.scan(ctx, query, []any{t.slot}, &t.resumed, &foreign, &lost); {
	case err != nil:
		return err
	case foreign:
		return feed.Wrong(dropSlot(t.slot)+";", "slot %q is another database's or another program's: choose another Name, unless nothing uses it", t.slot)
	case lost:
		if err := t.scan(ctx, dropSlot(t.slot), nil, nil); err != nil {
			return err
		}
		t.resumed = false
	case t.resumed:
		return nil
	}
	return t.createSlot(ctx)
}

func dropSlot(name string) string {
	return "SELECT pg_drop_replication_slot(" + pgsql.Literal(name) + ")"
}

// createSlot waits for every transaction that is writing.
func (t *term) createSlot(ctx context.Context) error {
	options := pglogrepl.CreateReplicationSlotOptions{Temporary: !t.permanent, SnapshotAction: "NOEXPORT_SNAPSHOT"}
	_, err := pglogrepl.CreateReplicationSlot(ctx, t.stream, pgsql.Name(t.slot), "pgoutput", options)
	switch {
	case hasCode(err, limitExceeded):
		return feed.Wrong("ALTER SYSTEM SET max_replication_slots = 20;", "max_replication_slots is used up, and raising it takes a restart")
	case hasCode(err, duplicateObject):
		return feed.ErrTaken
	}
	return err
}

// awaitSuccessor keeps the slot until another term has one, or ctx ends.
func (t *term) awaitSuccessor(ctx context.Context) {
	for pause := 2 * time.Millisecond; t.reportProgress(false) == nil; pause = min(2*pause, t.Tick) {
		slots, err := t.temporarySlots(ctx)
		if err != nil || slices.ContainsFunc(slots, func(slot string) bool { return !slices.Contains(t.slotsAtEnd, slot) }) {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}
