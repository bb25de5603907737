package cache

import (
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/deepcopy"
)

// DeepCopy returns the copy of v that a cache gives each caller by default. It is for use inside an
// [Options.Clone] of your own. It copies all that v leads to, unexported fields and protobuf
// messages included. Nil stays apart from empty, cycles are kept, and two pointers to one value
// lead to one copy. A mutex that is part of v comes out unlocked.
//
// Handles are shared with v: funcs, channels, pointers to mutexes, contexts, connections and
// loggers. So is what is known by its address: time zones, elliptic curves, unique handles such as
// netip's, and anything held as an error. docs/values.md has the exact rules.
//
// It takes none of v's locks. Any number of goroutines may copy v, while none changes it.
func DeepCopy[V any](v V) V { return deepcopy.Of(v) }

// valueOf returns e's value for one caller. It fails only if Options.Clone panics.
func (c *Cache[K, V]) valueOf(e *entry[V]) (v V, err error) {
	switch {
	case c.opts.Clone != nil:
		defer safecall.Recover(&err)
		return c.opts.Clone(e.value), nil
	case c.copier != nil && !e.locked:
		c.copier.Copy(&v, &e.value)
		return v, nil
	}
	return e.value, nil
}

// valuesOf returns the values that reads have found, for their caller.
func (c *Cache[K, V]) valuesOf(reads []read[K, V]) (_ map[K]V, cloneErr error) {
	values := make(map[K]V, len(reads))
	for i := range reads {
		e := reads[i].entry
		if e == nil || e.absent {
			continue
		}
		if v, err := c.valueOf(e); err != nil {
			cloneErr = err
		} else {
			values[reads[i].key] = v
		}
	}
	return values, cloneErr
}
