package peers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/loader"
)

const (
	// hitKeys is how many keys the parts about hits read.
	hitKeys = 10_000
	// zipfExponent is as near to the classic 1 as math/rand allows.
	zipfExponent = 1.01
)

// zipf returns a repeatable series of ids below keys, in which 0 is the most frequent.
func zipf(seed uint64, keys int) func() int {
	z := rand.NewZipf(rand.New(rand.NewPCG(seed, 1)), zipfExponent, 1, uint64(keys-1))
	return func() int { return int(z.Uint64()) }
}

// A readOrder lists the IDs to read, cyclically. Its length is a power of two, so a mask wraps the
// index.
type readOrder [1 << 16]int32

func newOrder(next func() int) *readOrder {
	o := new(readOrder)
	for i := range o {
		o[i] = int32(next())
	}
	return o
}

// sequential goes through all keys in order, so that goroutines seldom share a read. It starts in
// the middle, because a short turn would otherwise mostly read the first few keys, which sturdyc
// has in L1.
func sequential(keys int) *readOrder {
	n := keys / 2
	return newOrder(func() int {
		n++
		return n % keys
	})
}

// readOp returns an operation that reads keys in the order o, and checks each result.
func readOp[K comparable](ctx context.Context, get loader.Func[K, row.Row], keys []K, o *readOrder) measure.Op {
	return func(n int) error {
		id := o[n&(len(o)-1)]
		r, err := get(ctx, keys[id])
		if err != nil {
			return err
		}
		return r.Check(int64(id))
	}
}

// A source is a loader that counts its loads. Once it is closed, every load fails, which proves
// that the reads timed as hits are hits.
type source struct {
	loads  atomic.Int64
	closed atomic.Bool
}

var errNotAHit = errors.New("a read that should have been a hit reached the loader")

func (s *source) byID(ctx context.Context, id int64) (row.Row, error) {
	s.loads.Add(1)
	if s.closed.Load() {
		return row.Row{}, errNotAHit
	}
	return row.Load(ctx, id)
}

func (s *source) byKey(ctx context.Context, key string) (row.Row, error) {
	return s.byID(ctx, idOf(key))
}

// fill repeats pass until it causes no load, and then closes the source. One pass is not enough,
// because some caches store in the background.
func (s *source) fill(pass func() error) error {
	const passes = 20
	for range passes {
		if err := pass(); err != nil {
			return err
		}
		if s.loads.Swap(0) == 0 {
			s.closed.Store(true)
			return nil
		}
	}
	return fmt.Errorf("it still misses after %d passes over the keys", passes)
}

// cacheAll reads keys through get, which loads from src, until all are hits.
func cacheAll[K comparable](ctx context.Context, src *source, get loader.Func[K, row.Row], keys []K) error {
	return src.fill(func() error {
		_, err := measure.Each(ctx, 16, len(keys), func(id int) error {
			_, err := get(ctx, keys[id])
			return err
		})
		return err
	})
}

// hitContender returns a contender that caches every key in lib, and then times reads of them under
// readCtx.
func (b *bench) hitContender(readCtx context.Context, lib library, s setup, goroutines int, o *readOrder) contender {
	return contender{lib.name, func(ctx context.Context) (turn, error) {
		var src source
		s.prefix = b.Redis.NewPrefix()
		s.load = src.byKey
		c, err := lib.open(b, s)
		if err != nil {
			return nil, err
		}
		keys := c.keys(b.scale(hitKeys))
		return b.loopTurn(goroutines, 1, readOp(readCtx, c.get, keys, o)), cacheAll(ctx, &src, c.get, keys)
	}}
}
