package faults

// This file is the part of the workload that checks derived values. Nothing ever writes to the
// cache of pairs, so a pair stays right only by following the rows that it was built from.

import (
	"context"
	"math/rand/v2"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
)

// A pair is built from one row of each cache.
type pair [caches]row

// rowOfPair returns the key of the row that a pair has from the cache with index i.
func rowOfPair(key, i int) int { return i*keysPerCache + key }

// readPair reads one pair, and records that as a read of each of its rows.
func (w *workload) readPair(rng *rand.Rand) {
	key := someKeys(rng, 1)[0] % keysPerCache
	events := make([]*history.Event, caches)
	for i := range events {
		events[i] = w.beginRead(rowOfPair(key, i), history.FlagDerived)
	}
	ctx, wasStale := cache.TrackStale(context.Background())
	p, err := w.pairs.GetOrLoad(ctx, key, w.buildPair)
	rows := make(map[int]row)
	for _, r := range p {
		rows[r.Key] = r
	}
	_ = w.finishRead(ctx, events, rows, wasStale(), err)
}

func (w *workload) buildPair(ctx context.Context, key int) (p pair, _ error) {
	for i := range p {
		rows, err := w.readRows(ctx, rowOfPair(key, i))
		if err != nil {
			return p, err
		}
		p[i] = rows[rowOfPair(key, i)]
	}
	return p, nil
}
