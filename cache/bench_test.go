package cache_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

func benchGetter[K comparable](b *testing.B, opts cache.Options[K, User]) loader.Func[K, User] {
	opts.TTL = time.Hour
	c, err := cache.New(connect(b, Real(b)), "bench", opts)
	Must(b, err)
	b.ReportAllocs()
	name := strings.Repeat("n", 280)
	return c.Wrap(func(context.Context, K) (User, error) { return User{ID: 1, Name: name}, nil })
}

func benchHits[K comparable](b *testing.B, opts cache.Options[K, User], keyOf func(int) K, goroutines int) {
	get := benchGetter(b, opts)
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.01, 1, 9999)
	keys := make([]K, 1<<14)
	for i := range keys {
		keys[i] = keyOf(int(zipf.Uint64()))
		_, _ = get(ctx, keys[i])
	}
	b.ResetTimer()
	if goroutines == 0 {
		for i := range b.N {
			_, _ = get(ctx, keys[i%len(keys)])
		}
		return
	}
	b.SetParallelism(goroutines)
	b.RunParallel(func(pb *testing.PB) {
		for i := rand.IntN(len(keys)); pb.Next(); i++ {
			_, _ = get(ctx, keys[i%len(keys)])
		}
	})
}

func identity(i int) int { return i }

func BenchmarkL1Hit(b *testing.B) {
	b.Run("string", func(b *testing.B) { benchHits(b, cache.Options[string, User]{}, strconv.Itoa, 0) })
	b.Run("integer", func(b *testing.B) { benchHits(b, cache.Options[int, User]{}, identity, 0) })
	b.Run("parallel", func(b *testing.B) { benchHits(b, cache.Options[int, User]{}, identity, 1) })
}

func BenchmarkL2Hit(b *testing.B) {
	b.Run("alone", func(b *testing.B) { benchHits(b, cache.Options[int, User]{LocalBytes: -1}, identity, 0) })
	b.Run("crowd", func(b *testing.B) { benchHits(b, cache.Options[int, User]{LocalBytes: -1}, identity, 128) })
}

func BenchmarkColdMiss(b *testing.B) {
	get := benchGetter(b, cache.Options[int, User]{})
	for key := 0; b.Loop(); key++ {
		_, _ = get(ctx, key)
	}
}
