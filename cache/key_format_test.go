package cache_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover a deploy that changes a cache's key format: how its keys become text.

const keyFormatWarning = "different key type or KeyFunc"

type (
	tenantFirst struct{ Tenant, User int }
	userFirst   struct{ User, Tenant int }
)

func byTenant(user int) tenantFirst { return tenantFirst{Tenant: 100, User: user} }
func byUser(user int) userFirst     { return userFirst{Tenant: 100, User: user} }

// A version is an instance of one version of a program, whose cache has a row for each user.
type version struct {
	*instance
	loadWith func(user int, afterReading func()) result
	cached   func(user int) bool
	set      func(values map[int]int) error
	remove   func(users ...int) error
}

func startVersion[K comparable](f *fleet, keyOf func(user int) K, opts cache.Options[K, int]) *version {
	in := f.start(options{})
	c := newCache(f.t, in, "rows", opts)
	return &version{
		instance: in,
		loadWith: func(user int, afterReading func()) result {
			v, err := c.GetOrLoad(ctx, keyOf(user), func(ctx context.Context, _ K) (int, error) {
				defer afterReading()
				return f.db.load(ctx, strconv.Itoa(user))
			})
			return result{v, err}
		},
		cached: func(user int) bool {
			_, found, err := c.Get(ctx, keyOf(user))
			Must(f.t, err)
			return found
		},
		set: func(values map[int]int) error {
			byKey := make(map[K]int)
			for user, v := range values {
				byKey[keyOf(user)] = v
			}
			return c.SetMany(ctx, byKey)
		},
		remove: func(users ...int) error {
			var keys []K
			for _, user := range users {
				keys = append(keys, keyOf(user))
			}
			return c.Delete(ctx, keys...)
		},
	}
}

func (v *version) row(user int) int {
	v.fleet.t.Helper()
	r := v.loadWith(user, func() {})
	Must(v.fleet.t, r.err)
	return r.value
}

func (v *version) updateRow(user int) {
	v.fleet.t.Helper()
	v.fleet.db.commit(strconv.Itoa(user))
	Must(v.fleet.t, v.remove(user))
}

// deletesPrecisely reports whether a Delete of one row leaves another in the cache.
func (v *version) deletesPrecisely() bool {
	v.row(8)
	Must(v.fleet.t, v.remove(9))
	return v.cached(8)
}

// strictVersion returns a function that starts a Strict version, which every write has reached by
// the time that the write returns.
func strictVersion[K comparable](keyOf func(int) K, keyFunc func(K) string) func(*fleet) *version {
	return func(f *fleet) *version {
		return startVersion(f, keyOf, cache.Options[K, int]{Strict: true, KeyFunc: keyFunc})
	}
}

func TestWritesReachAVersionWithAnotherKeyFormat(t *testing.T) {
	t.Parallel()
	type longer struct{ Tenant, User, Region int }
	type retyped struct {
		Tenant int
		User   string
	}
	original := strictVersion(byTenant, nil)
	integer := strictVersion(func(user int) int { return user }, nil)
	text := strictVersion(func(user int) string { return fmt.Sprint("user-", user) }, nil)
	for name, pair := range map[string][2]func(*fleet) *version{
		"reordered":         {original, strictVersion(byUser, nil)},
		"a field added":     {original, strictVersion(func(user int) longer { return longer{100, user, 1} }, nil)},
		"a field retyped":   {original, strictVersion(func(user int) retyped { return retyped{100, fmt.Sprint("u", user)} }, nil)},
		"integer to struct": {integer, original},
		"integer to string": {integer, text},
		"a KeyFunc added":   {original, strictVersion(byTenant, func(k tenantFirst) string { return fmt.Sprint(k) })},
		"reordered under a KeyFunc": {
			strictVersion(byTenant, func(k tenantFirst) string { return fmt.Sprint(k) }),
			strictVersion(byUser, func(k userFirst) string { return fmt.Sprint(k) }),
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachTopology(t, func(t *testing.T, f *fleet) {
				a, b := pair[0](f), pair[1](f)
				for user, both := range [][2]*version{{a, b}, {b, a}} {
					writer, reader := both[0], both[1]
					Equal(t, "at first", reader.row(user), 0)
					writer.updateRow(user)
					Equal(t, "after a Delete", reader.row(user), 1)

					f.db.commit(strconv.Itoa(user))
					Must(t, writer.set(map[int]int{user: 2}))
					Equal(t, "the Set's value is cached", writer.cached(user), true)
					Equal(t, "after a Set", reader.row(user), 2)
					Equal(t, "warnings", writer.log.Count(keyFormatWarning), 1)
				}
			})
		})
	}
}

