package values_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/codec"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/values/valuetest"
)

// Promise 9 for unexported fields: data stays out of Redis and is not lost, and handles are not
// data.

type order struct {
	ID    int
	cents int64
}

// A step has a method that connections have too.
type step interface{ Exec() int }

type addition struct{ N int }

func (a *addition) Exec() int { return a.N }

func TestUnexportedDataStaysInL1(t *testing.T) {
	p := pair(t)
	type money struct{ cents int64 }
	type audit struct{ by *string }
	valuetest.KeptLocally(p, order{1, 1999}, "order.cents: it is unexported")
	valuetest.KeptLocally(p, []*order{{1, 0}, {2, 1999}}, "order[].cents")
	valuetest.KeptLocally(p, map[order]bool{{1, 1999}: true}, "map[corral_test.order]bool")
	valuetest.KeptLocally(p, struct{ Price money }{money{1999}}, ".Price.cents")
	valuetest.KeptLocally(p, struct{ audit }{audit{new("")}}, ".audit.by")
	valuetest.KeptLocally(p, struct{ seen map[string]bool }{map[string]bool{}}, ".seen")
	valuetest.KeptLocally(p, struct{ at time.Time }{noon}, ".at")
	valuetest.KeptLocally(p, struct{ text fmt.Stringer }{time.Second}, ".text")
	valuetest.KeptLocally(p, struct{ steps []step }{[]step{&addition{3}}}, ".steps")
	valuetest.KeptLocally(p, struct{ ByOwner map[*Base]int }{map[*Base]int{{ID: 1}: 1}}, ".ByOwner[]: it has a key with a pointer")
	Equal(t, "values in the log", p.Log.Count("=1999")+p.Log.Count(" 1999"), 0)

	valuetest.Kept(p, order{ID: 1})
}

func TestDataInAnAtomicPointerStaysInL1(t *testing.T) {
	type settings struct{ Limit atomic.Pointer[int] }
	v := new(settings)
	v.Limit.Store(new(7))
	for _, got := range valuetest.Reads(pair(t), cache.Options[int, *settings]{}, v).Values {
		Equal(t, "a copy of the limit", got.Limit.Load() != v.Limit.Load() && *got.Limit.Load() == 7, true)
	}
}

func TestAnEntryFromBeforeAnUnexportedFieldIsAMiss(t *testing.T) {
	type before struct{ Extra any }
	type after struct {
		Extra any
		cents int64
	}
	f := oneServer(t)
	Must(t, newCache(t, f.start(options{}), "orders", cache.Options[int, before]{}).Set(ctx, 1, before{}))
	got, err := newCache(t, f.start(options{}), "orders", cache.Options[int, after]{}).GetOrLoad(ctx, 1,
		func(context.Context, int) (after, error) { return after{cents: 1999}, nil })
	Must(t, err)
	Equal(t, "cents", got.cents, 1999)
}

func TestAValueThatStaysLockedIsHandedOverUnread(t *testing.T) {
	own := &registry{names: map[int]string{}}
	own.mu.Lock()
	r := valuetest.Reads(pair(t), cache.Options[int, *registry]{}, own)
	Equal(t, "loads", r.Loads, 4)
	Equal(t, "it is the loader's own", r.Values[0], own)
	Equal(t, "the log says why", strings.Count(r.Log, "stays locked"), 1)
}

func TestACyclicValueStaysInL1(t *testing.T) {
	type node struct {
		Text          string
		Parent, Child *node
	}
	p := pair(t)
	// With the longer text, the encoder meets its limit on bytes before the one on depth.
	for _, text := range []string{"", strings.Repeat("x", 10<<10)} {
		root := &node{Text: text}
		root.Child = &node{Parent: root}
		r := valuetest.Reads(p, cache.Options[int, *node]{Codec: codec.Limits{MaxBytes: 1 << 20}.Msgpack()}, root)
		Equal(t, "loads", r.Loads, 2)
		for _, got := range r.Values {
			Equal(t, "a copy with its cycle", got != root && got.Child.Parent == got, true)
		}
	}
}

func TestWritesReachAValueInL1Alone(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := cache.Options[string, order]{Strict: true, Tags: func(string, order) []string { return []string{"all"} }}
		a := newCache(t, f.start(options{}), "orders", opts)
		b := newCache(t, f.start(options{}), "orders", opts)
		read := func(c *cache.Cache[string, order]) int64 {
			got, err := c.GetOrLoad(ctx, "k", func(ctx context.Context, key string) (order, error) {
				version, err := f.db.load(ctx, key)
				return order{1, int64(version) + 1}, err
			})
			Must(t, err)
			return got.cents
		}
		for i, write := range []func() error{
			func() error { return b.Delete(ctx, "k") },
			func() error { return b.DeleteTags(ctx, "all") },
			func() error { return b.Clear(ctx) },
			func() error { return b.Set(ctx, "k", order{1, 5}) },
		} {
			Eventually(t, "L1 has the value", func() bool {
				hits := a.Stats().LocalHits
				return read(a) == int64(i+1) && a.Stats().LocalHits > hits
			})
			f.db.commit("k")
			Must(t, write())
			Equal(t, "after the write", read(a), int64(i+2))
		}
	})
}

