package cache_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/cache/cachetest"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

// These tests cover promise 13: a value that is built from cached values follows them. Those that
// force a race or a fault are in derived_faults_test.go.

// A site is an instance with a second cache, "pages". The page "a+b" is the sum of the keys "a" and
// "b" of the cache "c".
type site struct {
	*instance
	pages *intCache
}

func (in *instance) withPages(opts options) *site {
	in.fleet.t.Helper()
	opts.TTL = cmp.Or(opts.TTL, time.Hour)
	pages, err := cache.New(in.client, "pages", opts)
	Must(in.fleet.t, err)
	return &site{in, pages}
}

func (s *site) buildPage(ctx context.Context, page string) (sum int, _ error) {
	_, _ = s.fleet.db.load(ctx, "page "+page)
	for key := range strings.SplitSeq(page, "+") {
		v, err := s.GetOrLoad(ctx, key, s.fleet.db.load)
		if err != nil {
			return 0, err
		}
		sum += v
	}
	return sum, nil
}

func (s *site) page(page string) int { return s.pageBy(page, s.buildPage) }

func (s *site) pageBy(page string, build loader.Func[string, int]) int {
	s.fleet.t.Helper()
	v, err := s.pages.GetOrLoad(ctx, page, build)
	Must(s.fleet.t, err)
	return v
}

func (s *site) awaitPage(page string, want int) {
	s.fleet.t.Helper()
	Eventually(s.fleet.t, "the new page is served", func() bool { return s.page(page) == want })
}

func (s *site) inspectPage(page string) cache.EntryInfo {
	s.fleet.t.Helper()
	info, err := s.pages.Inspect(ctx, page)
	Must(s.fleet.t, err)
	return info
}

func (f *fleet) buildsOf(page string) int { return f.db.loadsOf("page " + page) }

// A virtualFleet is a fleet in virtual time, whose instances have no faulty network.
type virtualFleet struct {
	*fleet
	clients []*cache.Client
}

// eachVirtualFleet runs test on an embedded Redis, and then with no Redis. In the second run, every
// instance is the same one.
func eachVirtualFleet(t *testing.T, test func(*testing.T, *virtualFleet)) {
	t.Run("Redis", func(t *testing.T) { inVirtualFleet(t, test) })
	t.Run("no Redis", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			client := cache.NewLocalClient()
			defer client.Close()
			test(t, newVirtualFleet(t, []*cache.Client{client}))
		})
	})
}

func inVirtualFleet(t *testing.T, test func(*testing.T, *virtualFleet)) {
	synctest.Test(t, func(t *testing.T) { test(t, newVirtualFleet(t, cachetest.Fleet(t, 4))) })
}

func newVirtualFleet(t *testing.T, clients []*cache.Client) *virtualFleet {
	f := &fleet{t: t, db: database{versions: make(map[string]int), loads: make(map[string]int)}}
	return &virtualFleet{f, clients}
}

// start opens the cache "c" on the next Client.
func (f *virtualFleet) start(opts options) *instance {
	f.t.Helper()
	client := f.clients[0]
	f.clients = f.clients[1:]
	opts.TTL = cmp.Or(opts.TTL, time.Hour)
	c, err := cache.New(client, "c", opts)
	Must(f.t, err)
	synctest.Wait()
	return &instance{Cache: c, fleet: f.fleet, client: client}
}

// startOr starts an instance, or returns only if there is no Redis for another one.
func (f *virtualFleet) startOr(only *instance, opts options) *instance {
	if len(f.clients) == 0 {
		return only
	}
	return f.start(opts)
}

func TestEveryWriteEndsWhatWasBuiltFromIt(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		opts := tagged(options{MaxLag: time.Hour, ReplicaLag: -1})
		builder := f.start(opts).withPages(options{})
		reader := f.start(opts).withPages(options{})
		Equal(t, "the page", builder.page("k+other"), 0)
		Equal(t, "the page elsewhere", reader.page("k+other"), 0)
		Equal(t, "builds", f.buildsOf("k+other"), 1)

		Must(t, write(f.start(opts))) // This writer has never opened the cache of pages.
		newcomer := f.start(opts).withPages(options{})
		Equal(t, "an instance that has started since", newcomer.page("k+other"), 1)
		builder.awaitPage("k+other", 1)
		reader.awaitPage("k+other", 1)
		Equal(t, "builds after the write", f.buildsOf("k+other"), 2)
	})
}

