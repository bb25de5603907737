package cache_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestHooksAndClientStats(t *testing.T) {
	type span struct{}
	f := oneServer(t)
	a := f.start(options{})
	loads, errs := make(chan string, 1), make(chan error, 100)
	a.client.AddHooks(cache.Hooks{
		OnLoad: func(ctx context.Context, load cache.LoadInfo) (context.Context, func(error)) {
			return context.WithValue(ctx, span{}, 5), func(err error) { loads <- fmt.Sprint(load, err) }
		},
		OnError: func(_ string, err error) {
			select {
			case errs <- err:
			default:
			}
		},
	})
	a.net.Reset(faultnet.All)
	v, _ := a.GetOrLoad(ctx, "k", func(ctx context.Context, _ string) (int, error) { return ctx.Value(span{}).(int), nil })
	Equal(t, "the hook's context", v, 5)
	Equal(t, "load", Receive(t, loads), "{c 1 false} <nil>")
	wantError(t, Receive(t, errs), cache.ErrUnavailable)
	all := a.client.Stats()
	Equal(t, "stats", [3]uint64{all.Loads, all.Caches["c"].Loads, all.RedisErrors}, [3]uint64{1, 1, 1})
}

func TestCloseFromAHook(t *testing.T) {
	a := oneServer(t).start(options{})
	closed := make(chan error, 1)
	a.client.AddHooks(cache.Hooks{OnLoad: func(ctx context.Context, _ cache.LoadInfo) (context.Context, func(error)) {
		closed <- a.client.Close()
		return ctx, nil
	}})
	read := Go(func() result { return a.tryRead("k") })
	Must(t, Receive(t, closed))
	Receive(t, read)
	wantError(t, a.Delete(ctx, "k"), cache.ErrClosed)
}

func TestRedisHookUntilItIsRemoved(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	var removed, kept atomic.Int64
	count := func(outages *atomic.Int64) cache.Hooks {
		return cache.Hooks{OnRedis: func(_ time.Duration, err error) {
			if errors.Is(err, cache.ErrUnavailable) {
				outages.Add(1)
			}
		}}
	}
	remove := a.client.AddHooks(count(&removed))
	a.client.AddHooks(count(&kept))
	remove()
	remove()
	a.net.Reset(faultnet.All)
	a.read("k")
	Equal(t, "the remaining hook saw the outage", kept.Load() > 0, true)
	Equal(t, "calls of the removed hook", removed.Load(), 0)
}

func TestHookMayCloseItsCache(t *testing.T) {
	a := oneServer(t).start(options{})
	a.client.AddHooks(cache.Hooks{OnLoad: func(ctx context.Context, _ cache.LoadInfo) (context.Context, func(error)) {
		_ = a.Close()
		return ctx, nil
	}})
	Receive(t, a.goRead("k"))
	newCache(t, a, "c", options{})
}

func TestOnWriteReportsEachWrite(t *testing.T) {
	a := oneServer(t).start(tagged(options{}))
	var reported []string
	a.client.AddHooks(cache.Hooks{OnWrite: func(ctx context.Context, write cache.WriteInfo) (context.Context, func(error)) {
		return ctx, func(err error) { reported = append(reported, fmt.Sprint(write, err != nil)) }
	}})
	a.read("k")
	for _, name := range []string{"Set", "Delete", "DeleteTags", "Clear"} {
		Must(t, writes[name](a))
	}
	Must(t, cache.InTransaction(ctx, func(ctx context.Context) error {
		Must(t, a.Set(ctx, "deferred", 1))
		return a.client.DeleteTags(ctx, "too")
	}))
	a.net.Reset(faultnet.All)
	_ = a.Delete(ctx, "failed")
	Equal(t, "writes", strings.Join(reported, "\n"), `{c [k] [] true false} false
{c [k] [] false false} false
{c [] [tag of k] false false} false
{c [] [] false true} false
{c [deferred] [too] false false} false
{c [failed] [] false false} true`)
}
