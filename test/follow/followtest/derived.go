package followtest

// These checks build pages from a followed cache. No rule names the cache of pages.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/testenv/redistest"
)

// noUser is the page of a user who does not exist.
const noUser = "no such user"

// pages is a cache of greetings, each of which is built from one cached name.
type pages[K comparable] struct {
	*cache.Cache[K, string]
	in    *Instance
	names *cache.Cache[K, string]
	load  func(context.Context, K) (string, error)
}

func newPages[K comparable](in *Instance, names *cache.Cache[K, string], load func(context.Context, K) (string, error)) *pages[K] {
	return &pages[K]{NewCache(in, "pages", cache.Options[K, string]{}), in, names, load}
}

func userPages(in *Instance) *pages[int64] { return newPages(in, in.Users, in.Load) }

func (p *pages[K]) render(ctx context.Context, key K) (string, error) {
	name, err := p.names.GetOrLoad(ctx, key, p.load)
	if errors.Is(err, cache.ErrNotFound) {
		return noUser, nil
	}
	return "Hello, " + name, err
}

func (p *pages[K]) read(key K) string { return Read(p.in, p.Cache, key, p.render) }

func (p *pages[K]) want(key K, page string) {
	p.in.Fleet.T.Helper()
	redistest.Equal(p.in.Fleet.T, fmt.Sprint("page ", key), p.read(key), page)
}

func (p *pages[K]) await(key K, page string) {
	p.in.Fleet.T.Helper()
	redistest.Eventually(p.in.Fleet.T, fmt.Sprintf("page %v is %q", key, page), func() bool {
		return p.read(key) == page
	})
}

// The instance that leads has never opened the cache of pages. The readers poll while each removal
// is on its way, so they may build a page from a name that is about to go.
func checkDerivedValues(f *Fleet) {
	const rounds = 20 // With five users, that makes 100 updates.
	ids := []int64{11, 12, 13, 14, 15}
	for _, id := range ids {
		f.Run(fmt.Sprintf("INSERT INTO users VALUES (%d, NULL, 'new')", id))
	}
	f.Start()
	readers := []*pages[int64]{userPages(f.Launch()), userPages(f.Launch())}
	readers[0].want(2, "Hello, Bob")

	for round := range rounds {
		name := fmt.Sprint("name ", round)
		f.Run(fmt.Sprintf("UPDATE users SET name = '%s' WHERE id > 10", name))
		redistest.Eventually(f.T, "every page has "+name, func() bool {
			all := true
			for _, id := range ids {
				for _, p := range readers {
					all = p.read(id) == "Hello, "+name && all
				}
			}
			return all
		})
	}

	for _, p := range append(readers, userPages(f.Launch())) {
		p.want(ids[0], fmt.Sprint("Hello, name ", rounds-1))
		WantLeft(p.in, p.Cache, "[2]", 2) // Nobody has changed user 2.
	}
}

func checkDerivedFromAbsence(f *Fleet) {
	leader, other := userPages(f.Start()), userPages(f.Launch())
	for _, p := range []*pages[int64]{leader, other} {
		p.want(3, noUser)
		p.want(4, noUser)
	}
	f.Run("INSERT INTO users VALUES (3, NULL, 'Cy')")
	leader.in.Synced()
	newcomer := userPages(f.Launch())
	WantLeft(newcomer.in, newcomer.Cache, "[4]", 3, 4)
	leader.want(3, "Hello, Cy")
	other.await(3, "Hello, Cy")

	f.Run("DELETE FROM users WHERE id = 3")
	leader.in.Synced()
	leader.want(3, noUser)
	other.await(3, noUser)
}

// The database finds one row under each of these keys, and the follower sees only the first.
func checkDerivedFromVariants(f *Fleet) {
	ids := []string{"1", "001", "+1", " 1"}
	launch := func() *pages[string] {
		in := f.Launch()
		return newPages(in, NewCache(in, "ids", cache.Options[string, string]{}), f.loadNameBy("id"))
	}
	leader := launch()
	leader.in.Follow(follow.Keys(leader.names, "users", "id")).Synced()
	for _, id := range ids[:2] { // Some pages are built from a hit, and the others from a load.
		Read(leader.in, leader.names, id, leader.load)
	}
	for _, id := range ids {
		leader.want(id, "Hello, Ada")
	}
	leader.want("002", "Hello, Bob")

	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	leader.in.Synced()
	for _, p := range []*pages[string]{leader, launch()} {
		WantLeft(p.in, p.Cache, "[002]", append(ids, "002")...)
	}
	leader.want("001", "Hello, Ada 2")
}

// While the follower cannot reach the database, a name is served for MaxLag after its load. A page
// must not outlast that, although it was built later, and its own cache has a far longer MaxLag.
func checkDerivedWithStalledFollower(f *Fleet) {
	launch := func() *pages[int64] {
		in := f.Launch(func(o *cache.Options[int64, string]) { o.MaxLag = ShortLag })
		in.Relay.Hold("")
		return userPages(in.Follow())
	}
	builder, other := launch(), launch()
	builder.in.Want(1, "Ada")
	builder.in.Want(2, "Bob")
	time.Sleep(ShortLag / 2)
	builder.want(1, "Hello, Ada")
	builder.want(2, "Hello, Bob")
	f.Run("UPDATE users SET name = 'changed' WHERE id < 3")
	// This waits for the names themselves, since a busy machine may have loaded them again.
	redistest.Eventually(f.T, "the names are no longer served", func() bool {
		return !Has(builder.in, builder.names, 1) && !Has(other.in, other.names, 2)
	})

	builder.want(1, "Hello, changed") // The old page is in this instance's L1.
	other.want(2, "Hello, changed")   // This instance finds the old page in L2.
}