func TestWriterSeesItsOwnWriteThroughSeveralLevels(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
				s := f.start(tagged(options{})).withPages(options{})
				books := newCache(t, s.instance, "books", options{})
				readBook := func() int {
					v, err := books.GetOrLoad(ctx, "book", func(ctx context.Context, _ string) (int, error) {
						return s.pages.GetOrLoad(ctx, "k", s.buildPage)
					})
					Must(t, err)
					return v
				}
				s.page("k") // The book's loader then gets a hit, and never reads "k" itself.
				Equal(t, "the book", readBook(), 0)
				f.db.commit("k")
				Must(t, write(s.instance))
				Equal(t, "the book after the write", readBook(), 1)
			})
		})
	}
}

func TestValueFollowsEachOfSeveralCaches(t *testing.T) {
	for _, n := range []int{2, 4, 5} {
		eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
			s := f.start(options{}).withPages(options{})
			var caches []*intCache
			for _, name := range numbered(n) {
				caches = append(caches, newCache(t, s.instance, name, options{}))
			}
			sumAll := func(ctx context.Context, _ string) (sum int, _ error) {
				for _, c := range caches {
					v, _, _ := c.Get(ctx, "k")
					sum += v
				}
				return sum, nil
			}
			for i, c := range caches {
				Equal(t, "the sum, read twice", fmt.Sprint(s.pageBy("sum", sumAll), s.pageBy("sum", sumAll)), fmt.Sprint(i, i))
				Must(t, c.Set(ctx, "k", 1))
			}
			Equal(t, "the last sum", s.pageBy("sum", sumAll), n)
		})
	}
}

func TestOtherWritesRebuildNothing(t *testing.T) {
	inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(tagged(options{})).withPages(options{})
		s.page("a+b")
		for _, key := range numbered(50) {
			s.update(key)
			Must(t, s.DeleteTags(ctx, "tag of "+key, "a")) // A tag is not the key of the same name.
			Must(t, s.Set(ctx, "tag of a", 1))
			s.page("a+b")
		}
		f.start(tagged(options{})).withPages(options{}).page("a+b")
		Equal(t, "builds", f.buildsOf("a+b"), 1)
	})
}

func TestEveryKindOfReadIsAnInput(t *testing.T) {
	absentAtFirst := func(f *fleet) loader.Func[string, int] {
		return func(ctx context.Context, key string) (int, error) {
			v, _ := f.db.load(ctx, key)
			if v == 0 {
				return 0, cache.ErrNotFound
			}
			return v, nil
		}
	}
	reads := map[string]func(context.Context, *site) (int, error){
		"Get": func(ctx context.Context, s *site) (int, error) {
			v, _, err := s.Get(ctx, "k")
			return v, err
		},
		"GetMany": func(ctx context.Context, s *site) (int, error) {
			values, err := s.GetMany(ctx, []string{"other", "k"})
			return values["k"], err
		},
		"GetOrLoadMany": func(ctx context.Context, s *site) (int, error) {
			values, err := s.GetOrLoadMany(ctx, append(numbered(600), "k"), s.fleet.db.loadMany)
			return values["k"], err
		},
		"absence, which the page repeats": func(ctx context.Context, s *site) (int, error) {
			return s.GetOrLoad(ctx, "k", absentAtFirst(s.fleet))
		},
		"a failure that is ignored": func(ctx context.Context, s *site) (int, error) {
			v, _ := s.GetOrLoad(ctx, "k", func(context.Context, string) (int, error) { return 0, errLoad })
			return v, nil
		},
		"on several goroutines": func(ctx context.Context, s *site) (int, error) {
			var group errgroup.Group
			var sum atomic.Int64
			for _, key := range append(numbered(20), "k") {
				group.Go(func() error {
					v, err := s.GetOrLoad(ctx, key, s.fleet.db.load)
					sum.Add(int64(v))
					return err
				})
			}
			err := group.Wait()
			return int(sum.Load()), err
		},
		"under Bypass": func(ctx context.Context, s *site) (int, error) {
			return s.GetOrLoad(cache.Bypass(ctx), "k", s.fleet.db.load)
		},
	}
	for name, read := range reads {
		for _, isHit := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", hit ", isHit), func(t *testing.T) {
				eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
					s := f.start(options{}).withPages(options{})
					if isHit {
						_, _ = s.GetOrLoad(ctx, "k", absentAtFirst(f.fleet))
					}
					builds := 0
					page := func() int {
						v, err := s.pages.GetOrLoad(ctx, "page", func(ctx context.Context, _ string) (int, error) {
							builds++
							return read(ctx, s)
						})
						if !errors.Is(err, cache.ErrNotFound) {
							Must(t, err)
						}
						return v
					}
					Equal(t, "the page, read twice", fmt.Sprint(page(), page(), builds), "0 0 1")
					f.db.commit("k")
					Must(t, s.Set(ctx, "k", 1))
					Equal(t, "the page after the write", fmt.Sprint(page(), builds), "1 2")
				})
			})
		}
	}
}

