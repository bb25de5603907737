package deepcopy

import (
	"slices"
	"unsafe"
)

const (
	maxScanned = 8       // A walk with more replicas than this looks them up in a map.
	maxReused  = 1 << 10 // A walk with more replicas than this is not worth clearing.
	maxRounds  = 4       // Slices that overlap give a value two places, so its pointers would move for ever.
	maxDepth   = 1000    // Pointers deeper than this wait, so that a long list needs no deep stack.
)

// A walk is one copy in the making. It remembers what it has copied, so that cycles end and two
// references to one thing lead to one copy.
type walk struct {
	replicas []replica
	index    map[origin]int // It has the positions in replicas, once there are over maxScanned.

	// misplaced means that a pointer's target was copied alone, and then found inside another
	// value, as the root of a container/list is. Another round, over the same replicas, points to
	// the right place.
	misplaced bool
	round     int

	depth     int
	postponed []target

	locked    []any // These are the mutexes that the walk holds.
	impatient bool  // It has waited for a mutex in vain, and waits for no other.
	abandoned bool  // It has left out a struct that it could not lock.
}

// An origin is a part of the source.
type origin struct {
	at     unsafe.Pointer
	plan   *plan // It stands for the part's type.
	length int   // It is that of a slice, or alone for the target of a pointer.
}

const alone = -1

// A replica is the memory that stands for an origin in the copy.
type replica struct {
	origin
	copy  unsafe.Pointer // It is nil until that memory is allocated.
	round int            // It is the last in which that memory was filled.
}

// A target is what a pointer leads to, in the copy and in the source.
type target struct {
	plan     *plan
	dst, src unsafe.Pointer
}

// run completes the copy at dst of the value at src.
func (w *walk) run(p *plan, dst, src unsafe.Pointer) {
	for range maxRounds {
		w.round++
		w.misplaced = false
		p.copy(w, dst, src)
		for len(w.postponed) > 0 {
			next := w.postponed[0]
			w.postponed = w.postponed[1:]
			w.follow(next)
		}
		if !w.misplaced {
			return
		}
	}
}

// reset forgets the last copy, and reports whether w is small enough to be used again.
func (w *walk) reset() bool {
	if len(w.replicas) > maxReused {
		return false
	}
	if len(w.replicas) > 0 {
		clear(w.replicas)
		clear(w.index)
		w.replicas = w.replicas[:0]
		w.postponed = nil
	}
	w.impatient = false
	w.abandoned = false
	return true
}

// follow copies the target of a pointer.
func (w *walk) follow(t target) {
	if w.depth == maxDepth {
		w.postponed = append(w.postponed, t)
		return
	}
	w.depth++
	t.plan.into(w, t.dst, t.src)
	w.depth--
}

// replicaOf returns o's replica, which is new if o has none. The pointer is valid until the next
// call.
func (w *walk) replicaOf(o origin) *replica {
	if i := w.find(o); i >= 0 {
		return &w.replicas[i]
	}
	w.replicas = append(w.replicas, replica{origin: o})
	if len(w.replicas) > maxScanned {
		if w.index == nil {
			w.index = make(map[origin]int)
		}
		for i := len(w.index); i < len(w.replicas); i++ {
			w.index[w.replicas[i].origin] = i
		}
	}
	return &w.replicas[len(w.replicas)-1]
}

func (w *walk) find(o origin) int {
	if len(w.replicas) <= maxScanned {
		return slices.IndexFunc(w.replicas, func(r replica) bool { return r.origin == o })
	}
	if i, found := w.index[o]; found {
		return i
	}
	return -1
}

// claim reports whether r has yet to be filled in this round, which the caller must then do.
func (w *walk) claim(r *replica) bool {
	unfilled := r.round != w.round
	r.round = w.round
	return unfilled
}

// settle notes that pointers to src are to lead to dst.
func (w *walk) settle(p *plan, dst, src unsafe.Pointer) {
	r := w.replicaOf(origin{src, p, alone})
	if r.copy != nil && r.copy != dst {
		w.misplaced = true
	}
	r.copy = dst
	r.round = w.round
}
