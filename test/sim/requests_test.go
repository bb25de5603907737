package sim

// This file makes single reads and writes of the cache of rows, and records them.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
	"github.com/corral/corral/loader"
)

// A waitLimit is how long a caller waits before its context ends. Zero means no limit.
type waitLimit struct {
	time.Duration
	isDeadline bool // The context has a deadline. Otherwise it is cancelled without warning.
}

// isIdle reports whether the plan has no reads for the instance at this time.
func (in *instance) isIdle() bool {
	now := in.now()
	return in.goesIdle && in.plan.Idle.Start < now && now < in.plan.Idle.End
}

// read makes and records one read. If its loader runs, the load lasts for takes.
func (in *instance) read(name string, keys []int, takes time.Duration, wait waitLimit) {
	if in.isIdle() {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	switch {
	case wait.Duration == 0:
	case wait.isDeadline:
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, wait.Duration)
		defer stop()
	default:
		defer time.AfterFunc(wait.Duration, cancel).Stop()
	}
	_ = in.readUnder(ctx, &call{kind: history.KindRead, name: name, keys: keys, waitLimit: wait}, takes)
}

// readUnder makes and records the read c. The context must end as c's waitLimit says.
func (in *instance) readUnder(ctx context.Context, c *call, takes time.Duration) error {
	if !in.open(c, func() {}) {
		return errDead
	}
	ctx, wasStale := cache.TrackStale(ctx)
	load := func(ctx context.Context, keys []int) (map[int]row, error) { return in.load(ctx, keys, c, takes) }

	var rows map[int]row
	var err error
	switch c.name {
	case "GetOrLoad":
		rows, err = getOrLoadOne(ctx, in.cache, c.keys[0], load)
	case "GetOrLoadMany":
		rows, err = in.cache.GetOrLoadMany(ctx, c.keys, load)
	case "Get":
		one, found, getErr := in.cache.Get(ctx, c.keys[0])
		err = getErr
		if found {
			rows = map[int]row{c.keys[0]: one}
		}
	case "GetMany":
		rows, err = in.cache.GetMany(ctx, c.keys)
	}
	in.whileAlive(func() {
		c.End = in.now()
		c.rows = rows
		c.err = err
		c.wasStale = wasStale()
		if ctx.Err() != nil {
			c.cancelledAt = c.Start + c.waitLimit.Duration
		}
	})
	return err
}

// getOrLoadOne calls GetOrLoad, with the loader and the results that GetOrLoadMany would have.
func getOrLoadOne[V any](ctx context.Context, c *cache.Cache[int, V], key int, load loader.BatchFunc[int, V]) (map[int]V, error) {
	value, err := c.GetOrLoad(ctx, key, func(ctx context.Context, key int) (V, error) {
		values, err := load(ctx, []int{key})
		if _, found := values[key]; err == nil && !found {
			err = cache.ErrNotFound
		}
		return values[key], err
	})
	switch {
	case err == nil:
		return map[int]V{key: value}, nil
	case errors.Is(err, cache.ErrNotFound):
		return nil, nil
	}
	return nil, err
}

// write commits a new version of every key that the named write affects, and then makes that write
// on the cache.
func (in *instance) write(name string, keys []int) {
	c := in.plan.newWrite(name, keys)
	if in.open(c, func() { in.commitLocked(c, in.plan.someSourceLag(in.plan.replicaLag())) }) {
		in.endWrite(c, in.send(context.Background(), c))
	}
}

// newWrite returns the named write of keys, with all the keys that it affects.
func (p plan) newWrite(name string, keys []int) *call {
	c := &call{kind: history.KindWrite, name: name, keys: keys}
	tags := tagsOf(keys[0])
	reach := func(reached func(key int) bool) {
		c.keys = nil
		c.flags = history.FlagWide
		for key := range keyCount {
			if reached(key) {
				c.keys = append(c.keys, key)
			}
		}
	}
	switch {
	case name == "Set":
		c.keys = keys[:1]
		c.flags = history.FlagSet
	case name == "SetMany":
		c.flags = history.FlagSet
	case name == "Clear":
		reach(func(int) bool { return true })
	case name == "DeleteTags" && p.Tags && tags != nil:
		c.tag = tags[len(keys)-1]
		reach(func(key int) bool { return slices.Contains(tagsOf(key), c.tag) })
	default:
		c.name = "Delete"
	}
	return c
}

// send makes the write c on the cache.
func (in *instance) send(ctx context.Context, c *call) error {
	switch c.name {
	case "Set":
		return in.cache.Set(ctx, c.keys[0], c.rows[c.keys[0]])
	case "SetMany":
		return in.cache.SetMany(ctx, c.rows)
	case "Clear":
		return in.cache.Clear(ctx)
	case "DeleteTags":
		return in.cache.DeleteTags(ctx, c.tag)
	}
	return in.cache.Delete(ctx, c.keys...)
}

func (in *instance) endWrite(c *call, err error) {
	in.whileAlive(func() {
		c.End = in.now()
		c.err = err
	})
}