func TestReadUnderBypassDependsOnTheValuesTags(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(tagged(options{})).withPages(options{})
		build := func(ctx context.Context, page string) (int, error) { return s.buildPage(cache.Bypass(ctx), page) }
		s.pageBy("k", build)
		f.db.commit("k")
		Must(t, s.DeleteTags(ctx, "tag of k"))
		Equal(t, "the page", s.pageBy("k", build), 1)
	})
}

func TestValuesOfOneQueryDependOnAllThatItRead(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(options{}).withPages(options{})
		buildMany := func(ctx context.Context, keys []string) (map[string]int, error) {
			return s.GetOrLoadMany(ctx, keys, f.db.loadMany)
		}
		_, err := s.pages.GetOrLoadMany(ctx, []string{"a", "b"}, buildMany)
		Must(t, err)
		coalesced := loader.Coalesce(buildMany, loader.CoalesceOptions{MaxBatch: 2, Window: time.Hour})
		first := Go(func() int { return s.pageBy("c", coalesced) })
		synctest.Wait()
		s.pageBy("d", coalesced)
		Receive(t, first)

		for _, key := range []string{"a", "b", "c", "d"} {
			s.update(key)
			Equal(t, "page "+key, s.page(key), 1)
		}
	})
}

func TestCacheThatReadsItself(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		a := f.start(options{})
		b := f.startOr(a, options{})
		// The value of a path is the sum of its own version and those of its ancestors.
		var sumOn func(*instance) loader.Func[string, int]
		sumOn = func(in *instance) loader.Func[string, int] {
			return in.Wrap(func(ctx context.Context, path string) (int, error) {
				own, _ := f.db.load(ctx, path)
				if len(path) == 1 {
					return own, nil
				}
				parent, err := sumOn(in)(ctx, path[:len(path)-1])
				return own + parent, err
			})
		}
		Equal(t, "the leaf", fmt.Sprint(sumOn(a)(ctx, "abcd")), "0 <nil>")
		a.update("ab")
		synctest.Wait()
		Equal(t, "the leaf after a write", fmt.Sprint(sumOn(b)(ctx, "abcd")), "1 <nil>")
		Equal(t, "loads of the root and the leaf", fmt.Sprint(f.db.loadsOf("a"), f.db.loadsOf("abcd")), "1 2")
	})
}

func TestUntrackedReadIsNoInput(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(options{}).withPages(options{})
		books := newCache(t, s.instance, "books", options{})
		readBook := books.Wrap(func(ctx context.Context, _ string) (int, error) {
			return s.pages.GetOrLoad(cache.Untracked(ctx), "k", s.buildPage)
		})
		_, _ = readBook(ctx, "book")
		s.update("k")
		Equal(t, "the book", fmt.Sprint(readBook(ctx, "book")), "0 <nil>")
		Equal(t, "the page, whose own loader was tracked", s.page("k"), 1)
	})
}

