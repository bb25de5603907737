// Package clone makes deep copies. What a type needs is worked out once, since a cache copies at every hit.
//
// It is Corral's own because the copying libraries that were tried break time.Local or netip.Addr, or mishandle
// protobuf messages: they copy the descriptor tables, or race with a reader of the message.
package clone

import (
	"reflect"
	"sync"
	"unsafe"
)

// Of returns a deep copy of v, which it only reads. cache.DeepCopy has the rules.
func Of[V any](v V) V {
	if p := planOf(reflect.TypeFor[V]()); p.copy != nil {
		return by(p, v) // apart, or v would go to the heap on both paths
	}
	return v
}

func by[V any](p *plan, v V) V {
	pair := &struct{ dst, src V }{src: v}
	dst, src := reflect.ValueOf(&pair.dst).Elem(), reflect.ValueOf(&pair.src).Elem()
	w := walks.Get().(*walk)
	for range maxRounds {
		w.round, w.misplaced = w.round+1, false
		if p.copy(w, dst, src); !w.misplaced {
			break
		}
	}
	if len(w.made) <= maxReused {
		clear(w.made)
		walks.Put(w)
	}
	return pair.dst
}

const (
	maxReused = 1 << 10 // replicas of a pooled walk, which every later copy has to clear
	maxRounds = 4       // slices that overlap give a value two places, and never settle
)

var walks = sync.Pool{New: func() any { return &walk{made: make(map[origin]replica)} }}

// A walk is one copy in the making. It remembers what it has copied, so that cycles end and what was shared stays so.
type walk struct {
	made map[origin]replica
	// misplaced means that a pointer's target was copied alone, and then found inside another value, as the root of a
	// container/list is. Another round, over the same replicas, points to the right place.
	misplaced bool
	round     int
}

// An origin is a part of the source.
type origin struct {
	at     unsafe.Pointer
	plan   *plan // stands for its type
	length int   // of a slice; alone for the target of a pointer
}

const alone = -1

// A replica is the pointer, slice or map that stands for an origin in the copy.
type replica struct {
	value reflect.Value
	round int // in which it was filled
}

// replicaOf sets dst to o's replica, which it makes if there is none, and reports whether that must now be filled.
func (w *walk) replicaOf(o origin, dst reflect.Value, create func() reflect.Value) (fill bool) {
	r, found := w.made[o]
	if !found {
		r.value = create()
	}
	dst.Set(r.value)
	if fill = r.round != w.round; fill {
		r.round = w.round
		w.made[o] = r
	}
	return fill
}

// settle notes that pointers to src are to lead to dst.
func (w *walk) settle(p *plan, dst, src reflect.Value) {
	o := origin{unsafe.Pointer(src.UnsafeAddr()), p, alone}
	if r, found := w.made[o]; !found || r.value.Pointer() != dst.UnsafeAddr() {
		w.made[o], w.misplaced = replica{dst.Addr(), w.round}, w.misplaced || found
	}
}
