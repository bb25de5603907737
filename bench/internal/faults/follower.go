package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/testenv/history"
)

// Each instance has two connection pools. An outbox shares the loaders' pool, as in a service that
// has only one. The writers represent other programs, and go on while the loaders' pool is blocked.
const (
	loaderConns = 4
	writerConns = 2
	writersName = "writers" // This is the writers' application_name.
)

var errDatabase = errors.New("the database failed")

// isDatabaseError reports whether a read failed because a query failed, in this instance or
// another.
func isDatabaseError(err error) bool {
	return errors.Is(err, errDatabase) || errors.Is(err, cache.ErrLoadFailed)
}

// follow makes the first cache follow the database by keys, and the second by tags. It also creates
// the cache of pages, which the blocked pool fault reads.
func (s *subject) follow(
	addr *databaseAddress, memory *shared, client *cache.Client, c [caches]*cache.Cache[int, row],
) (err error) {
	primaryPort := func() int { return int(memory.primaryPort.Load()) }
	if s.loaders, err = db.OpenServicePool(addr.Service, "loaders", loaderConns, primaryPort); err != nil {
		return err
	}
	if s.writers, err = db.OpenServicePool(addr.Service, writersName, writerConns, primaryPort); err != nil {
		return err
	}
	// The pages must stay cached through a blocked pool, even if a fault has just cleared them.
	if s.pages, err = cache.New(client, "pages", cache.Options[int, int]{TTL: ttl, MaxLag: pageMaxLag, ReplicaLag: -1}); err != nil {
		return err
	}
	source, err := addr.Follower.Source(addr.Feed, s.loaders.DB)
	if err != nil {
		return err
	}
	s.follower, err = follow.Start(source, follow.Options{Name: addr.Follower.Name},
		follow.Keys(s.pages, addr.Follower.Table(), "id"),
		follow.Keys(c[0], addr.Follower.Table(), "id"),
		follow.Tags(c[1], addr.Follower.Table(), func(r follow.Row) []string {
			key, _ := strconv.Atoi(r.Text("id"))
			return []string{tagOf(key)}
		}))
	return err
}

// reportLeader records in shared memory that this instance leads, and how far it has caught up. The
// parent uses this to pick the instance to kill, and to see when the fleet has recovered.
func (w *workload) reportLeader() {
	at := now()
	if status := w.follower.Status(); status.Leader && status.Err == nil {
		w.shared.leader.Store(uint32(w.process))
		w.shared.followedAt.Store(int64(at - status.Lag))
	}
}

// query reads rows from the database. It ignores cancellation, which would make the driver close
// the connection.
func (w *workload) query(ctx context.Context, keys []int) (map[int]row, error) {
	versions, err := w.loaders.Read(context.WithoutCancel(ctx), keys)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDatabase, err)
	}
	rows := make(map[int]row)
	for key, version := range versions {
		rows[key] = row{Key: key, Version: version}
	}
	return rows, nil
}

// updateSome commits new versions of some keys without invalidating any cache. A commit that
// reports an error may still have happened, so its events get no version, and no read is required
// to see it.
func (w *workload) updateSome(rng *rand.Rand) {
	keys := []int{rng.IntN(allKeys)}
	if rng.IntN(2) == 0 {
		keys = someKeys(rng, 1+rng.IntN(3))
	}
	events := make([]*history.Event, len(keys))
	for i, key := range keys {
		events[i] = w.begin(history.KindWrite, key, 0)
		w.shared.versions[key].Add(1)
	}
	versions, err := w.writers.Raise(context.Background(), keys...)
	if err == nil {
		for i, e := range events {
			e.Value = versions[i]
		}
	}
	w.finish(err, err, events...)
}
