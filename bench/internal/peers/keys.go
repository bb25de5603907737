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

// An order lists ids to read, round and round. Its length makes the index a mask.
type order [1 << 16]int32

func newOrder(next func() int) *order {
	o := new(order)
	for i := range o {
		o[i] = int32(next())
	}
	return o
}

// inTurn goes through all keys, so that goroutines seldom share a read. It starts in the middle, or
// a short turn would mostly read the first few, which sturdyc has in L1.
func inTurn(keys int) *order {
	n := keys / 2
	return newOrder(func() int { n++; return n % keys })
}

// reading returns the op that reads keys in an order, and checks each answer.
func reading[K comparable](ctx context.Context, get loader.Func[K, row.Row], keys []K, o *order) measure.Op {
	return func(n int) error {
		id := o[n&(len(o)-1)]
		r, err := get(ctx, keys[id])
		if err != nil {
			return err
		}
		return r.Check(int64(id))
	}
}

// A source is a loader that counts its loads, and can be shut to prove that
// what is timed as a hit is one.
type source struct {
	loads atomic.Int64
	shut  atomic.Bool
}

var errNotAHit = errors.New("a read that should have been a hit reached the loader")

func (s *source) byID(ctx context.Context, id int64) (row.Row, error) {
	s.loads.Add(1)
	if s.shut.Load() {
		return row.Row{}, errNotAHit
	}
	return row.Load(ctx, id)
}

func (s *source) byKey(ctx context.Context, key string) (row.Row, error) {
	return s.byID(ctx, idOf(key))
}

// fill repeats pass until it loads nothing, since some caches store in the
// background, and then shuts the source.
func (s *source) fill(pass func() error) error {
	const passes = 20
	for range passes {
		if err := pass(); err != nil {
			return err
		}
		if s.loads.Swap(0) == 0 {
			s.shut.Store(true)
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

// hitting enters a library with its keys cached. The timed reads get readCtx.
func (b *bench) hitting(readCtx context.Context, lib library, s setup, goroutines int, o *order) contender {
	return contender{lib.name, func(ctx context.Context) (turn, error) {
		var src source
		s.prefix = b.Redis.NewPrefix()
		s.load = src.byKey
		c, err := lib.open(b, s)
		if err != nil {
			return nil, err
		}
		keys := c.keys(b.scale(hitKeys))
		return b.looping(goroutines, 1, reading(readCtx, c.get, keys, o)), cacheAll(ctx, &src, c.get, keys)
	}}
}
