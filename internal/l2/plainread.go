package l2

// This file decides when a fetch is a plain read: an MGET, with no script. With 256 goroutines,
// that cuts the CPU time of an L2 hit from 10.9 to 8.4 µs, client and Redis together. But it takes
// no lock, so it costs a miss one more round trip.

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

// A hit adds 1 to the score and a miss subtracts missPenalty. So a cache makes plain reads while at
// most about one fetch in seven misses, and never after maxMissesInRow.
const (
	missPenalty    = 6
	minScore       = 8
	maxScore       = 64
	maxMissesInRow = 2
)

const (
	// maxPlainKeys limits one plain read. For more keys, a script checks the reply's size first.
	maxPlainKeys = 512
	// maxClockAge is short enough for the drift between two clocks not to matter.
	maxClockAge = time.Second
)

// A hitPredictor tracks what a cache's recent fetches have found. Concurrent updates may overwrite
// each other, since a wrong prediction costs only time.
type hitPredictor struct {
	score       atomic.Int32
	missesInRow atomic.Int32
	entrySize   atomic.Int32    // This estimates the size of the next entry.
	largeAt     monotime.Atomic // At this time, a reply was too large for a shared pipeline.
	clock       atomic.Pointer[clockSample]
}

// A clockSample is Redis's time as a script has returned it. A plain read of a single server
// estimates Redis's time from that.
type clockSample struct {
	at             store.RedisTime
	sent, received monotime.Time
}

// earliest and latest bound what Redis's clock showed at t.
func (c *clockSample) earliest(t monotime.Time) store.RedisTime { return c.at.Add(t.Sub(c.received)) }
func (c *clockSample) latest(t monotime.Time) store.RedisTime   { return c.at.Add(t.Sub(c.sent)) }

func (r *redisL2) ExpectsHits(keys int, now monotime.Time) bool {
	p, executor := &r.predictor, r.conn.executor
	switch {
	case p.score.Load() < minScore, p.missesInRow.Load() >= maxMissesInRow:
		return false
	case keys > maxPlainKeys, keys*int(p.entrySize.Load()) > redisx.SmallBytes:
		return false
	case now.Sub(p.largeAt.Load()) < redisx.LargeReplyWindow, !executor.SupportsPlainReads():
		return false
	}
	clock := p.clock.Load()
	return executor.Sharded() || clock != nil && now.Sub(clock.sent) < maxClockAge
}

// observe learns from the first fetch of a miss.
func (p *hitPredictor) observe(f *Fetch) {
	missed := false
	for _, a := range f.attempts {
		missed = missed || a.reply.Status != store.Found
		if a.op.Postponed() || errors.Is(a.op.Err, redisx.ErrReplyTooLarge) {
			p.largeAt.Store(f.sent)
		}
	}
	if missed {
		p.missesInRow.Store(min(p.missesInRow.Load()+1, maxMissesInRow))
		p.score.Store(max(p.score.Load()-missPenalty, 0))
		return
	}

	// A steady run of hits writes to none of these fields, so its callers do not contend.
	if score := p.score.Load(); score < maxScore {
		p.score.Store(score + 1)
	}
	if p.missesInRow.Load() > 0 {
		p.missesInRow.Store(0)
	}
	reply := &f.attempts[0].reply
	size := int32(len(reply.Entry))
	if last := p.entrySize.Load(); size > last || size < last-last/4 {
		// One large entry says little about the next, so the estimate grows only by doubling.
		p.entrySize.Store(min(size, max(2*last, 1024)))
	}
	if clock := p.clock.Load(); !f.PlainRead && (clock == nil || f.sent.Sub(clock.sent) > maxClockAge/8) {
		p.clock.Store(&clockSample{reply.Now, f.sent, monotime.Now()})
	}
}
