package cache

import "github.com/corral/corral/internal/clone"

// DeepCopy is a ready-made [Options.Clone]. It copies all that v leads to, unexported
// fields and protobuf messages included. Nil stays apart from empty, cycles are kept,
// and two pointers to one value lead to one copy. A mutex comes out unlocked.
//
// What is known by its address is shared with v: time zones, unique handles such as
// netip's, anything held as an error, channels, funcs and unsafe pointers.
//
// It takes none of v's locks. Any number of goroutines may copy v, while none changes it.
func DeepCopy[V any](v V) V { return clone.Of(v) }