func TestValueWithThousandsOfInputsIsCached(t *testing.T) {
	for inputs, wantBuilds := range map[int]int{5_000: 1, 10_001: 2} {
		t.Run(fmt.Sprint(inputs), func(t *testing.T) {
			f := realServer(t)
			opts := options{Strict: true, MaxBatch: 20_000}
			a, b := f.start(opts).withPages(options{}), f.start(opts).withPages(options{})
			sumOn := func(s *site) int {
				return s.pageBy("sum", func(ctx context.Context, _ string) (sum int, _ error) {
					_, _ = f.db.load(ctx, "page sum")
					values, err := s.GetOrLoadMany(ctx, numbered(inputs), f.db.loadMany)
					for _, v := range values {
						sum += v
					}
					return sum, err
				})
			}
			Equal(t, "the sums, and the builds", fmt.Sprint(sumOn(a), sumOn(a), sumOn(b), f.buildsOf("sum")), "0 0 0 1")
			a.update("not an input")
			sumOn(b)
			Equal(t, "builds after an unrelated write", f.buildsOf("sum"), wantBuilds)
			Equal(t, "log lines", strings.Count(a.log.String(), "too many keys"), wantBuilds-1)
			a.update("4321")
			Equal(t, "the sum after a write", sumOn(b), 1)
		})
	}
}

func TestFullBatchStaysPrecise(t *testing.T) {
	f := realServer(t)
	s := f.start(options{}).withPages(options{})
	builds := 0
	readAll := func() {
		_, err := s.pages.GetOrLoadMany(ctx, numbered(500), func(ctx context.Context, keys []string) (map[string]int, error) {
			builds++
			return s.GetOrLoadMany(ctx, append(keys, "shared"), f.db.loadMany)
		})
		Must(t, err)
	}
	readAll()
	s.update("not an input")
	readAll()
	Equal(t, "builds", builds, 1)
}

func TestExpiryOfAnInputEndsNothing(t *testing.T) {
	inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(options{TTL: time.Second}).withPages(options{})
		s.page("k")
		time.Sleep(time.Minute) // Both caches also go idle.
		s.page("k")
		f.start(options{TTL: time.Second}).withPages(options{}).page("k")
		Equal(t, "builds", f.buildsOf("k"), 1)
	})
}

func TestHitsKeepTheInputsCacheFromGoingIdle(t *testing.T) {
	inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(options{Strict: true}).withPages(options{Strict: true})
		for range 30 {
			s.page("k")
			time.Sleep(time.Second + ms)
		}
		Equal(t, "L1 hits", s.pages.Stats().LocalHits, 29)
	})
}

func TestValueBuiltFromAStaleInputIsNotStored(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(options{TTL: time.Second, StaleIfError: time.Hour}).withPages(options{})
		books := newCache(t, s.instance, "books", options{})
		readBook := func() string {
			ctx, wasStale := cache.TrackStale(ctx)
			v, err := books.GetOrLoad(ctx, "book", func(ctx context.Context, _ string) (int, error) {
				return s.pages.GetOrLoad(ctx, "k", s.buildPage)
			})
			return fmt.Sprint(v, err, wasStale())
		}
		s.read("k")
		f.db.commit("k")
		f.db.setDown(true)
		time.Sleep(2 * time.Second)
		Equal(t, "the book while the database is down", readBook(), "0 <nil> true")
		f.db.setDown(false)
		time.Sleep(time.Second)
		Equal(t, "the book afterwards", readBook(), "1 <nil> false")
	})
}

func TestRefreshFromAStaleInputKeepsTheOlderValue(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		opts := options{TTL: 2 * time.Second, StaleWhileRevalidate: time.Hour}
		s := f.start(opts).withPages(opts)
		s.page("k")
		f.db.commit("k")
		time.Sleep(3 * time.Second)
		for _, want := range []int{0, 0, 1} { // The first refresh refreshes the input, and the second the page.
			Equal(t, "the page", s.page("k"), want)
			time.Sleep(300 * ms)
		}
		Equal(t, "reads that waited for a build", s.pages.Stats().Misses, 1)
	})
}

func TestEndedValueIsNotServedStale(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(options{}).withPages(options{TTL: time.Second, StaleIfError: time.Hour, StaleWhileRevalidate: time.Hour})
		s.page("k")
		time.Sleep(2 * time.Second)
		s.update("k")
		f.db.setDown(true)
		_, err := s.pages.GetOrLoad(ctx, "k", s.buildPage)
		wantError(t, err, errLoad)
	})
}

