package cache_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

func TestAReorderedKeyIsAMiss(t *testing.T) {
	type before struct{ Tenant, User int }
	type after struct{ User, Tenant int }
	type renamed before
	f := oneServer(t)
	start := func() *instance { return f.start(options{}) }
	Must(t, newCache(t, start(), "k", cache.Options[before, string]{}).Set(ctx, before{Tenant: 1, User: 2}, "user 2 of tenant 1"))

	sameFields := newCache(t, start(), "k", cache.Options[renamed, string]{})
	Equal(t, "the same fields", fmt.Sprint(sameFields.Get(ctx, renamed{1, 2})), "user 2 of tenant 1true <nil>")

	reordered := newCache(t, start(), "k", cache.Options[after, string]{})
	Equal(t, "reordered", fmt.Sprint(reordered.Get(ctx, after{User: 1, Tenant: 2})), "false <nil>")

	printed := cache.Options[after, string]{KeyFunc: func(k after) string { return fmt.Sprintf("%d:%d", k.User, k.Tenant) }}
	Equal(t, "with a KeyFunc", fmt.Sprint(newCache(t, start(), "k", printed).Get(ctx, after{User: 1, Tenant: 2})), "false <nil>")
}

// lowerCaseRows answers as a database that ignores case does.
func lowerCaseRows(_ context.Context, keys []string) (map[string]int, error) {
	rows := make(map[string]int)
	for _, key := range keys {
		if !strings.EqualFold(key, "nobody") {
			rows[strings.ToLower(key)] = len(key)
		}
	}
	return rows, nil
}

func TestALoadersKeysAreMatchedByTheirText(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{KeyFunc: strings.ToLower})
	b := f.start(options{KeyFunc: strings.ToLower})
	values, err := a.GetOrLoadMany(ctx, []string{"Bob", "BOB", "al", "Nobody"}, lowerCaseRows)
	Equal(t, "the batch", fmt.Sprint(values, err), "map[BOB:3 Bob:3 al:2] <nil>")
	Equal(t, "elsewhere", fmt.Sprint(b.Get(ctx, "bob")), "3 true <nil>")

	coalesced := loader.Coalesce(lowerCaseRows, loader.CoalesceOptions{})
	Equal(t, "coalesced", fmt.Sprint(a.GetOrLoad(ctx, "Carol", coalesced)), "5 <nil>")

	// The KeyFunc applies only to the key being loaded, not to other keys that its loader reads.
	exact := newCache(t, a, "exact", options{})
	_, err = a.GetOrLoad(ctx, "Dave", func(ctx context.Context, key string) (int, error) {
		_, otherKey := coalesced(ctx, "Token")
		_, otherCache := exact.GetOrLoad(ctx, key, coalesced)
		return 0, fmt.Errorf("%s, %s", fmt.Sprint(otherKey), fmt.Sprint(otherCache))
	})
	wantErrorText(t, err, "corral: not found, corral: not found")

	Must(t, a.SetMany(ctx, map[string]int{"Eve": 9, "eve": 9}))
	Equal(t, "set twice", fmt.Sprint(b.Get(ctx, "EVE")), "9 true <nil>")
}

func TestAKeyThatIsTooLongFailsAlone(t *testing.T) {
	f := oneServer(t)
	tooLong := strings.Repeat("k", 1025)
	// The largest batch takes several loads.
	for _, n := range []int{0, 2, 10} {
		keys := append(numbered(n), tooLong, "last")
		a := f.start(options{MaxBatch: 3, TTL: time.Hour, Version: fmt.Sprint(n)})
		values, err := a.GetOrLoadMany(ctx, keys, f.db.loadMany)
		wantErrorText(t, err, "1025 bytes is over MaxKeyBytes")
		Equal(t, "loaded", len(values), n+1)

		values, err = f.start(options{Version: fmt.Sprint(n)}).GetMany(ctx, keys)
		wantErrorText(t, err, "MaxKeyBytes")
		Equal(t, "found", len(values), n+1)
	}
	Equal(t, "loads of the long key", f.db.loadsOf(tooLong), 0)

	f.db.setDown(true)
	_, err := f.start(options{}).GetOrLoadMany(ctx, []string{tooLong, "failing"}, f.db.loadMany)
	wantError(t, err, errLoad)
	wantErrorText(t, err, "MaxKeyBytes")
}

func TestKeysStayText(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, b := f.start(options{}), f.start(options{})
		keys := []string{"", "}", "{", "a", "a}:lock", "a}", "{a}", "a b\r\n", "\x00\xff", "ключ", "*", strings.Repeat("k", 1024)}
		for i, key := range keys {
			Must(t, a.Set(ctx, key, i))
		}
		for i, key := range keys {
			Equal(t, key, b.read(key), i)
		}
		tooLong := strings.Repeat("k", 1025)
		wantErrorText(t, a.tryRead(tooLong).err, "MaxKeyBytes")
		wantErrorText(t, a.Delete(ctx, tooLong, "a"), "MaxKeyBytes")
		Equal(t, "the key beside it is still cached", f.inL2("a"), false)
	})
}
