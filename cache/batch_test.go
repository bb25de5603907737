package cache_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

func (in *instance) goReadMany(keys ...string) <-chan error {
	return Go(func() error {
		values, err := in.GetOrLoadMany(ctx, keys, in.fleet.db.loadMany)
		if err == nil && len(values) != len(keys) {
			return fmt.Errorf("got %d values for %d keys", len(values), len(keys))
		}
		return err
	})
}

func TestBatchLoadsOnlyTheMisses(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, b := f.start(options{}), f.start(options{})
		Must(t, a.Set(ctx, "l1", 1))
		Must(t, b.SetMany(ctx, map[string]int{"l2": 2, "other": 0}))
		var requested []string
		load := a.WrapMany(func(_ context.Context, keys []string) (map[string]int, error) {
			requested = append(requested, keys...)
			return map[string]int{"new": 3, "not requested": 4}, nil
		})
		for range 2 {
			values, err := load(ctx, []string{"l1", "new", "l2", "absent", "new"})
			Equal(t, "values", fmt.Sprint(values, err), "map[l1:1 l2:2 new:3] <nil>")
		}
		Equal(t, "loaded", fmt.Sprint(requested), "[new absent]")
		s := a.Stats()
		// The extra read is the one that start makes.
		Equal(t, "each key counted once", s.LocalHits+s.RemoteHits+s.Misses, 8+1)

		values, err := b.GetMany(ctx, []string{"new", "absent", "not requested"})
		Equal(t, "GetMany", fmt.Sprint(values, err), "map[new:3] <nil>")
		f.db.setDown(true)
		values, err = b.GetOrLoadMany(ctx, []string{"l1", "failing"}, f.db.loadMany)
		wantError(t, err, errLoad)
		Equal(t, "resolved despite the error", fmt.Sprint(values), "map[l1:1]")
	})
}

func TestBatchStoresTheKeysItLockedBeforeItWaitsForOthers(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, b := f.start(options{}), f.start(options{MaxLoads: 1})
		theirs := a.holdLoad("theirs")
		batch := b.goReadMany("theirs", "ours")
		Eventually(t, "the batch's own key is stored", func() bool { return f.inL2("ours") })
		Equal(t, "a read of the batch's own key", b.read("ours"), 0)
		theirs.finish(nil)
		Must(t, Receive(t, batch))
		Equal(t, "batches", fmt.Sprint(f.db.batches), "[[ours]]")
	})
}

func TestOverlappingBatchesLoadEachKeyOnce(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := options{MaxBatch: 16, MaxLoads: 2, LockLease: time.Minute}
		instances := []*instance{f.start(opts), f.start(opts), f.start(opts)}
		random, keys := rand.New(rand.NewPCG(1, 2)), numbered(200)
		var reads []<-chan error
		for i := range 60 {
			random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
			in, single := instances[i%3], keys[199]
			batch := slices.Clone(keys[:1+random.IntN(50)])
			reads = append(reads, in.goReadMany(batch...), Go(func() error { return in.tryRead(single).err }))
		}
		for _, read := range reads {
			Must(t, Receive(t, read))
		}
		for key, loads := range f.db.loads {
			Equal(t, "loads of "+key, loads, 1)
		}
	})
}

func TestHugeBatch(t *testing.T) {
	f := realServer(t)
	keys := numbered(100_000)
	for range 2 {
		client, err := cache.NewClient(f.admin, cache.ClientOptions{Prefix: f.prefix, Timeout: f.timeout})
		Must(t, err)
		defer client.Close()
		c, err := cache.New(client, "c", options{TTL: time.Hour, LockLease: time.Minute, MaxLag: time.Minute})
		Must(t, err)
		values, err := c.GetOrLoadMany(ctx, keys, f.db.loadMany)
		Must(t, err)
		Equal(t, "values", len(values), len(keys))
		Equal(t, "calls of the loader", len(f.db.batches), 200)
	}
}

func TestCoalescedMissesShareAQuery(t *testing.T) {
	f := oneServer(t)
	get := f.start(options{}).Wrap(loader.Coalesce(f.db.loadMany, loader.CoalesceOptions{MaxBatch: 20, Window: time.Hour}))
	var reads []<-chan error
	for _, key := range numbered(20) {
		reads = append(reads, Go(func() error {
			_, err := get(ctx, key)
			return err
		}))
	}
	for _, read := range reads {
		Must(t, Receive(t, read))
	}
	Equal(t, "queries", len(f.db.batches), 1)
}

func TestNotFoundFromABatchIsNotAbsenceOfAll(t *testing.T) {
	f := oneServer(t)
	_, err := f.start(options{}).GetOrLoadMany(ctx, numbered(2), func(context.Context, []string) (map[string]int, error) {
		return nil, cache.ErrNotFound
	})
	wantErrorText(t, err, "leave absent keys out")
	Equal(t, "cached", f.inL2("0"), false)
}

func TestBatchLoadersThatReadEachOthersKeys(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{LoadTimeout: time.Hour, LockLease: 500 * time.Millisecond})
	var loading sync.WaitGroup
	loading.Add(2)
	batch := func(wanted string, keys ...string) <-chan error {
		return Go(func() error {
			_, err := a.GetOrLoadMany(ctx, keys, func(ctx context.Context, keys []string) (map[string]int, error) {
				loading.Done()
				loading.Wait()
				if _, err := a.GetOrLoad(ctx, wanted, f.db.load); err != nil {
					return nil, err
				}
				return f.db.loadMany(ctx, keys)
			})
			return err
		})
	}
	first := batch("parent 1", "child 1", "parent 2")
	second := batch("parent 2", "child 2", "parent 1")
	Must(t, Receive(t, first))
	Must(t, Receive(t, second))
}
