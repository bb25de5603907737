package l1

import "sync/atomic"

const (
	ghostsPerItem = 8

	// A ghost entry is recent until a quarter of the cache's capacity has left after it for the
	// same reason. An entry's age is counted in steps, and that period lasts recentSteps.
	recentDivisor = 4
	recentSteps   = 16

	// A ghost entry has 14 bits of its key, 2 bits of exitReason, and the 16-bit step of its exit.
	fingerprintShift = 18
	reasonShift      = 16
	reasonMask       = 3
)

// An exitReason says why an item left L1.
type exitReason uint32

const (
	rejected exitReason = iota // The item was not admitted when it left the window.
	evicted                    // Ristretto admitted the item, and later evicted it.
	removed                    // A write or expiry removed the item, so space was not the cause.
	exitReasons
)

// ghosts remembers the keys that have left L1, each until another key overwrites its entry. It is
// safe for concurrent use: a lost update only causes a wrong guess.
type ghosts struct {
	entries     []atomic.Uint32
	exits       [exitReasons]atomic.Uint64
	recentExits uint64
}

func newGhosts(items int64) *ghosts {
	return &ghosts{entries: make([]atomic.Uint32, ghostsPerItem*items), recentExits: uint64(items / recentDivisor)}
}

// locate returns key's entry and fingerprint. The fingerprint is never 0, as an empty entry's is.
func (g *ghosts) locate(key uint64) (entry *atomic.Uint32, fingerprint uint32) {
	return &g.entries[key%uint64(len(g.entries))], uint32(key>>(32+fingerprintShift)) | 1
}

func (g *ghosts) step(exits uint64) uint16 { return uint16(exits * recentSteps / g.recentExits) }

func (g *ghosts) add(key uint64, reason exitReason) {
	entry, fingerprint := g.locate(key)
	step := g.step(g.exits[reason].Add(1))
	entry.Store(fingerprint<<fingerprintShift | uint32(reason)<<reasonShift | uint32(step))
}

// find reports whether key has been in L1, why it left, and whether it left recently.
func (g *ghosts) find(key uint64) (found bool, reason exitReason, recent bool) {
	entry, fingerprint := g.locate(key)
	ghost := entry.Load()
	if ghost>>fingerprintShift != fingerprint {
		return false, removed, false
	}
	reason = exitReason(ghost >> reasonShift & reasonMask)
	age := g.step(g.exits[reason].Load()) - uint16(ghost)
	return true, reason, age < recentSteps
}
