package l2

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

// A glance saves a script's work on a hit, and costs a miss a round trip. So a cache glances while
// no more than about one of its recent fetches in seven has missed, and not two in a row.
const (
	missCost    = 6
	enoughScore = 8
	bestScore   = 64
	missesInRow = 2
)

const (
	maxGlanced = 512         // keys of one call; beyond that a script measures the entries before it reads them
	clockLife  = time.Second // in which two clocks' rates cannot part them by much
)

// An outlook is what a cache's fetches have lately met, which decides whether the next is a glance.
// Its updates may overwrite each other, as a wrong guess only costs time.
type outlook struct {
	score     atomic.Int32
	misses    atomic.Int32 // since the last hit, up to missesInRow
	entrySize atomic.Int32 // of a recent hit
	largeAt   atomic.Int64 // a mono.Time
	clock     atomic.Pointer[reading]
}

// A reading is Redis's time, as a script gave it. A glance at one server goes by that.
type reading struct {
	at             store.RedisTime
	sent, received monotime.Time
}

func (r *redisL2) ExpectsHits(keys int, now monotime.Time) bool {
	o := &r.outlook
	if keys > maxGlanced || keys*int(o.entrySize.Load()) > redisx.SmallBytes {
		return false
	}
	if o.misses.Load() >= missesInRow || o.score.Load() < enoughScore || now.Sub(monotime.Time(o.largeAt.Load())) < redisx.ExpectLarge || !r.conn.link.SupportsPlainReads() {
		return false
	}
	clock := o.clock.Load()
	return r.conn.link.Sharded() || clock != nil && now.Sub(clock.sent) < clockLife
}

// noteFetch learns from the first fetch of some keys.
func (o *outlook) noteFetch(f *Fetch) {
	missed := false
	for _, a := range f.attempts {
		missed = missed || a.reply.Status != store.Found
		if a.op.Postponed() || a.op.Err != nil && errors.Is(a.op.Err, redisx.ErrReplyTooLarge) {
			o.largeAt.Store(int64(f.sent))
		}
	}
	if missed {
		o.misses.Store(min(o.misses.Load()+1, missesInRow))
		o.score.Store(max(o.score.Load()-missCost, 0))
		return
	}
	// A steady run of hits writes nothing, so its callers do not contend.
	if score := o.score.Load(); score < bestScore {
		o.score.Store(score + 1)
	}
	if o.misses.Load() > 0 {
		o.misses.Store(0)
	}
	reply := &f.attempts[0].reply
	if size, last := int32(len(reply.Entry)), o.entrySize.Load(); size > last || size < last-last/4 {
		o.entrySize.Store(min(size, max(2*last, 1024))) // one large entry says little of the next
	}
	if clock := o.clock.Load(); !f.glances && (clock == nil || f.sent.Sub(clock.sent) > clockLife/8) {
		o.clock.Store(&reading{reply.Now, f.sent, monotime.Now()})
	}
}

// latest returns a time that Redis's clock had not passed at t.
func (c *reading) latest(t monotime.Time) store.RedisTime { return c.at.Add(t.Sub(c.sent)) }

// earliest returns one that it had reached.
func (c *reading) earliest(t monotime.Time) store.RedisTime { return c.at.Add(t.Sub(c.received)) }
