package cache_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover the writes that InTransaction makes before its end.

func TestWriterThatDiesAfterItsCommit(t *testing.T) {
	inTransaction := map[string]func(context.Context, *instance) error{
		"Delete":            func(ctx context.Context, in *instance) error { return in.Delete(ctx, "k") },
		"Set":               func(ctx context.Context, in *instance) error { return in.Set(ctx, "k", 1) },
		"DeleteTags":        func(ctx context.Context, in *instance) error { return in.DeleteTags(ctx, "tag of k") },
		"Clear":             func(ctx context.Context, in *instance) error { return in.Clear(ctx) },
		"Client.DeleteTags": func(ctx context.Context, in *instance) error { return in.client.DeleteTags(ctx, "tag of k") },
	}
	for name, write := range inTransaction {
		for _, openFor := range []time.Duration{200 * ms, 4 * replicaLag} {
			t.Run(fmt.Sprint(name, ", open for ", openFor), func(t *testing.T) {
				inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
					writer, reader := f.start(tagged(options{})), f.start(tagged(options{}))
					reader.read("k")
					err := cache.InTransaction(ctx, func(ctx context.Context) error {
						Must(t, write(ctx, writer))
						keepReading(openFor, func() { Equal(t, "before the commit", reader.read("k"), 0) })
						f.db.commit("k")
						return writer.client.Close()
					})
					wantError(t, err, cache.ErrClosed)
					time.Sleep(pastRecheck)
					Equal(t, "after ReplicaLag", reader.read("k"), 1)
				})
			})
		}
	}
}

func TestEarlyWritesEndWithTheirTransaction(t *testing.T) {
	inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		a := f.start(options{})
		reported := 0
		a.client.AddHooks(cache.Hooks{OnWrite: func(ctx context.Context, _ cache.WriteInfo) (context.Context, func(error)) {
			reported++
			return ctx, nil
		}})
		Must(t, cache.InTransaction(ctx, func(ctx context.Context) error {
			Must(t, a.Delete(ctx, "k"))
			time.Sleep(2*replicaLag + ms)
			return nil
		}))
		Equal(t, "writes that the hook saw", reported, 1)
		Must(t, a.Set(ctx, "k", 7))
		time.Sleep(2 * replicaLag)
		Equal(t, "a value that was Set afterwards", a.read("k"), 7)
	})
}

func TestTransactionWaitsForARepeatThatIsUnderWay(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{ReplicaLag: 200 * ms})
	finalWrite := make(chan struct{})
	a.client.AddHooks(cache.Hooks{OnWrite: func(ctx context.Context, _ cache.WriteInfo) (context.Context, func(error)) {
		return ctx, func(error) { close(finalWrite) }
	}})
	held := make(chan *faultnet.Rule, 1)
	ended := Go(func() error {
		return cache.InTransaction(ctx, func(ctx context.Context) error {
			err := a.Delete(ctx, "k")
			repeat := a.net.HoldRequest(faultnet.Script("delete"))
			<-repeat.Reached()
			held <- repeat
			return err
		})
	})
	Receive(t, finalWrite)
	elapse(100 * ms)
	Equal(t, "InTransaction has returned, while the repeat can still remove a value", len(ended), 0)
	Receive(t, held).Release()
	Must(t, Receive(t, ended))
}

func TestEarlyWriteWaitsForNoStrictInstance(t *testing.T) {
	f := oneServer(t)
	strict := f.start(options{Strict: true, MaxLag: time.Hour})
	writer := f.start(options{})
	strict.net.Cut(faultnet.All)
	Must(t, cache.InTransaction(ctx, func(ctx context.Context) error {
		defer strict.net.Heal()
		return Receive(t, Go(func() error { return writer.Delete(ctx, "k") }))
	}))
}

func TestNoEarlyWriteWithANegativeReplicaLag(t *testing.T) {
	inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		a := f.start(tagged(options{ReplicaLag: -1}))
		other := newCache(t, a, "other", options{})
		a.read("k")
		Must(t, cache.InTransaction(ctx, func(inner context.Context) error {
			Must(t, a.Delete(inner, "k"))
			Must(t, a.client.DeleteTags(inner, "tag of k"))
			Must(t, other.Delete(inner, "k"))
			keepReading(replicaLag, func() { a.read("k") })
			return nil
		}))
		Equal(t, "loads during the transaction", f.db.loadsOf("k"), 1)
	})
}
