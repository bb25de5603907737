package cache_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover promise 13 under races and faults.

// holdBuild starts a read of a page, and returns once its loader has read the inputs.
func (s *site) holdBuild(page string) (finish func() int) {
	built, release := make(chan struct{}), make(chan struct{})
	result := Go(func() int {
		v, _ := s.pages.GetOrLoad(ctx, page, func(ctx context.Context, page string) (int, error) {
			v, err := s.buildPage(ctx, page)
			close(built)
			<-release
			return v, err
		})
		return v
	})
	Receive(s.fleet.t, built)
	return func() int {
		close(release)
		return Receive(s.fleet.t, result)
	}
}

func TestWriteWhileThePageIsBeingBuilt(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
				s := f.start(tagged(options{})).withPages(options{})
				finish := s.holdBuild("k")
				f.db.commit("k")
				Must(t, write(s.instance))
				joiner := Go(func() int { return s.page("k") })
				synctest.Wait()
				Equal(t, "the read from before the write", finish(), 0)
				Equal(t, "a read that joined after the write", Receive(t, joiner), 1)
				Equal(t, "a later read, and the builds", fmt.Sprint(s.page("k"), f.buildsOf("k")), "1 2")
			})
		})
	}
}

func TestWriteBeforeAnInputIsReadCostsNoSecondBuild(t *testing.T) {
	inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(options{}).withPages(options{})
		s.pageBy("a+k", func(ctx context.Context, page string) (int, error) {
			_, _ = s.GetOrLoad(ctx, "a", f.db.load)
			s.update("k")
			return s.buildPage(ctx, page)
		})
		other := f.start(options{}).withPages(options{})
		Equal(t, "the pages, and the builds", fmt.Sprint(s.page("a+k"), other.page("a+k"), f.buildsOf("a+k")), "1 1 1")
	})
}

func TestNonStopWritesToAnInputStarveNobody(t *testing.T) {
	inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		writer := f.start(options{})
		var reads []<-chan int
		for range 3 {
			s := f.start(options{}).withPages(options{})
			outdatedAtOnce := func(ctx context.Context, page string) (int, error) {
				v, err := s.buildPage(ctx, page)
				writer.update("k")
				time.Sleep(7 * ms)
				return v, err
			}
			for range 5 {
				reads = append(reads, Go(func() int { return s.pageBy("k", outdatedAtOnce) }))
				time.Sleep(ms)
			}
		}
		for _, read := range reads {
			Receive(t, read)
		}
		Equal(t, "each instance builds twice at most", f.buildsOf("k") <= 6, true)
	})
}

func TestPageBuiltFromAnOldL1EntryIsNotServedOnceTheWriteIsKnown(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		opts := tagged(options{MaxLag: time.Hour})
		writer := f.start(opts).withPages(options{})
		late := f.start(opts).withPages(options{})
		late.read("k")
		late.net.DropMessages()
		polls := late.net.HoldRequest(func(args []string) bool {
			return faultnet.Script("poll")(args) && args[3] == f.logKey()
		})
		defer polls.Release()

		Must(t, write(writer.instance))
		Equal(t, "the page that the late instance stores", late.page("k"), 0)
		Equal(t, "the writer's page", writer.page("k"), 1)
	})
}

func TestDerivedValueIsBoundedByItsInputsMaxLag(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		opts := tagged(options{MaxLag: time.Second})
		unnotified := f.start(opts).withPages(options{MaxLag: time.Hour})
		cut := f.start(opts).withPages(options{MaxLag: time.Hour})
		unnotified.page("k")
		cut.page("k")
		unnotified.net.DropMessages()
		cut.net.Reset(faultnet.All)
		Must(t, write(f.start(opts)))
		elapse(opts.MaxLag)
		Equal(t, "an instance without notifications", unnotified.page("k"), 1)
		Equal(t, "an instance without Redis", cut.page("k"), 1)
	})
}

func TestStrictInputMakesTheDerivedValueStrict(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		opts := tagged(options{Strict: true, MaxLag: time.Second})
		reader := f.start(opts).withPages(opts)
		cut := f.start(opts).withPages(options{MaxLag: time.Hour})
		reader.page("k")
		cut.page("k")
		finish := cut.holdBuild("k+other")
		cut.net.Reset(faultnet.All)

		Must(t, write(f.start(tagged(options{}))))
		Equal(t, "a reader", reader.page("k"), 1)
		Equal(t, "a reader without Redis", cut.page("k"), 1)
		joinCtx, waiting := joinSignal()
		joiner := Go(func() string { return fmt.Sprint(cut.pages.GetOrLoad(joinCtx, "k+other", cut.buildPage)) })
		Receive(t, waiting)
		finish()
		Equal(t, "a read that joins an older build there", Receive(t, joiner), "1 <nil>")
	})
}

func TestFailedWriteEndsTheWritersDerivedValues(t *testing.T) {
	f := oneServer(t)
	opts := options{MaxLag: time.Hour}
	s := f.start(opts).withPages(opts)
	s.page("k")
	f.db.commit("k")

	s.net.Reset(faultnet.All)
	wantError(t, s.Delete(ctx, "k"), cache.ErrUnavailable)
	retry := s.net.HoldRequest(faultnet.Script("delete"))
	defer retry.Release()
	s.net.Heal()
	Receive(t, retry.Reached())
	Eventually(t, "Redis is reachable", func() bool { return s.client.Status().Reachable })
	wantErrorText(t, errors.New(s.inspectPage("k").NotServed), "has yet to reach Redis")
	Equal(t, "the page", s.page("k"), 1)
}