func TestPreviousValuePassesOnItsInputs(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(options{}).withPages(options{TTL: time.Second, StaleIfError: time.Hour})
		reuse := func(ctx context.Context, page string) (int, error) {
			if v, ok := cache.Previous[int](ctx); ok {
				return v, nil
			}
			return s.buildPage(ctx, page)
		}
		s.pageBy("k", reuse)
		time.Sleep(2 * time.Second)
		s.pageBy("k", reuse)
		Equal(t, "builds", f.buildsOf("k"), 1)
		s.update("k")
		Equal(t, "the page after a write", s.pageBy("k", reuse), 1)
	})
}

func TestReaderWithoutTheInputsCacheMisses(t *testing.T) {
	f := oneServer(t)
	s := f.start(options{}).withPages(options{})
	s.page("k")
	without := f.bare().withPages(options{})
	Equal(t, "Get", fmt.Sprint(without.pages.Get(ctx, "k")), "0 false <nil>")
	wantErrorText(t, errors.New(without.inspectPage("k").NotServed), `cache "c", and it is not open`)

	Must(t, s.Close())
	Equal(t, "Get once the input's cache is closed", fmt.Sprint(s.pages.Get(ctx, "k")), "0 false <nil>")
	s.open(options{})
	Equal(t, "Get once it is open again", fmt.Sprint(s.pages.Get(ctx, "k")), "0 true <nil>")
}

func TestInputOfAnotherClientKeepsAValueOutOfRedis(t *testing.T) {
	f := oneServer(t)
	local := cache.NewLocalClient()
	defer local.Close()
	settings, err := cache.New(local, "c", options{TTL: time.Hour})
	Must(t, err)
	s := f.start(options{}).withPages(options{})
	build := settings.Wrap(f.db.load)
	s.pageBy("k", build)
	info := s.inspectPage("k")
	Equal(t, "in L1 and in L2", fmt.Sprint(info.Local, info.Remote), "true false")

	f.db.commit("k")
	Must(t, settings.Delete(ctx, "k"))
	Equal(t, "the page after a write", s.pageBy("k", build), 1)
	Equal(t, "log lines", strings.Count(s.log.String(), "belongs to another Client"), 1)
}

func TestStrictCacheSaysThatAnInputIsNotStrict(t *testing.T) {
	s := oneServer(t).start(options{}).withPages(options{Strict: true})
	s.page("a")
	s.page("b")
	Equal(t, "log lines", strings.Count(s.log.String(), "is not Strict"), 1)
}

func TestInspectNamesTheInputs(t *testing.T) {
	for name, want := range map[string]string{
		"Delete":     `built from key "k" of cache "c", which has been written since`,
		"Set":        `built from key "k" of cache "c", which has been written since`,
		"DeleteTags": `built from a value of cache "c" whose tag #`,
		"Clear":      `built from cache "c", and it has been cleared`,
	} {
		t.Run(name, func(t *testing.T) {
			eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
				a := f.start(tagged(options{})).withPages(options{})
				a.page("k+7")
				b := a
				if len(f.clients) > 0 {
					b = f.start(tagged(options{})).withPages(options{})
				}
				const inputs = `c: "7", "k"`
				info := b.inspectPage("k+7")
				Equal(t, "before the write", info.DependsOn+"|"+info.NotServed, inputs+"|")

				Must(t, writes[name](a.instance))
				synctest.Wait()
				info = b.inspectPage("k+7")
				Equal(t, "after it", fmt.Sprint(info.DependsOn, info.Local, info.Remote), inputs+"false false")
				wantErrorText(t, errors.New(info.NotServed), want)
			})
		})
	}
}

func TestDerivedHitDoesNotAllocate(t *testing.T) {
	if UnderRaceDetector() {
		t.Skip("the race detector allocates")
	}
	client := cache.NewLocalClient()
	defer client.Close()
	f := newVirtualFleet(t, nil)
	in := &instance{fleet: f.fleet, client: client}
	in.Cache = newCache(t, in, "c", options{})
	s := in.withPages(options{})
	page := strings.Join(numbered(20), "+")
	build := s.buildPage
	s.page(page)
	Equal(t, "allocations", testing.AllocsPerRun(100, func() { _, _ = s.pages.GetOrLoad(ctx, page, build) }), 0)
}
