package follow_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// A blocker blocks the calls that are given the key "hang", until it is released.
type blocker struct {
	blocked  atomic.Int32
	released context.Context
	release  context.CancelFunc
}

func newBlocker(t *testing.T) *blocker {
	block := new(blocker)
	block.released, block.release = context.WithCancel(t.Context())
	return block
}

func (b *blocker) call(key string) string {
	if key == "hang" {
		b.blocked.Add(1)
		<-b.released.Done()
	}
	return key
}

func (b *blocker) rule(c *cache.Cache[string, string]) follow.Rule {
	return follow.KeysFunc(c, "t", func(row follow.Row) ([]string, error) {
		return []string{b.call(row.Text("a"))}, nil
	})
}

func TestHungRuleClearsItsCacheAndRecovers(t *testing.T) {
	for _, hanging := range []string{"rule", "KeyFunc"} {
		synctest.Test(t, func(t *testing.T) {
			block, s := newBlocker(t), newFakeSource()
			c := newCache(t, nil, cache.Options[string, string]{MaxLag: time.Hour, KeyFunc: block.call})
			rule := follow.Keys(c, "t", "a")
			if hanging == "rule" {
				rule = block.rule(c)
			}
			f := start(t, s, shop, rule)
			Must(t, c.Set(t.Context(), "bystander", ""))
			began := time.Now()
			for range 100 {
				s.insert(t, "hang")
			}
			Equal(t, "the time for 100 transactions", time.Since(began), 3*time.Second)
			Equal(t, "left after the hang", has(t, c, "bystander"), false)
			s.finishPass(t, source.TableState{})
			Equal(t, "Status statusContains why", statusContains(f, "has not returned within 3s"), true)

			time.Sleep(6 * time.Second) // The first call never returns.
			s.finishPass(t, source.TableState{})
			Equal(t, "a lone instance leads", f.Status().Leader, true)
			Must(t, c.SetMany(t.Context(), map[string]string{"k": "", "bystander": ""}))
			s.insert(t, "k")
			Equal(t, "left after recovery", [2]bool{has(t, c, "k"), has(t, c, "bystander")}, [2]bool{false, true})
		})
	}
}

func TestAbandonedCallsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		block, s := newBlocker(t), newFakeSource()
		c := newCache(t, nil, cache.Options[string, string]{MaxLag: time.Hour})
		start(t, s, shop, block.rule(c))
		for range 2 * follow.MaxAbandoned {
			s.insert(t, "hang")
			time.Sleep(follow.MaxRuleBackoff)
		}
		Equal(t, "calls left running", block.blocked.Load(), follow.MaxAbandoned)

		block.release()
		synctest.Wait()
		Must(t, c.Set(t.Context(), "bystander", ""))
		s.insert(t, "k")
		Equal(t, "left once they have returned", has(t, c, "bystander"), true)
	})
}

func TestCloseNeitherWaitsForAHungRuleNorClears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		block, s := newBlocker(t), newFakeSource()
		c := newCache(t, nil, cache.Options[string, string]{MaxLag: time.Hour})
		f := start(t, s, shop, block.rule(c))
		Must(t, c.Set(t.Context(), "bystander", ""))
		var delivery error
		s.deliver <- func(sink source.Sink) {
			changes := sink.Begin()
			changes.Row(0, nil, exactRow("hang"))
			delivery = sink.Deliver(changes)
		}
		synctest.Wait()
		began := time.Now()
		closed := Go(f.Close)
		Receive(t, s.delivered)
		Must(t, Receive(t, closed))
		Equal(t, "the time to close", time.Since(began), 0)
		Equal(t, "what the source is told", delivery, follow.ErrClosed)
		Equal(t, "left", has(t, c, "bystander"), true)
	})
}

// A lateBarrier is a source whose barriers are reached just as their context ends.
type lateBarrier struct {
	*fakeSource
	source.Term
	confirmed atomic.Bool
}

func (l *lateBarrier) Open(source.Plan) (source.Database, error) { return l, nil }
func (l *lateBarrier) Confirm(string)                            { l.confirmed.Store(true) }

func (l *lateBarrier) Lead(ctx context.Context, sink source.Sink) (_ source.Term, err error) {
	l.Term, err = l.fakeSource.Lead(ctx, sink)
	return l, err
}

func (l *lateBarrier) Barrier(ctx context.Context) (source.BarrierResult, error) {
	l.atBarrier <- struct{}{}
	<-ctx.Done()
	return source.BarrierResult{Position: "here", Tables: []source.TableState{{}}}, nil
}

// A barrier that is reached after Close may be past a row whose rule Close interrupted.
func TestBarrierThatIsReachedAfterCloseIsNotConfirmed(t *testing.T) {
	src := &lateBarrier{fakeSource: newFakeSource()}
	f, err := follow.Start(src, shop, follow.All(newCache(t, nil, cache.Options[int, string]{}), "t"))
	Must(t, err)
	Receive(t, src.atBarrier)
	Must(t, f.Close())
	Equal(t, "confirmed", src.confirmed.Load(), false)
}

type blockedWriter struct{ until context.Context }

func (w blockedWriter) Write(p []byte) (int, error) {
	<-w.until.Done()
	return len(p), nil
}

func TestBlockedLoggerStopsNoPass(t *testing.T) {
	t.Parallel()
	logger := slog.New(slog.NewTextHandler(blockedWriter{t.Context()}, nil))
	client, err := cache.NewClient(Real(t).Client(t), cache.ClientOptions{Timeout: 20 * time.Second, Logger: logger})
	Must(t, err)
	s := newFakeSource()
	f := start(t, s, shop, follow.All(newCache(t, client, cache.Options[int, string]{}), "t"))
	s.finishPasses(t)
	mustSync(t, f)
}