func TestNewcomerReplaysTheLogAsFarAsItReaches(t *testing.T) {
	f := realServer(t)
	s := f.start(options{ReplicaLag: -1}).withPages(options{})
	newcomerFinds := func(page string) bool {
		_, found, err := f.start(options{ReplicaLag: -1}).withPages(options{}).pages.Get(ctx, page)
		Must(t, err)
		return found
	}
	s.page("kept")
	s.page("k")
	s.update("k")
	Must(t, s.Delete(ctx, numbered(50_000)...)) // These take several pages of the log.
	Equal(t, "the page whose input was written", newcomerFinds("k"), false)
	Equal(t, "the other page", newcomerFinds("kept"), true)

	Must(t, s.Delete(ctx, numbered(50_000)...))
	Equal(t, "the page whose input's write has left the log", newcomerFinds("k"), false)
	s.page("kept")
	Equal(t, "builds, for the instance that has seen every write", f.buildsOf("kept"), 1)
}

func TestLostLogEndsDerivedValues(t *testing.T) {
	f := oneServer(t)
	opts := options{MaxLag: time.Second}
	s := f.start(opts).withPages(opts)
	s.page("k")
	f.db.commit("k")
	Must(t, f.admin.Del(ctx, f.logKey()).Err())
	_, found, err := f.start(opts).withPages(opts).pages.Get(ctx, "k")
	Equal(t, "a newcomer finds the page", fmt.Sprint(found, err), "false <nil>")
	s.awaitPage("k", 1)
}

func TestOwnWriteAheadOfAMissingRecordCostsNoSecondBuild(t *testing.T) {
	f := oneServer(t)
	opts := options{MaxLag: time.Hour}
	s, other := f.start(opts).withPages(opts), f.start(opts).withPages(opts)
	s.net.DropMessages()
	other.update("unrelated")
	s.update("k")
	s.page("k")
	Equal(t, "the page elsewhere", f.start(opts).withPages(opts).page("k"), 1)
	Equal(t, "builds", f.buildsOf("k"), 1)
}

func TestReadThatJoinsBeforeTheInstanceLearnsOfAWrite(t *testing.T) {
	f := oneServer(t)
	s := f.start(options{Strict: true, MaxLag: time.Second}).withPages(options{MaxLag: time.Hour})
	finish := s.holdBuild("k")
	s.net.Cut(faultnet.All)
	f.start(options{}).update("k") // The write returns once the lease of s has ended.
	joinCtx, waiting := joinSignal()
	joiner := Go(func() string { return fmt.Sprint(s.pages.GetOrLoad(joinCtx, "k", s.buildPage)) })
	Receive(t, waiting)
	s.net.Heal()
	s.awaitCurrent(time.Now())
	finish()
	Equal(t, "the read", Receive(t, joiner), "1 <nil>")
}

func TestDerivedEntryInL2NeedsItsInputsLog(t *testing.T) {
	t.Parallel()
	f := newFleet(t, SharedCluster(t))
	logNode := f.nodeOf(f.logKey())
	opts := options{Strict: true, MaxLag: time.Second}
	in := f.start(opts)
	// The cache of pages needs a name that puts its log and its entry on other nodes.
	name := "pages"
	for f.nodeOf("{"+name+"}") == logNode || f.nodeOf("{"+name+":k}") == logNode {
		name += "_"
	}
	s := &site{in, newCache(t, in, name, options{LocalBytes: -1, MaxLag: time.Hour})}
	s.page("k")
	s.net.DropMessages()
	s.net.Reset(logNode)
	f.start(options{}).update("k")
	Equal(t, "the page", s.page("k"), 1)
}

func TestStrictInputIsNotServedStaleInAnOutage(t *testing.T) {
	f := oneServer(t)
	s := f.start(options{Strict: true, MaxLag: time.Second}).withPages(options{StaleIfError: time.Hour})
	s.page("k")
	s.net.Reset(faultnet.All)
	f.start(options{}).update("k")
	f.db.setDown(true)
	_, err := s.pages.GetOrLoad(ctx, "k", s.buildPage)
	wantError(t, err, errLoad)
}

func TestWriteThatAnInputsFlightHasSeenCostsNoSecondBuild(t *testing.T) {
	f := oneServer(t)
	s := f.start(options{}).withPages(options{})
	fetch := s.net.HoldRequest(func(args []string) bool {
		return faultnet.Script("fetch")(args) && slices.Contains(args, f.entryKey("k"))
	})
	built := Go(func() int { return s.page("k") })
	Receive(t, fetch.Reached())
	s.update("k")
	fetch.Release()
	Equal(t, "the pages, and the builds", fmt.Sprint(Receive(t, built), s.page("k"), f.buildsOf("k")), "1 1 1")
}

func TestWriteInAnotherKeyFormatEndsAValueThatOutlivesItsInput(t *testing.T) {
	inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		brief := options{TTL: time.Second, LoadTimeout: time.Second, MaxLag: time.Second}
		old := f.start(brief).withPages(options{})
		old.page("k")
		time.Sleep(time.Second + ms) // The next poll lists the key format for as long as the page lasts.
		Must(t, old.client.Close())
		time.Sleep(time.Minute)

		brief.KeyFunc = func(key string) string { return "new " + key }
		s := f.start(brief).withPages(options{})
		s.update("k")
		Equal(t, "the page", s.page("k"), 1)
	})
}
