package cache_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// Promise 9: each caller may change the value that it gets.

type member struct {
	Name  string
	Roles []string
	Prefs map[string]any
	notes []string // A member that has any stays out of Redis.
}

type members = cache.Cache[int, *member]

func newMember(notes ...string) *member {
	return &member{"Ada", []string{"b", "a"}, map[string]any{"sizes": []any{1}}, notes}
}

// checkAndSpoil checks that m is as it was loaded, and then changes all of it.
func checkAndSpoil(t *testing.T, what string, m, want *member) {
	t.Helper()
	Equal(t, what, fmt.Sprint(m), fmt.Sprint(want))
	m.Name = ""
	m.Roles[0] = "spoilt"
	m.Prefs["sizes"].([]any)[0] = "spoilt"
	m.Prefs["new"] = true
	clear(m.notes)
}

func TestEveryKindOfReadGivesACopy(t *testing.T) {
	for name, c := range map[string]struct {
		opts  cache.Options[int, *member]
		notes []string
	}{
		"in both levels": {},
		"in L1 alone":    {notes: []string{"a note"}},
		"in L2 alone":    {opts: cache.Options[int, *member]{LocalBytes: -1}},
		"in neither":     {opts: cache.Options[int, *member]{MaxValueBytes: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			f := oneServer(t)
			loaded := newMember(c.notes...)
			load := func(context.Context, int) (*member, error) { return loaded, nil }
			loadMany := func(context.Context, []int) (map[int]*member, error) { return map[int]*member{1: loaded}, nil }
			for range 2 {
				people := newCache(t, f.start(options{}), "people", c.opts)
				for range 2 {
					for kind, got := range readInEachWay(t, people, load, loadMany) {
						checkAndSpoil(t, kind, got, newMember(c.notes...))
					}
				}
			}
			Equal(t, "the loader's own value", fmt.Sprint(loaded), fmt.Sprint(newMember(c.notes...)))
		})
	}
}

func readInEachWay(t *testing.T, c *members, load func(context.Context, int) (*member, error), loadMany func(context.Context, []int) (map[int]*member, error)) map[string]*member {
	got := make(map[string]*member)
	for kind, read := range map[string]func() (*member, error){
		"GetOrLoad": func() (*member, error) { return c.GetOrLoad(ctx, 1, load) },
		"Wrap":      func() (*member, error) { return c.Wrap(load)(ctx, 1) },
		"Bypass":    func() (*member, error) { return c.GetOrLoad(cache.Bypass(ctx), 1, load) },
		"Get": func() (*member, error) {
			m, _, err := c.Get(ctx, 1)
			return m, err
		},
		"GetMany": func() (*member, error) {
			all, err := c.GetMany(ctx, []int{1})
			return all[1], err
		},
		"GetOrLoadMany": func() (*member, error) {
			all, err := c.GetOrLoadMany(ctx, []int{1}, loadMany)
			return all[1], err
		},
	} {
		m, err := read()
		Must(t, err)
		if m != nil { // Get and GetMany may miss.
			got[kind] = m
		}
	}
	return got
}

func TestCallersOfOneLoadGetCopies(t *testing.T) {
	people := newCache(t, oneServer(t).start(options{}), "people", cache.Options[int, *member]{MaxValueBytes: 1})
	loading, release := make(chan struct{}), make(chan struct{})
	read := func(ctx context.Context) <-chan *member {
		return Go(func() *member {
			m, _ := people.GetOrLoad(ctx, 1, func(context.Context, int) (*member, error) {
				close(loading)
				<-release
				return newMember(), nil
			})
			return m
		})
	}
	leader := read(ctx)
	Receive(t, loading)
	joinerCtx, joined := joining()
	joiner := read(joinerCtx)
	Receive(t, joined)
	close(release)
	checkAndSpoil(t, "the leader's", Receive(t, leader), newMember())
	checkAndSpoil(t, "the joiner's", Receive(t, joiner), newMember())
}

func TestSetStaleAndPreviousValuesAreCopies(t *testing.T) {
	for _, notes := range [][]string{nil, {"a note"}} {
		people := newCache(t, newFleet(t, Start(t)).start(options{}), "people", cache.Options[int, *member]{StaleIfError: time.Hour})
		fresh := func() *member { return newMember(append([]string(nil), notes...)...) }
		given := fresh()
		Must(t, people.SetFor(ctx, 1, given, time.Millisecond))
		checkAndSpoil(t, "what Set was given", given, fresh())
		elapse(time.Millisecond)
		previous := make(chan *member, 2)
		for range 2 {
			stale, err := people.GetOrLoad(ctx, 1, func(ctx context.Context, _ int) (*member, error) {
				old, _ := cache.Previous[*member](ctx)
				old.Roles[0] = "changed by the loader"
				previous <- old
				return nil, errLoad
			})
			Must(t, err)
			checkAndSpoil(t, "the stale value", stale, fresh())
		}
		Receive(t, previous)
	}
}

func TestSharedAndFlatValuesAreNotCopied(t *testing.T) {
	a := newFleet(t, Start(t)).start(options{})
	shared := newCache(t, a, "shared", cache.Options[int, *member]{Shared: true, MaxLag: time.Hour})
	Must(t, shared.Set(ctx, 1, newMember()))
	first, _, _ := shared.Get(ctx, 1)
	second, _ := shared.GetOrLoad(ctx, 1, nil)
	Equal(t, "one value", first != nil && first == second, true)

	type flat struct {
		Name string
		At   time.Time
		Grid [2]int
	}
	flats := newCache(t, a, "flat", cache.Options[int, flat]{MaxLag: time.Hour})
	Must(t, flats.Set(ctx, 1, flat{Name: "Ada", At: time.Date(2024, 3, 1, 12, 0, 0, 0, time.FixedZone("IST", 19800))}))
	Equal(t, "allocations", testing.AllocsPerRun(1000, func() {
		_, _ = shared.GetOrLoad(ctx, 1, nil)
		_, _ = flats.GetOrLoad(ctx, 1, nil)
	}), 0)
}
