package cache

import (
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/deepcopy"
)

// DeepCopy returns the copy of v that a cache gives each caller by default. It is for use inside an
// [Options.Clone] of your own. It copies everything that v points to, including unexported fields
// and protobuf messages. Nil stays distinct from empty, cycles are kept, and two pointers to one
// value point to one copy. A mutex that is part of v comes out unlocked.
//
// Handles are shared with v: funcs, channels, pointers to mutexes, contexts, connections and
// loggers. So are values that are compared by address: time zones, elliptic curves, unique handles
// such as netip's, and anything held as an error. docs/values.md has the exact rules.
//
// It takes none of v's locks. Any number of goroutines may copy v, provided that none changes it.
func DeepCopy[V any](v V) V { return deepcopy.Of(v) }

// valueOf returns one caller's copy of e's value. It fails only if Options.Clone panics.
func (c *Cache[K, V]) valueOf(e *entry[V]) (v V, err error) {
	switch {
	case c.opts.Clone != nil:
		defer safecall.Recover(&err)
		return c.opts.Clone(e.value), nil
	case c.copier != nil && !e.uncopyable:
		c.copier.Copy(&v, &e.value)
		return v, nil
	}
	return e.value, nil
}

// valuesOf returns the caller's copies of the values that reads have found.
func (c *Cache[K, V]) valuesOf(reads []read[K, V]) (_ map[K]V, cloneErr error) {
	values := make(map[K]V, len(reads))
	for i := range reads {
		e := reads[i].entry
		if e == nil || e.absent {
			continue
		}
		v, err := c.valueOf(e)
		if err != nil {
			cloneErr = err
			continue
		}
		values[reads[i].key] = v
	}
	return values, cloneErr
}
