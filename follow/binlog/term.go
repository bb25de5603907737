package binlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/follow/internal/source"
)

var errLogReset = errors.New("the binary log has been reset")

// A term is one period of leadership. It lasts as long as its control connection holds the lock. It
// implements source.Term, which says which of its methods may run concurrently.
type term struct {
	*controlConn
	sink    source.Sink
	catalog *catalogReader
	dump    *dump

	// The goroutines of Stream share these fields with each other, Barrier and Continues.
	prepared  preparedSet
	snapshots snapshotWaiter
	resumed   checkpointSet
	delivered atomic.Pointer[position] // Every commit before this position has been delivered.
	advanced  chan struct{}            // advanced is signalled after each change of delivered.
}

func (db *database) Lead(ctx context.Context, sink source.Sink) (source.Term, error) {
	c, err := db.connect(ctx)
	if err != nil {
		return nil, err
	}
	t := &term{controlConn: c, sink: sink, catalog: newCatalogReader(c), advanced: make(chan struct{}, 1)}
	t.snapshots.conn = c
	if err := t.begin(ctx); err != nil {
		c.close()
		return nil, err
	}
	return t, nil
}

// begin takes the lock, reads the catalogue, and starts the dump.
func (t *term) begin(ctx context.Context) error {
	if err := t.lock(ctx); err != nil {
		return err
	}
	if err := t.checkSettings(ctx); err != nil {
		return err
	}
	first, err := t.catalog.refresh(ctx, nil)
	if err != nil {
		return err
	}

	checkpoints := t.sink.Positions(first.states)
	t.catalog.trustSinceCheckpoints(checkpoints)
	if err := t.openLog(ctx, slices.Concat(checkpoints...)); err != nil {
		return err
	}
	t.delivered.Store(new(t.dump.at))
	return nil
}

// lock takes the lock that only one leader can hold. It waits a moment, since the server may not
// yet have noticed that the last leader has closed its connection.
func (t *term) lock(ctx context.Context) error {
	// A lock's name is global to the server. If it changed, two releases could lead at once.
	name := fmt.Sprintf("corral:%s:%016x", t.Name, xxhash.Sum64String(t.schema))
	locked, err := t.queryValue(ctx, "SELECT GET_LOCK(?, 1)", name)
	switch {
	case hasNumber(err, notSupported, refusedByCluster):
		return source.NewSetupError("", "the server refuses GET_LOCK, as some clusters do: use follow/outbox (%v)", err)
	case err == nil && locked != "1":
		return source.ErrTaken
	}
	return err
}

func (t *term) serverDigest() uint64 { return xxhash.Sum64String(t.server.identity) }

// Stream reads and delivers commits until either step fails or ctx ends.
func (t *term) Stream(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	commits := newQueue()
	group.Go(func() error { return t.read(ctx, commits) })
	group.Go(func() error { return t.deliver(ctx, commits) })
	group.Go(func() error { return t.watchServer(ctx) })
	err := group.Wait()
	if errors.Is(err, errUnreadable) {
		t.unreadableAt.Store(new(t.dump.at))
	}
	return err
}

// watchServer queries the server regularly until that fails. That keeps wait_timeout from ending
// the session, and ends a wait for a commit that a reset of the log has made the server forget.
func (t *term) watchServer(ctx context.Context) error {
	for {
		if err := sleep(ctx, t.BarrierInterval); err != nil {
			return err
		}
		if _, err := t.logEnd(ctx); err != nil {
			return err
		}
	}
}

// logEnd returns where the log ends, or an error if that is before what has been delivered.
func (t *term) logEnd(ctx context.Context) (position, error) {
	delivered := t.delivered.Load()
	status, err := t.readLogStatus(ctx)
	if err == nil && status.end.before(*delivered) {
		return position{}, errLogReset
	}
	return status.end, err
}

// Barrier reads where the log ends, and waits until the stream has delivered everything before
// that. A commit is logged before it is visible, so this covers every commit that is visible.
// MySQL's gtid_executed would not, as it can lack a commit for a moment after that is visible.
func (t *term) Barrier(ctx context.Context) (source.BarrierResult, error) {
	if err := t.checkSettings(ctx); err != nil {
		return source.BarrierResult{}, err
	}
	end, err := t.logEnd(ctx)
	if err != nil {
		return source.BarrierResult{}, err
	}
	reached := *t.delivered.Load()
	for ; reached.before(end); reached = *t.delivered.Load() {
		select {
		case <-t.advanced:
		case <-ctx.Done():
			return source.BarrierResult{}, context.Cause(ctx)
		}
	}

	// The catalogue also shows a change of a table that was kept out of the log.
	found, err := t.catalog.refresh(ctx, nil)
	if err != nil {
		return source.BarrierResult{}, err
	}
	return source.BarrierResult{Position: reached.encode(t.serverDigest()), Tables: found.states}, nil
}

// Confirm does nothing, because the server discards its log without regard to any reader.
func (*term) Confirm(string) {}

// Resign closes both connections, which releases the lock. A successor needs nothing from this
// term but its checkpoints.
func (t *term) Resign(context.Context) {
	t.dump.close()
	t.close()
}

// Close has nothing left to free after Resign.
func (*term) Close(context.Context) {}
