package cache_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/codec"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

// These tests cover promise 9: each caller may change the value that it gets.

type member struct {
	Name  string
	Roles []string
	Prefs map[string]any
	notes []string // A member with notes stays out of Redis.
}

type members = cache.Cache[int, *member]

func newMember(notes ...string) *member {
	return &member{"Ada", []string{"b", "a"}, map[string]any{"sizes": []any{1}}, notes}
}

// checkAndModify checks that m is as it was loaded, and then changes all of it.
func checkAndModify(t *testing.T, what string, m, want *member) {
	t.Helper()
	Equal(t, what, fmt.Sprint(m), fmt.Sprint(want))
	m.Name = ""
	m.Roles[0] = "modified"
	m.Prefs["sizes"].([]any)[0] = "modified"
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
						checkAndModify(t, kind, got, newMember(c.notes...))
					}
				}
			}
			Equal(t, "the loader's own value", fmt.Sprint(loaded), fmt.Sprint(newMember(c.notes...)))
		})
	}
}

// readInEachWay returns key 1 as each read method gives it, by the name of the method.
func readInEachWay(
	t *testing.T, c *members, load loader.Func[int, *member], loadMany loader.BatchFunc[int, *member],
) map[string]*member {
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
	joinerCtx, joined := joinSignal()
	joiner := read(joinerCtx)
	Receive(t, joined)
	close(release)
	checkAndModify(t, "the flight leader's value", Receive(t, leader), newMember())
	checkAndModify(t, "the joiner's value", Receive(t, joiner), newMember())
}

func TestSetStaleAndPreviousValuesAreCopies(t *testing.T) {
	for _, notes := range [][]string{nil, {"a note"}} {
		people := newCache(t, newFleet(t, Start(t)).start(options{}), "people", cache.Options[int, *member]{StaleIfError: time.Hour})
		fresh := func() *member { return newMember(append([]string(nil), notes...)...) }
		given := fresh()
		Must(t, people.SetFor(ctx, 1, given, time.Millisecond))
		checkAndModify(t, "what Set was given", given, fresh())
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
			checkAndModify(t, "the stale value", stale, fresh())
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

func TestValuesComeBackTheSame(t *testing.T) {
	type value struct {
		Tags   []string
		At     time.Time
		hidden int
	}
	f := oneServer(t)
	a, b := f.start(options{}), f.start(options{})
	opts := cache.Options[int, *value]{Clone: func(v *value) *value {
		if v != nil {
			v = &value{slices.Clone(v.Tags), v.At, v.hidden}
		}
		return v
	}}
	first := newCache(t, a, "v", opts)
	second := newCache(t, b, "v", opts)
	original := &value{[]string{"x"}, time.Unix(1, 2).In(time.FixedZone("far", 3600)), 3}
	for _, c := range []*cache.Cache[int, *value]{first, first, second, second} {
		v, err := c.GetOrLoad(ctx, 1, func(context.Context, int) (*value, error) { return original, nil })
		Equal(t, "value", fmt.Sprint(v.Tags, v.At.UnixNano(), v.hidden, err), "[x] 1000000002 3 <nil>")
		v.Tags[0] = "changed"
		v, err = c.GetOrLoad(ctx, 2, func(context.Context, int) (*value, error) { return nil, nil })
		Equal(t, "nil is a value", v == nil && err == nil, true)
	}
	Equal(t, "warnings of the unexported field", a.log.Count("value.hidden"), 1)
}

func TestUncacheableValueReachesItsCallers(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	c := newCache(t, a, "any", cache.Options[string, any]{MaxValueBytes: 100, Codec: codec.Msgpack()})
	for _, bad := range []any{strings.Repeat("x", 200), make([]byte, 200), make([]any, 200)} {
		v, err := c.GetOrLoad(ctx, "k", func(context.Context, string) (any, error) { return bad, nil })
		Must(t, err)
		Equal(t, "type", fmt.Sprintf("%T", v), fmt.Sprintf("%T", bad))
		Equal(t, "entry and lock left", f.admin.Exists(ctx, f.prefix+":{any:k}", f.prefix+":{any:k}:lock").Val(), 0)
	}
	Equal(t, "counted", c.Stats().Uncacheable, 3)
	Equal(t, "log lines", a.log.Count("MaxValueBytes"), 1)

	Must(t, c.Set(ctx, "k", "small"))
	wantErrorText(t, c.Set(ctx, "k", strings.Repeat("x", 200)), "MaxValueBytes")
	Equal(t, "the older value", fmt.Sprint(c.Get(ctx, "k")), "<nil> false <nil>")
}