func TestSetKeepsAValueInL1AloneAndRemovesTheOlder(t *testing.T) {
	f := oneServer(t)
	a := newCache(t, f.start(options{}), "c2", cache.Options[int, order]{MaxLag: time.Hour})
	noL1 := newCache(t, f.start(options{}), "c2", cache.Options[int, order]{LocalBytes: -1})
	Must(t, a.Set(ctx, 1, order{ID: 1}))
	Must(t, a.Set(ctx, 1, order{1, 1999}))
	Equal(t, "here", fmt.Sprint(a.Get(ctx, 1)), "{1 1999} true <nil>")
	Equal(t, "elsewhere", fmt.Sprint(noL1.Get(ctx, 1)), "{0 0} false <nil>")
	says(t, noL1.Set(ctx, 1, order{1, 5}), "order.cents")
}

// Every instance must load such a value. One that has waited in vain for two others, and finds the
// lock with a third, loads without it.
func TestAValueLoadedWithoutTheLockStaysInL1(t *testing.T) {
	f := oneServer(t)
	c := newCache(t, f.bare(), "c", cache.Options[string, order]{})
	Must(t, c.Set(ctx, "first", order{})) // A Set waits for the cache's first answer from Redis.
	grantTo := func(token string) {
		Must(t, f.admin.Set(ctx, f.entryKey("k")+":lock", "- 0 0 "+token, time.Hour).Err())
	}
	holders := []string{"ha.1.1", "hb.1.1", "hc.1.1"}
	grantTo(holders[0])
	read := Go(func() error {
		_, err := c.GetOrLoad(ctx, "k", func(context.Context, string) (order, error) { return order{1, 1999}, nil })
		return err
	})
	for i, next := range holders[1:] {
		f.awaitWaiter("k")
		Must(t, f.admin.Set(ctx, f.entryKey("k")+":for:"+holders[i], "", time.Hour).Err()) // Its load had nothing to hand over.
		grantTo(next)
	}
	Must(t, Receive(t, read))
	Equal(t, "from L1", fmt.Sprint(c.Get(ctx, "k")), "{1 1999} true <nil>")
}

// connection is as an ORM's driver.
type connection struct {
	mu      sync.Mutex
	queries int
}

func (c *connection) Close() error { return nil }
func (c *connection) Exec(string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queries++
}

type (
	repository struct{ db *sql.DB }
	// queries is as sqlc generates it.
	queries struct {
		db interface {
			ExecContext(context.Context, string, ...any) (sql.Result, error)
			QueryContext(context.Context, string, ...any) (*sql.Rows, error)
		}
	}
	config struct {
		driver any
		debug  bool
		log    func(...any)
		hooks  *struct{ OnSave []func() }
	}
	entity struct {
		config
		sync.Mutex
		Roles  []string
		Viewer string `msgpack:"-"`

		mu      *sync.RWMutex
		once    sync.Once
		changed chan int
		ctx     context.Context
		db      *sql.DB
		repo    *repository
		queries *queries
		logger  *slog.Logger
	}
)

func TestHandlesAreNotData(t *testing.T) {
	db := new(sql.DB)
	e := &entity{
		config: config{new(connection), false, func(...any) {}, &struct{ OnSave []func() }{}}, Roles: []string{"a"}, Viewer: "of one request",
		mu: new(sync.RWMutex), changed: make(chan int), ctx: t.Context(), db: db, repo: &repository{db},
		queries: &queries{db}, logger: slog.Default(),
	}
	e.once.Do(func() {})
	r := valuetest.Reads(pair(t), cache.Options[int, *entity]{}, e)
	Equal(t, "loads and log", fmt.Sprint(r.Loads, r.Log), "1")
	for i, got := range r.Values {
		Equal(t, "data", fmt.Sprint(got.Roles, got.Viewer, got != e, got.TryLock()), "[a]true true")
		same := got.driver == e.driver && got.log != nil && got.hooks == e.hooks && got.mu == e.mu && got.changed == e.changed &&
			got.ctx == e.ctx && got.db == db && got.repo == e.repo && got.queries == e.queries && got.logger == e.logger
		Equal(t, "the handles are the loader's, on its instance", same, i < 2)
	}
}

// registry may be a handle or data, so it is neither copied nor dropped.
type registry struct {
	mu    sync.Mutex
	names map[int]string
}

func (*registry) Close() error { return nil }

// supportTicket has a Close method, and is data all the same.
type supportTicket struct {
	closed bool
	reason error
}

func (s *supportTicket) Close() error {
	s.closed = true
	return s.reason
}

func TestWhatMayBeDataIsNeverDropped(t *testing.T) {
	p := pair(t)
	type page struct {
		ID     int
		names  *registry
		held   any
		ticket *supportTicket
	}
	names := &registry{names: map[int]string{}}
	stop := make(chan struct{})
	defer close(stop)
	go func() { // The race detector is the judge of whether Corral reads the map.
		for {
			select {
			case <-stop:
				return
			case <-time.After(100 * time.Microsecond):
				names.mu.Lock()
				names.names[1] = "a"
				names.mu.Unlock()
			}
		}
	}()
	v := page{1, names, names, new(supportTicket)}
	r := valuetest.Reads(p, cache.Options[int, page]{}, v)
	Equal(t, "loads", r.Loads, 2)
	for _, got := range r.Values {
		Equal(t, "the registry is shared", got.names == names && got.held == names, true)
		Equal(t, "the ticket is copied", got.ticket != nil && got.ticket != v.ticket, true)
	}

	own := &registry{names: map[int]string{1: "a"}}
	for _, got := range valuetest.Reads(p, cache.Options[int, *registry]{}, own).Values {
		Equal(t, "a registry that is itself the value is copied", got != own && got.names[1] == "a", true)
	}
}
