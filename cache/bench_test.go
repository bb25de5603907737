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

var benchUser = User{ID: 1, Name: strings.Repeat("n", 280)}

func benchLoad[K comparable](context.Context, K) (User, error) { return benchUser, nil }

func benchCache[K comparable](b *testing.B, client *cache.Client, name string, opts cache.Options[K, User]) *cache.Cache[K, User] {
	opts.TTL = time.Hour
	c, err := cache.New(client, name, opts)
	Must(b, err)
	b.ReportAllocs()
	return c
}

func benchGetter[K comparable](b *testing.B, opts cache.Options[K, User]) loader.Func[K, User] {
	return benchCache(b, connect(b, Real(b)), "bench", opts).Wrap(benchLoad)
}

// benchDerivedGetter reads a cache whose loader reads 20 keys of another cache.
func benchDerivedGetter(b *testing.B) loader.Func[int, User] {
	client := connect(b, Real(b))
	getInput := benchCache(b, client, "inner", cache.Options[int, User]{}).Wrap(benchLoad)
	return benchCache(b, client, "outer", cache.Options[int, User]{}).Wrap(func(ctx context.Context, key int) (User, error) {
		for i := range 20 {
			if _, err := getInput(ctx, key+i); err != nil {
				return User{}, err
			}
		}
		return benchUser, nil
	})
}

func benchHits[K comparable](b *testing.B, get loader.Func[K, User], keyOf func(int) K, goroutines int) {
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
	b.Run("string", func(b *testing.B) { benchHits(b, benchGetter(b, cache.Options[string, User]{}), strconv.Itoa, 0) })
	b.Run("integer", func(b *testing.B) { benchHits(b, benchGetter(b, cache.Options[int, User]{}), identity, 0) })
	b.Run("parallel", func(b *testing.B) { benchHits(b, benchGetter(b, cache.Options[int, User]{}), identity, 1) })
	b.Run("derived", func(b *testing.B) { benchHits(b, benchDerivedGetter(b), identity, 0) })
}

func BenchmarkL2Hit(b *testing.B) {
	b.Run("alone", func(b *testing.B) {
		benchHits(b, benchGetter(b, cache.Options[int, User]{LocalBytes: -1}), identity, 0)
	})
	b.Run("crowd", func(b *testing.B) {
		benchHits(b, benchGetter(b, cache.Options[int, User]{LocalBytes: -1}), identity, 128)
	})
}

func BenchmarkColdMiss(b *testing.B) {
	get := benchGetter(b, cache.Options[int, User]{})
	for key := 0; b.Loop(); key++ {
		_, _ = get(ctx, key)
	}
}

func BenchmarkDelete(b *testing.B) {
	c := benchCache(b, connect(b, Real(b)), "bench", cache.Options[int, User]{})
	for key := 0; b.Loop(); key++ {
		_ = c.Delete(ctx, key)
	}
}
