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

// A Write is one call that changes the cache, in as many records as it needs. The zero
// value is ready to use.
type Write struct {
	Err error // the first of Redis's

	last       *invalidation.Write // the last record that was added
	redelivery bool                // of what is pending, which this instance has already dropped

	clearedOthers bool // it has cleared the cache, to reach other spellings of its keys
}

func (r *redisL2) EndWrite(ctx context.Context, w *Write) error {
	if w.Err != nil {
		r.startRedelivery()
		return w.Err
	}
	if w.last == nil || !w.last.HasReaders() {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	closing := r.conn.Tasks.Ctx
	defer context.AfterFunc(closing, func() { cancel(context.Cause(closing)) })()
	return w.last.AwaitReaders(ctx) // an acknowledgement covers the records before it
}

// failed notes a Redis error that left n keys or tags unwritten, and reports
// whether they have yet to be made pending.
func (r *redisL2) failed(w *Write, err error, n int) bool {
	w.Err = cmp.Or(w.Err, err)
	if !w.redelivery {
		r.errors.Add(uint64(n))
	}
	return !w.redelivery
}

func (r *redisL2) Delete(w *Write, keys []store.Key) {
	for chunk := range slices.Chunk(keys, invalidation.MaxIDs) {
		ops := make([]redisx.Op, len(chunk))
		for i := range chunk {
			ops[i] = r.store.Delete(&chunk[i])
		}
		r.invalidate(w, chunk, ops, true, 0)
	}
}

// invalidate runs the op that removes or replaces each key and then adds their record, which also
// drops them from this instance. Redis comes first, or a read in between would put the older value
// back into L1. It returns the record's number, and leaves an error on each op that is pending.
// life is the longest that an op stores an entry for.
func (r *redisL2) invalidate(w *Write, keys []store.Key, ops []redisx.Op, light bool, life time.Duration) int64 {
	sending := make([]*redisx.Op, len(keys), len(keys)+1)
	for i := range ops {
		sending[i] = &ops[i]
	}
	before := r.pending.now()
	record := r.ledger.AppendKeys(idsOf(keys), life, w.clearedOthers)
	if l := r.conn.link; light && !l.Sharded() {
		l.Do(append(sending, &record.Op)...)
	} else if l.Do(sending...); slices.ContainsFunc(sending, func(op *redisx.Op) bool { return op.Err == nil }) {
		l.Do(&record.Op)
	} else {
		record.Op.Err = ops[0].Err
	}
	recordErr := record.Finish()
	if recordErr == nil {
		w.last = record
	}
	if record.Cleared {
		r.noteClearForOthers(w)
	}

	var undelivered []store.Key
	for i := range keys {
		ops[i].Err = cmp.Or(ops[i].Err, recordErr)
		if ops[i].Err == nil {
			r.pending.keyDelivered(keys[i].Text, before)
		} else if r.failed(w, ops[i].Err, 1) {
			undelivered = append(undelivered, keys[i])
		}
	}
	r.keepPending(undelivered)
	return record.At.Seq
}

func (r *redisL2) keepPending(keys []store.Key) {
	for i := range keys {
		r.pending.addKey(keys[i].Text)
	}
	r.Local.Drop(idsOf(keys), invalidation.NoRecord) // after they are pending, so that L2 cannot bring them back
}

func (r *redisL2) DeleteTags(w *Write, tags []keyid.ID) {
	for chunk := range slices.Chunk(tags, invalidation.MaxIDs) {
		before := r.pending.now()
		if err := r.record(w, invalidation.Tags, chunk); err == nil {
			r.pending.tagsDelivered(chunk, before)
		} else if r.failed(w, err, len(chunk)) {
			r.pending.addTags(chunk)
			r.View.Tombstones.Add(chunk, invalidation.Position{})
		}
	}
}

func (r *redisL2) Clear(w *Write) {
	before := r.pending.now()
	if err := r.record(w, invalidation.Clear, nil); err == nil {
		r.pending.allDelivered(before)
	} else if r.failed(w, err, 1) {
		r.pending.addAll()
		r.Local.DropAll()
	}
}

func (r *redisL2) record(w *Write, kind invalidation.Kind, ids []keyid.ID) error {
	record := r.ledger.Append(kind, ids)
	err := record.Send()
	if err == nil {
		w.last = record
	}
	return err
}

func idsOf(keys []store.Key) []keyid.ID {
	ids := make([]keyid.ID, len(keys))
	for i := range keys {
		ids[i] = keys[i].ID
	}
	return ids
}
