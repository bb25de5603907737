package syncx

import (
	"math/bits"
	"runtime"
	"sync/atomic"
	"unsafe"
)

const (
	stripesPerCore = 8
	cacheLine      = 64
	minStackBits   = 11 // No goroutine's stack is smaller than 2 KiB.
	fibonacciHash  = 0x9e3779b97f4a7c15
)

// A Counter spreads its count over stripes, each on its own cache line, so that goroutines on
// different cores seldom contend. It is safe for concurrent use.
//
// The counter of xsync finds its stripe through a sync.Pool, which makes an L1 hit about a sixth
// slower (go run ./bench peers -only l1).
type Counter struct {
	stripes []stripe
	shift   int // Shifting a hash right by this much gives the index of a stripe.
}

type stripe struct {
	count atomic.Uint64
	_     [cacheLine - 8]byte
}

// NewCounter returns a Counter at zero.
func NewCounter() Counter {
	indexBits := bits.Len(uint(stripesPerCore*runtime.GOMAXPROCS(0) - 1))
	return Counter{stripes: make([]stripe, 1<<indexBits), shift: 64 - indexBits}
}

// Inc adds one. The address of a goroutine's stack picks its stripe, so a goroutine tends to keep
// to one stripe.
func (c *Counter) Inc() {
	var onStack byte
	hash := uint64(uintptr(unsafe.Pointer(&onStack))>>minStackBits) * fibonacciHash
	c.stripes[hash>>c.shift].count.Add(1)
}

// Value returns the count.
func (c *Counter) Value() (sum uint64) {
	for i := range c.stripes {
		sum += c.stripes[i].count.Load()
	}
	return sum
}
