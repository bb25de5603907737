package cache_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

const uncommitted = 99

func loadUncommitted(context.Context, string) (int, error) { return uncommitted, nil }

func TestBypassNeitherReadsNorFillsTheCache(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{StaleIfError: time.Hour, StaleWhileRevalidate: math.MaxInt64})
	a.read("cached")
	underWay := a.holdLoad("loading")
	bypass := cache.Bypass(ctx)
	for _, key := range []string{"cached", "loading", "new"} {
		v, err := a.GetOrLoad(bypass, key, loadUncommitted)
		Equal(t, key, result{v, err}, result{value: uncommitted})
	}
	values, err := a.GetOrLoadMany(bypass, []string{"cached", "absent"}, func(context.Context, []string) (map[string]int, error) {
		return map[string]int{"cached": uncommitted}, nil
	})
	Equal(t, "a batch", fmt.Sprint(values, err), "map[cached:99] <nil>")
	_, ok, err := a.Get(bypass, "cached")
	Equal(t, "Get", fmt.Sprint(ok, err), "false <nil>")
	_, err = a.GetOrLoad(bypass, "cached", func(context.Context, string) (int, error) { return 0, errLoad })
	wantError(t, err, errLoad)
	_, err = a.GetOrLoad(bypass, "cached", func(context.Context, string) (int, error) { panic("in the loader") })
	Equal(t, "a panic is an error", err != nil, true)

	underWay.finish(nil)
	for _, key := range []string{"cached", "loading", "new", "absent"} {
		Equal(t, key+" afterwards", a.read(key), 0)
	}
	Equal(t, "Refreshes", a.Stats().Refreshes, 0)
}

func TestOthersDoNotJoinABypassingLoad(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{MaxLoads: 1})
	_, err := a.GetOrLoad(cache.Bypass(ctx), "k", func(inner context.Context, _ string) (int, error) {
		Equal(t, "another caller", Receive(t, a.goRead("k")), result{})
		return a.GetOrLoad(inner, "nested", loadUncommitted)
	})
	Must(t, err)
	Equal(t, "a nested read", a.read("nested"), 0)
}

func TestCoalesceKeepsATransactionToItself(t *testing.T) {
	t.Parallel()
	load := loader.Coalesce(func(_ context.Context, keys []string) (map[string]int, error) {
		return map[string]int{keys[0]: len(keys)}, nil
	}, loader.CoalesceOptions{Window: time.Hour, MaxBatch: 2})
	other, waiting := joinSignal()
	shared := Go(func() error {
		_, err := load(other, "a")
		return err
	})
	Receive(t, waiting)
	n, err := load(cache.Bypass(ctx), "b")
	Equal(t, "keys in its query", result{n, err}, result{value: 1})
	_, _ = load(ctx, "a2")
	_ = Receive(t, shared)
}

func TestWritesWaitForTheEndOfATransaction(t *testing.T) {
	ends := map[string]func() error{
		"commit": func() error { return nil },
		"error":  func() error { return errLoad },
		"panic":  func() error { panic(errLoad) },
	}
	for name, write := range map[string]func(context.Context, *instance) error{
		"Delete":     func(ctx context.Context, in *instance) error { return in.Delete(ctx, "k") },
		"Set":        func(ctx context.Context, in *instance) error { return in.Set(ctx, "k", uncommitted) },
		"DeleteTags": func(ctx context.Context, in *instance) error { return in.DeleteTags(ctx, "all") },
		"Clear":      func(ctx context.Context, in *instance) error { return in.Clear(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			f := oneServer(t)
			a := f.start(tagged(options{}))
			b := f.start(tagged(options{Strict: true}))
			for how, end := range ends {
				before := b.read("k")
				err := func() (err error) {
					defer func() {
						if r := recover(); r != nil {
							err = r.(error)
						}
					}()
					return cache.InTransaction(ctx, func(ctx context.Context) error {
						Must(t, cache.InTransaction(ctx, func(ctx context.Context) error { return write(ctx, a) }))
						v, err := a.GetOrLoad(ctx, "k", loadUncommitted)
						Equal(t, "inside", result{v, err}, result{value: uncommitted})
						Equal(t, "outside, before the commit", b.read("k"), before)
						f.db.commit("k")
						return end()
					})
				}()
				Equal(t, "it fails", errors.Is(err, errLoad), how != "commit")
				Equal(t, "after a "+how, b.read("k"), before+1)
			}
		})
	}
}

func TestContextThatOutlivesItsTransaction(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	var leaked context.Context
	Must(t, cache.InTransaction(ctx, func(ctx context.Context) error {
		leaked = ctx
		return nil
	}))
	a.read("k")
	f.db.commit("k")
	Must(t, a.Set(leaked, "k", uncommitted))
	Equal(t, "after a Set", a.read("k"), 1)
	Must(t, cache.InTransaction(leaked, func(ctx context.Context) error {
		Must(t, a.Delete(ctx, "k"))
		Equal(t, "before a later commit", a.read("k"), 1)
		f.db.commit("k")
		return nil
	}))
	Equal(t, "after it", a.read("k"), 2)
}

func TestNestedCallThatOutlastsTheOuterOne(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	deferred, commit := make(chan struct{}), make(chan struct{})
	var nested <-chan error
	Must(t, cache.InTransaction(ctx, func(ctx context.Context) error {
		nested = Go(func() error {
			return cache.InTransaction(ctx, func(ctx context.Context) error {
				err := a.Delete(ctx, "k")
				close(deferred)
				<-commit
				f.db.commit("k")
				return err
			})
		})
		<-deferred
		return nil
	}))
	a.read("k")
	close(commit)
	Must(t, Receive(t, nested))
	Equal(t, "after its commit", a.read("k"), 1)
}

func TestTransactionEndsDuringAnOutage(t *testing.T) {
	f := oneServer(t)
	a, b := f.start(options{}), f.start(options{})
	b.read("k")
	cancelled, cancel := context.WithCancel(ctx)
	err := cache.InTransaction(cancelled, func(ctx context.Context) error {
		f.db.commit("k")
		a.net.Reset(faultnet.All)
		defer cancel()
		return a.Delete(ctx, "k")
	})
	wantError(t, err, cache.ErrUnavailable)
	a.net.Heal()
	b.awaitValue("k", 1)
}
