package l2

// This file carries out a Removal, which arrives through Removal.ApplyTo. It changes the entries in
// Redis, and appends a record to the invalidation log. Other instances receive that record in
// conn.route, and package invalidation applies it.

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

// A Write is one call that changes a cache, which may take several log records. The zero value is
// ready to use.
type Write struct {
	Err error // Err is the first error from Redis.

	lastRecord *invalidation.Write
	// isRetry says that the invalidations are already pending, and applied to this instance.
	isRetry bool
	// clearedForKeyFormats says that the write has cleared the cache, to reach the entries of a
	// version with another key format.
	clearedForKeyFormats bool
}

func (r *redisL2) remove(w *Write, t targets) {
	// A Clear only appends a record. That starts a new epoch, in which older entries are misses.
	if t.all {
		began := r.conn.pending.now()
		r.noteOutcome(w, targets{all: true}, began, r.appendRecord(w, invalidation.Clear, nil))
		return
	}

	for keys := range slices.Chunk(t.keys, invalidation.MaxIDs) {
		deletes := keyWrites{keys: keys, ops: make([]redisx.Op, len(keys)), small: true, markerLife: r.log.FleetReplicaLag()}
		for i := range keys {
			deletes.ops[i] = r.store.Delete(&keys[i], deletes.markerLife)
		}
		r.writeKeys(w, &deletes)
	}

	// A tag delete only appends a record too. Each instance remembers it as tombstones, and checks
	// an entry's tags against those when it reads the entry.
	for tags := range slices.Chunk(t.tags, invalidation.MaxIDs) {
		began := r.conn.pending.now()
		r.noteOutcome(w, targets{tags: tags}, began, r.appendRecord(w, invalidation.Tags, tags))
	}
}

// keyWrites are the ops that remove or replace some keys.
type keyWrites struct {
	keys       []store.Key
	ops        []redisx.Op
	small      bool          // The ops carry few bytes.
	life       time.Duration // This is the longest time for which any op stores an entry.
	markerLife time.Duration
}

// writeKeys runs the op that removes or replaces each key, and then appends a record of the keys to
// the log. Applying that record drops them from L1, here and on every other instance. L2 must
// change first, or a read in between would put the older value back into L1.
//
// It returns the record's sequence number, and leaves an Err on each op that failed.
func (r *redisL2) writeKeys(w *Write, writes *keyWrites) int64 {
	keys, ops := writes.keys, writes.ops
	keyOps := make([]*redisx.Op, len(ops), len(ops)+1)
	for i := range ops {
		keyOps[i] = &ops[i]
	}
	began := r.conn.pending.now()
	record := r.log.AppendKeys(idsOf(keys), writes.life, w.clearedForKeyFormats)

	// One pipeline keeps the order, but only on one server, and only if it is not split by size.
	if executor := r.conn.executor; writes.small && !executor.Sharded() {
		executor.Do(append(keyOps, &record.Op)...)
	} else {
		executor.Do(keyOps...)
		if slices.ContainsFunc(keyOps, func(op *redisx.Op) bool { return op.Err == nil }) {
			executor.Do(&record.Op)
		} else {
			record.Op.Err = ops[0].Err
		}
	}
	recordErr := record.Finish()
	if recordErr == nil {
		w.lastRecord = record
		recordErr = r.prolongMarkers(keys, writes.markerLife)
	}
	if record.Cleared {
		r.noteClearForKeyFormats(w)
	}

	for i := range keys {
		ops[i].Err = cmp.Or(ops[i].Err, recordErr)
		r.noteOutcome(w, targets{keys: keys[i : i+1]}, began, ops[i].Err)
	}
	return record.At.Seq
}

// noteOutcome records whether Redis has removed t, in a round trip that was sent at began. If not,
// t becomes pending and then leaves this instance, so that no read can bring it back from L2.
func (r *redisL2) noteOutcome(w *Write, t targets, began serial, err error) {
	if err == nil {
		r.conn.pending.resolve(r.Name, t, began)
		return
	}
	w.Err = cmp.Or(w.Err, err)
	if !w.isRetry {
		r.errors.Add(uint64(max(len(t.keys)+len(t.tags), 1)))
		r.conn.pending.add(r.Name, t)
		r.removeLocally(t)
	}
}

// removeLocally removes t from this instance alone.
func (c *Config) removeLocally(t targets) {
	view := c.View
	var noPosition invalidation.Position
	if t.all {
		view.WriteTimes.Note(invalidation.Clear)
		c.DropAll()
		view.History.Add(invalidation.Clear, nil, noPosition)
		return
	}
	if ids := idsOf(t.keys); len(ids) > 0 {
		view.WriteTimes.Note(invalidation.Keys)
		c.Drop(ids, invalidation.NoRecord)
		view.History.Add(invalidation.Keys, ids, noPosition)
	}
	if len(t.tags) > 0 {
		view.Tombstones.Add(t.tags, noPosition)
		view.History.Add(invalidation.Tags, t.tags, noPosition)
	}
}

func (r *redisL2) EndWrite(ctx context.Context, w *Write) error {
	if w.Err != nil {
		r.startRetries()
		return w.Err
	}
	if w.lastRecord == nil || !w.lastRecord.HasReaders() {
		return nil
	}

	// A Strict instance that acknowledges the last record has applied the earlier ones too. The
	// wait for that also ends when the Client closes.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	closing := r.conn.Tasks.Ctx
	stop := context.AfterFunc(closing, func() { cancel(context.Cause(closing)) })
	defer stop()
	return w.lastRecord.AwaitReaders(ctx)
}

func (r *redisL2) appendRecord(w *Write, kind invalidation.Kind, ids []keyid.ID) error {
	record := r.log.Append(kind, ids)
	err := record.Send()
	if err == nil {
		w.lastRecord = record
	}
	return err
}

func (r *redisL2) noteClearForKeyFormats(w *Write) {
	w.clearedForKeyFormats = true
	if !r.loggedKeyFormats.Swap(true) {
		r.conn.Logger.Warn("corral: another version of the program has a different key type or KeyFunc for this cache, "+
			"so Delete and Set clear the cache until that version's entries are gone", "cache", r.Name, "key", r.KeyFormat)
	}
}

func idsOf(keys []store.Key) []keyid.ID {
	ids := make([]keyid.ID, len(keys))
	for i := range keys {
		ids[i] = keys[i].ID
	}
	return ids
}
