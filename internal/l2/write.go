package l2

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

func (r *redisL2) Delete(w *Write, keys []store.Key) {
	for chunk := range slices.Chunk(keys, invalidation.MaxIDs) {
		ops := make([]redisx.Op, len(chunk))
		for i := range chunk {
			ops[i] = r.store.Delete(&chunk[i])
		}
		r.writeKeys(w, chunk, ops, true, 0)
	}
}

// writeKeys runs the op that removes or replaces each key, and then appends a record of the keys to
// the log. Applying that record drops them from L1, here and on every other instance. L2 must
// change first, or a read in between would put the older value back into L1.
//
// small says that the ops carry few bytes, and life is the longest time that any stores an entry
// for. writeKeys returns the record's sequence number, and leaves an Err on each op that failed.
func (r *redisL2) writeKeys(w *Write, keys []store.Key, ops []redisx.Op, small bool, life time.Duration) int64 {
	keyOps := make([]*redisx.Op, len(ops), len(ops)+1)
	for i := range ops {
		keyOps[i] = &ops[i]
	}
	began := r.pending.now()
	record := r.log.AppendKeys(idsOf(keys), life, w.clearedForKeyFormats)

	// One pipeline keeps the order, but only on one server, and only if it is not split by size.
	if executor := r.conn.executor; small && !executor.Sharded() {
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
	}
	if record.Cleared {
		r.noteClearForKeyFormats(w)
	}

	var failed []store.Key
	for i := range keys {
		ops[i].Err = cmp.Or(ops[i].Err, recordErr)
		if ops[i].Err == nil {
			r.pending.keyDelivered(keys[i].Text, began)
			continue
		}
		r.noteFailure(w, ops[i].Err, 1)
		failed = append(failed, keys[i])
	}
	r.retryKeys(w, failed)
	return record.At.Seq
}

// retryKeys makes the invalidation of keys pending, and drops them from this instance. They become
// pending first, so that no read can bring them back from L2.
func (r *redisL2) retryKeys(w *Write, keys []store.Key) {
	if w.isRetry || len(keys) == 0 {
		return
	}
	for i := range keys {
		r.pending.addKey(keys[i].Text)
	}
	r.Local.Drop(idsOf(keys), invalidation.NoRecord)
}

// DeleteTags only appends a record. Each instance remembers it as tombstones, and checks the tags
// of an entry against those when it reads the entry.
func (r *redisL2) DeleteTags(w *Write, tags []keyid.ID) {
	for chunk := range slices.Chunk(tags, invalidation.MaxIDs) {
		began := r.pending.now()
		err := r.appendRecord(w, invalidation.Tags, chunk)
		if err == nil {
			r.pending.tagsDelivered(chunk, began)
			continue
		}
		r.noteFailure(w, err, len(chunk))
		if !w.isRetry {
			r.pending.addTags(chunk)
			r.View.Tombstones.Add(chunk, invalidation.Position{})
		}
	}
}

// Clear only appends a record. That starts a new epoch, in which all older entries are misses.
func (r *redisL2) Clear(w *Write) {
	began := r.pending.now()
	err := r.appendRecord(w, invalidation.Clear, nil)
	if err == nil {
		r.pending.allDelivered(began)
		return
	}
	r.noteFailure(w, err, 1)
	if !w.isRetry {
		r.pending.addAll()
		r.Local.DropAll()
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

// noteFailure records a Redis error that has left n keys or tags unwritten.
func (r *redisL2) noteFailure(w *Write, err error, n int) {
	w.Err = cmp.Or(w.Err, err)
	if !w.isRetry {
		r.errors.Add(uint64(n))
	}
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
