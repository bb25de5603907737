package deepcopy

import (
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

const (
	// maxScanned is the most replicas that a walk searches linearly. With more, it uses a map.
	maxScanned = 8
	// maxReused is the most replicas that are worth clearing so that the walk can be reused.
	maxReused = 1 << 10
	// maxRounds ends a walk over overlapping slices. They give one value two addresses in the copy,
	// so pointers to it would be redirected forever.
	maxRounds = 4
	// maxDepth is the deepest that a walk recurses through pointers. Deeper targets are postponed,
	// so that a long linked list needs no deep stack.
	maxDepth = 1000
)

// A walk is the state of one copy. It remembers what it has copied, so that cycles end and two
// references to one object lead to one copy.
type walk struct {
	replicas []replica
	index    map[origin]int // index has positions in replicas, once there are over maxScanned.

	// misplaced means that a pointer's target was copied separately, and later found inside another
	// value, as happens with the root of a container/list. The walk then runs another round over
	// the same replicas, to correct the pointers.
	misplaced bool
	round     int

	depth     int
	postponed []target

	locked       []any // locked has the mutexes that the walk holds.
	lockTimedOut bool  // After one wait for a mutex has timed out, the walk waits for no other.
	abandoned    bool  // The copy is incomplete, because a struct could not be locked.
}

// An origin identifies a pointer's target, a slice or a map in the original.
type origin struct {
	address unsafe.Pointer
	plan    *plan // plan stands for the type.
	length  int   // length is a slice's length, or pointee for a pointer's target.
}

const pointee = -1

// A replica is the memory that corresponds to an origin in the copy.
type replica struct {
	origin
	copy  unsafe.Pointer // copy is nil until the memory is allocated.
	round int            // round is the last round in which the memory was filled.
}

// A target is what a pointer leads to, in the copy and in the original.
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
	w.lockTimedOut = false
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

// replicaOf returns o's replica, and adds one if needed. The pointer is valid until the next call.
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

// startFilling reports whether r is still unfilled in this round. If so, the caller must fill it.
func (w *walk) startFilling(r *replica) bool {
	unfilled := r.round != w.round
	r.round = w.round
	return unfilled
}

// redirect records that pointers to src must lead to dst in the copy.
func (w *walk) redirect(p *plan, dst, src unsafe.Pointer) {
	r := w.replicaOf(origin{src, p, pointee})
	if r.copy != nil && r.copy != dst {
		w.misplaced = true
	}
	r.copy = dst
	r.round = w.round
}

// lockWait is how long a copy waits for a struct's mutex. It cannot wait forever, because the
// caller that is waiting for the copy may hold the mutex.
const lockWait = 100 * time.Millisecond

func mayBeMap(t reflect.Type) bool { return t.Kind() == reflect.Map || t.Kind() == reflect.Interface }

// underLock returns a copyFunc that runs inner while holding the struct's mutex in field lock. If
// the mutex stays locked, it reads the struct anyway, as an encoder would. But if the struct may
// have a map, it abandons the copy, since reading a map during a write ends the process.
func underLock(lock field, inner copyFunc, hasMap bool) copyFunc {
	return func(w *walk, dst, src unsafe.Pointer) {
		unlock, ok := w.lock(typeinfo.MutexIn(lock.plan.at(unsafe.Add(src, lock.offset))))
		switch {
		case ok:
			defer unlock()
		case hasMap:
			w.abandoned = true
			return
		}
		inner(w, dst, src)
	}
}

// lock locks mutex for reading, unless the walk already holds it.
func (w *walk) lock(mutex any) (unlock func(), ok bool) {
	if slices.Contains(w.locked, mutex) {
		return func() {}, true
	}
	release, ok := typeinfo.TryLock(mutex)
	for began := time.Now(); !ok && !w.lockTimedOut; {
		time.Sleep(time.Millisecond)
		w.lockTimedOut = time.Since(began) >= lockWait
		release, ok = typeinfo.TryLock(mutex)
	}
	if !ok {
		return nil, false
	}
	w.locked = append(w.locked, mutex)
	return func() {
		w.locked = slices.Delete(w.locked, len(w.locked)-1, len(w.locked))
		release()
	}, true
}