func TestWriteBeatsALoadUnderAnotherKeyFormat(t *testing.T) {
	f := oneServer(t)
	reader := startVersion(f, byTenant, cache.Options[tenantFirst, int]{LocalBytes: -1})
	writer := startVersion(f, byUser, cache.Options[userFirst, int]{})
	reader.net.DropMessages()
	loading, release := make(chan struct{}), make(chan struct{})
	load := Go(func() result {
		return reader.loadWith(1, func() {
			close(loading)
			<-release
		})
	})
	Receive(t, loading)
	writer.updateRow(1)
	close(release)
	Must(t, Receive(t, load).err)
	Equal(t, "value", reader.row(1), 1)
}

func TestRetriedDeleteReachesAnotherKeyFormat(t *testing.T) {
	f := oneServer(t)
	reader := startVersion(f, byTenant, cache.Options[tenantFirst, int]{})
	writer := startVersion(f, byUser, cache.Options[userFirst, int]{})
	reader.row(1)
	writer.net.Reset(faultnet.All)
	f.db.commit("1")
	wantError(t, writer.remove(1), cache.ErrUnavailable)
	writer.net.Heal()
	Eventually(t, "the new value is served", func() bool { return reader.row(1) == 1 })
}

func TestLargeSetKeepsAllItsValuesBesideAnotherKeyFormat(t *testing.T) {
	f := oneServer(t)
	startVersion(f, byTenant, cache.Options[tenantFirst, int]{}).row(1)
	writer := startVersion(f, byUser, cache.Options[userFirst, int]{LocalBytes: -1, LockLease: time.Hour})
	values := make(map[int]int)
	for user := range 1100 { // So many keys take two records in the log.
		values[user] = 5
	}
	Must(t, writer.set(values))
	for user := range values {
		Equal(t, "cached", writer.cached(user), true)
	}
}

func TestDeleteReachesAVersionThatIsRolledBackTo(t *testing.T) {
	f := oneServer(t)
	opts := cache.Options[tenantFirst, int]{MaxLag: 50 * time.Millisecond}
	old := startVersion(f, byTenant, opts)
	old.row(1)
	Must(t, old.client.Close())
	elapse(2 * opts.MaxLag)

	next := startVersion(f, byUser, cache.Options[userFirst, int]{})
	next.updateRow(1)
	Equal(t, "later Deletes are precise", next.deletesPrecisely(), true)
	Equal(t, "after the rollback", startVersion(f, byTenant, opts).row(1), 1)
}

func TestDeleteReachesAnEntryThatItsLoaderGaveALongerTTL(t *testing.T) {
	f := oneServer(t)
	opts := cache.Options[tenantFirst, int]{TTL: time.Millisecond, LoadTimeout: 500 * time.Millisecond, MaxLag: 50 * time.Millisecond}
	read := func() int {
		in := f.start(options{})
		c, err := cache.New(in.client, "rows", opts)
		Must(t, err)
		v, err := c.GetOrLoad(ctx, byTenant(1), func(ctx context.Context, _ tenantFirst) (int, error) {
			cache.SetTTL(ctx, time.Hour)
			return f.db.load(ctx, "1")
		})
		Must(t, err)
		loaded := time.Now()
		Eventually(t, "the instance has polled since the load", func() bool { return time.Since(loaded) > c.Stats().Lag })
		Must(t, in.client.Close())
		return v
	}
	read()
	elapse(opts.LoadTimeout + 2*opts.MaxLag)
	startVersion(f, byUser, cache.Options[userFirst, int]{}).updateRow(1)
	Equal(t, "after the rollback", read(), 1)
}

func TestKeyTypesWithOneFormatNeverClearEachOther(t *testing.T) {
	type renamed struct{ Tenant, User uint32 }
	f := oneServer(t)
	a := startVersion(f, byTenant, cache.Options[tenantFirst, int]{})
	b := startVersion(f, func(user int) renamed { return renamed{100, uint32(user)} }, cache.Options[renamed, int]{Version: "2"})
	a.row(1)
	b.row(1)
	for _, v := range []*version{a, b} {
		Equal(t, "precise", v.deletesPrecisely(), true)
		Must(t, v.set(map[int]int{9: 1}))
		Equal(t, "cached after a Set", v.cached(8), true)
		Equal(t, "warnings", v.log.Count(keyFormatWarning), 0)
	}
}
