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
)

// These tests check that unexported data stays out of Redis without being lost, and that handles do
// not count as data.

type order struct {
	ID    int
	cents int64
}

// A step has a method that connections have too.
type step interface{ Exec() int }

type addition struct{ N int }

func (a *addition) Exec() int { return a.N }

func TestUnexportedDataStaysInL1(t *testing.T) {
	p := newPair(t)
	type money struct{ cents int64 }
	type audit struct{ by *string }
	wantLocalOnly(p, order{1, 1999}, "order.cents: it is unexported")
	wantLocalOnly(p, []*order{{1, 0}, {2, 1999}}, "order[].cents")
	wantLocalOnly(p, map[order]bool{{1, 1999}: true}, "map[values_test.order]bool")
	wantLocalOnly(p, struct{ Price money }{money{1999}}, ".Price.cents")
	wantLocalOnly(p, struct{ audit }{audit{new("")}}, ".audit.by")
	wantLocalOnly(p, struct{ seen map[string]bool }{map[string]bool{}}, ".seen")
	wantLocalOnly(p, struct{ at time.Time }{noon}, ".at")
	wantLocalOnly(p, struct{ text fmt.Stringer }{time.Second}, ".text")
	wantLocalOnly(p, struct{ steps []step }{[]step{&addition{3}}}, ".steps")
	wantLocalOnly(p, struct{ ByOwner map[*Base]int }{map[*Base]int{{ID: 1}: 1}}, ".ByOwner[]: it has a key with a pointer")
	Equal(t, "values in the log", p.log.Count("=1999")+p.log.Count(" 1999"), 0)

	wantInRedis(p, order{ID: 1})
}

func TestDataInAnAtomicPointerStaysInL1(t *testing.T) {
	type settings struct{ Limit atomic.Pointer[int] }
	v := new(settings)
	v.Limit.Store(new(7))
	for _, got := range readThrough(newPair(t), cache.Options[int, *settings]{}, v).Values {
		Equal(t, "a copy of the limit", got.Limit.Load() != v.Limit.Load() && *got.Limit.Load() == 7, true)
	}
}

func TestAnEntryFromBeforeAnUnexportedFieldIsAMiss(t *testing.T) {
	type before struct{ Extra any }
	type after struct {
		Extra any
		cents int64
	}
	p := newPair(t)
	Must(t, newCache(t, p.first, "orders", cache.Options[int, before]{}).Set(ctx, 1, before{}))
	got, err := newCache(t, p.second, "orders", cache.Options[int, after]{}).GetOrLoad(ctx, 1,
		func(context.Context, int) (after, error) { return after{cents: 1999}, nil })
	Must(t, err)
	Equal(t, "cents", got.cents, 1999)
}

func TestAValueThatStaysLockedIsReturnedUnread(t *testing.T) {
	own := &registry{names: map[int]string{}}
	own.mu.Lock()
	r := readThrough(newPair(t), cache.Options[int, *registry]{}, own)
	Equal(t, "loads", r.Loads, 4)
	Equal(t, "it is the loader's own", r.Values[0], own)
	Equal(t, "the log says why", strings.Count(r.Log, "stays locked"), 1)
}

func TestACyclicValueStaysInL1(t *testing.T) {
	type node struct {
		Text          string
		Parent, Child *node
	}
	p := newPair(t)
	// With the longer text, the encoder meets its limit on bytes before the one on depth.
	for _, text := range []string{"", strings.Repeat("x", 10<<10)} {
		root := &node{Text: text}
		root.Child = &node{Parent: root}
		r := readThrough(p, cache.Options[int, *node]{Codec: codec.Limits{MaxBytes: 1 << 20}.Msgpack()}, root)
		Equal(t, "loads", r.Loads, 2)
		for _, got := range r.Values {
			Equal(t, "a copy with its cycle", got != root && got.Child.Parent == got, true)
		}
	}
}

