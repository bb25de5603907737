package l2

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

// maxHandoffWait bounds the wait for revoked loads where LoadTimeout is longer.
const maxHandoffWait = 10 * time.Second

// ended returns the awaited grants that no longer have the lock.
func (a *Attempt) ended() []sighting {
	if a.wait == nil || a.reply.Status != store.Held && a.reply.Status != store.Missing {
		return nil
	}
	awaited := a.wait.awaited
	if last := len(awaited) - 1; last >= 0 && awaited[last].token == a.reply.Token {
		return awaited[:last]
	}
	return awaited
}

// collectHandoffs looks for what the ended grants have left. An entry takes the place of the reply.
func (r *redisL2) collectHandoffs(f *Fetch) {
	var ops []*redisx.Op
	for _, a := range f.attempts {
		for _, s := range a.ended() {
			op := r.store.ReadHandoff(&a.Key, s.token)
			ops = append(ops, &op)
		}
	}
	r.conn.link.Do(ops...) // after an error, the next fetch looks again
	r.conn.link.DoPostponed(ops...)
	for _, a := range f.attempts {
		if n := len(a.ended()); n > 0 {
			a.takeHandoffs(ops[:n])
			ops = ops[n:]
		}
	}
}

func (a *Attempt) takeHandoffs(ops []*redisx.Op) {
	w := a.wait
	for i, op := range slices.Backward(ops) { // the newest is right for the most callers
		left := store.ParseReply(op)
		if left.Status != store.Found {
			continue
		}
		seen := w.awaited[i].sent
		w.awaited = slices.Delete(w.awaited, i, i+1)
		if len(left.Entry) > 0 {
			a.reply.Status = store.Found
			a.reply.Entry = left.Entry
			w.handed = seen
			return
		}
		w.setbacks++
	}
}

// noteHorizon remembers which Clears and tag deletes had come when a first had to wait.
func (r *redisL2) noteHorizon(f *Fetch, a *Attempt) {
	w := a.waiting()
	switch {
	case w.horizon.sent != 0:
	case a.reply.HasLogPosition && a.reply.LogPosition.Epoch != 0:
		w.horizon = horizon{at: a.reply.LogPosition, now: a.reply.Now, sent: f.sent, ignoresTags: !f.watchesTags}
	case !a.reply.HasLogPosition && r.View.Current(r.ledger.Watermark(), f.sent): // with shards, what the instance has heard counts
		w.horizon = horizon{at: r.ledger.LatestPosition(), now: a.reply.Now, sent: f.sent}
		if !r.watchesTags() {
			w.horizon.at.Seq = 0
		}
	}
}

// withinHorizon reports whether an entry that has been superseded was right when w began. One whose
// load had ended by then was not there to be seen, so only a rollback can have brought it back.
func (r *redisL2) withinHorizon(e *Entry, w *wait) bool {
	return w.horizon.sent != 0 && r.ledger.Since(e.at, w.horizon.at) && e.loadEnded >= w.horizon.now
}