func TestWritesReachAValueInL1Alone(t *testing.T) {
	EachTopology(t, func(t *testing.T, server *Redis) {
		p := newPairOn(t, server)
		var version atomic.Int64 // version stands for the row in a database.
		opts := cache.Options[string, order]{Strict: true, Tags: func(string, order) []string { return []string{"all"} }}
		a := newCache(t, p.first, "orders", opts)
		b := newCache(t, p.second, "orders", opts)
		read := func(c *cache.Cache[string, order]) int64 {
			got, err := c.GetOrLoad(ctx, "k", func(context.Context, string) (order, error) {
				return order{1, version.Load() + 1}, nil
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
			version.Add(1)
			Must(t, write())
			Equal(t, "after the write", read(a), int64(i+2))
		}
	})
}

func TestSetKeepsAValueInL1AloneAndRemovesTheOlder(t *testing.T) {
	p := newPair(t)
	a := newCache(t, p.first, "c2", cache.Options[int, order]{MaxLag: time.Hour})
	noL1 := newCache(t, p.second, "c2", cache.Options[int, order]{LocalBytes: -1})
	Must(t, a.Set(ctx, 1, order{ID: 1}))
	Must(t, a.Set(ctx, 1, order{1, 1999}))
	Equal(t, "here", fmt.Sprint(a.Get(ctx, 1)), "{1 1999} true <nil>")
	Equal(t, "elsewhere", fmt.Sprint(noL1.Get(ctx, 1)), "{0 0} false <nil>")
	if err := noL1.Set(ctx, 1, order{1, 5}); !strings.Contains(fmt.Sprint(err), "order.cents") {
		t.Errorf("got error %v, want one that names the field", err)
	}
}

// Every instance must load a local-only value for itself. An instance that has waited for two lock
// holders and received nothing, and then finds a third holder, loads without the lock.
func TestAValueLoadedWithoutTheLockStaysInL1(t *testing.T) {
	p := newPair(t)
	c := newCache(t, p.first, "c", cache.Options[string, order]{})
	Must(t, c.Set(ctx, "first", order{})) // A Set waits for the cache's first poll response.

	// The test plays the other instances by writing their load locks and handoffs to Redis.
	entryKey := p.entryKey("c", "k")
	giveLockTo := func(holder string) {
		Must(t, p.admin.Set(ctx, entryKey+":lock", "- 0 0 "+holder, time.Hour).Err())
	}
	hasWaiter := func() bool { return strings.HasPrefix(p.admin.Get(ctx, entryKey+":lock").Val(), "w") }
	holders := []string{"ha.1.1", "hb.1.1", "hc.1.1"}
	giveLockTo(holders[0])

	read := Go(func() error {
		_, err := c.GetOrLoad(ctx, "k", func(context.Context, string) (order, error) { return order{1, 1999}, nil })
		return err
	})
	for i, next := range holders[1:] {
		Eventually(t, "the instance waits for the lock", hasWaiter)
		Must(t, p.admin.Set(ctx, entryKey+":for:"+holders[i], "", time.Hour).Err()) // The handoff is empty.
		giveLockTo(next)
	}
	Must(t, Receive(t, read))
	Equal(t, "from L1", fmt.Sprint(c.Get(ctx, "k")), "{1 1999} true <nil>")
}

// connection is like an ORM's driver.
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
	// queries is like the struct that sqlc generates.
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
		config: config{new(connection), false, func(...any) {}, &struct{ OnSave []func() }{}},
		Roles:  []string{"a"}, Viewer: "of one request",
		mu: new(sync.RWMutex), changed: make(chan int), ctx: t.Context(), db: db, repo: &repository{db},
		queries: &queries{db}, logger: slog.Default(),
	}
	e.once.Do(func() {})
	r := readThrough(newPair(t), cache.Options[int, *entity]{}, e)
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

// supportTicket has a Close method, but is data.
type supportTicket struct {
	closed bool
	reason error
}

func (s *supportTicket) Close() error {
	s.closed = true
	return s.reason
}

func TestWhatMayBeDataIsNeverDropped(t *testing.T) {
	p := newPair(t)
	type page struct {
		ID     int
		names  *registry
		held   any
		ticket *supportTicket
	}
	names := &registry{names: map[int]string{}}
	stop := make(chan struct{})
	defer close(stop)
	go func() { // The race detector reports it if Corral reads the map.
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
	r := readThrough(p, cache.Options[int, page]{}, v)
	Equal(t, "loads", r.Loads, 2)
	for _, got := range r.Values {
		Equal(t, "the registry is shared", got.names == names && got.held == names, true)
		Equal(t, "the ticket is copied", got.ticket != nil && got.ticket != v.ticket, true)
	}

	own := &registry{names: map[int]string{1: "a"}}
	for _, got := range readThrough(p, cache.Options[int, *registry]{}, own).Values {
		Equal(t, "a registry that is itself the value is copied", got != own && got.names[1] == "a", true)
	}
}
