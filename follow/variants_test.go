package follow_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestEveryVariantLeavesEveryInstance(t *testing.T) {
	check := func(t *testing.T, r *Redis, opts cache.Options[string, string]) {
		ctx := t.Context()
		keys := []string{"ann", "Ann", "ANN", "änn", "ann ", "aNN", "Bob", "bob"}
		leader := cacheOn(t, r, opts)
		other := leader
		if r != nil {
			other = cacheOn(t, r, opts) // It has no follower of its own.
		}

		// The entries come in every way, and from before the follower starts.
		Must(t, other.Set(ctx, "Ann", "old"))
		_, err := other.GetOrLoadMany(ctx, []string{"ANN", "änn"}, func(context.Context, []string) (map[string]string, error) {
			return map[string]string{"ANN": "old", "änn": "old"}, nil
		})
		Must(t, err)
		_, err = other.GetOrLoad(ctx, "Änn", func(context.Context, string) (string, error) { return "", cache.ErrNotFound })
		Equal(t, "absence is reported", errors.Is(err, cache.ErrNotFound), true)
		cacheKeys(t, leader, keys...)
		cacheKeys(t, other, keys...)

		s := newFakeSource()
		start(t, s, shop, follow.Keys(leader, "t", "a"))
		s.commitRow(t, nil, inexactRow("aNN"))
		Equal(t, "left on the leader", keysLeft(t, leader, keys...), "[Bob bob]")
		Eventually(t, "they leave another instance", func() bool { return keysLeft(t, other, keys...) == "[Bob bob]" })
		if r != nil {
			Equal(t, "left for a new instance", keysLeft(t, cacheOn(t, r, opts), keys...), "[Bob bob]")
		}

		cacheKeys(t, other, "Änn")
		Equal(t, "a later load is cached", has(t, leader, "Änn"), true)
	}
	t.Run("no Redis", func(t *testing.T) { check(t, nil, cache.Options[string, string]{}) })
	EachTopology(t, func(t *testing.T, r *Redis) {
		t.Run("plain", func(t *testing.T) { check(t, r, cache.Options[string, string]{}) })
		t.Run("no L1", func(t *testing.T) { check(t, r, cache.Options[string, string]{LocalBytes: -1}) })
		t.Run("tags", func(t *testing.T) {
			check(t, r, cache.Options[string, string]{Tags: func(string, string) []string { return []string{"t"} }})
		})
		t.Run("Strict", func(t *testing.T) { check(t, r, cache.Options[string, string]{Strict: true}) })
	})
}

func TestAVariantLeavesL2BeforeItsNotificationComes(t *testing.T) {
	t.Parallel()
	r := Real(t)
	opts := cache.Options[string, string]{LocalBytes: -1}
	leader, s := cacheOn(t, r, opts), newFakeSource()
	start(t, s, shop, follow.Keys(leader, "t", "a"))
	s.commitRow(t, nil, exactRow("so that it leads"))

	unsubscribed, _ := unsubscribedCacheOn(t, r, opts)
	start(t, newFakeSource(), follow.Options{Name: "shop", MaxLag: -1}, follow.Keys(unsubscribed, "t", "a"))

	for _, hits := range []int{1, 50} { // After many hits, a read uses no script.
		for range hits {
			cacheKeys(t, unsubscribed, "Ann")
		}
		s.commitRow(t, inexactRow("ann"), nil)
		Equal(t, fmt.Sprint("left after ", hits, " hits"), has(t, unsubscribed, "Ann"), false)
	}
}

func TestALoadOfAnotherVariantIsInvalidated(t *testing.T) {
	t.Parallel()
	for name, r := range map[string]*Redis{"no Redis": nil, "Redis": Start(t)} {
		t.Run(name, func(t *testing.T) {
			c := cacheOn(t, r, cache.Options[string, string]{})
			s := newFakeSource()
			start(t, s, shop, follow.Keys(c, "t", "a"))
			resume, loaded := holdLoad(t, c)
			s.commitRow(t, inexactRow("ann"), nil)
			close(resume)
			Must(t, Receive(t, loaded))
			Equal(t, "the old value is cached", has(t, c, "Ann"), false)
		})
	}
}

func TestOnlyInexactStringsOfAKeyAreFolded(t *testing.T) {
	type key struct {
		Code   string
		Tenant int
	}
	c := cacheOn(t, nil, cache.Options[key, string]{})
	s := newFakeSource()
	start(t, s, shop, follow.Keys(c, "t", "a", "b"))
	keys := []key{{"ab", 1}, {"AB", 1}, {"Ab ", 1}, {"AB", 2}}
	cacheKeys(t, c, keys...)

	row := exactRow("AB", "1")
	row.Inexact = []string{"b"}
	s.commitRow(t, row, nil)
	Equal(t, "left by an exact string", keysLeft(t, c, keys...), "[{ab 1} {Ab  1} {AB 2}]")
	s.commitRow(t, inexactRow("AB", "1"), nil)
	Equal(t, "left by an inexact one", keysLeft(t, c, keys...), "[{AB 2}]")
}

func TestKeysFuncFoldsIfItReadsAnInexactColumn(t *testing.T) {
	c := cacheOn(t, nil, cache.Options[string, string]{MaxKeyBytes: 20})
	s := newFakeSource()
	start(t, s, shop, follow.KeysFunc(c, "t", func(row follow.Row) ([]string, error) {
		return []string{"id:" + row.Text("a")}, nil
	}))
	keys := []string{"id:7", "id:007", "id:+7", "id:70"}
	cacheKeys(t, c, keys...)

	row := exactRow("7", "unread")
	row.Inexact = []string{"b"}
	s.commitRow(t, row, nil)
	Equal(t, "left by an exact column", keysLeft(t, c, keys...), "[id:007 id:+7 id:70]")
	cacheKeys(t, c, keys...)
	s.commitRow(t, inexactRow(strings.Repeat("0", 20)+"7"), nil)
	Equal(t, "left by a variant that is too long for a key", keysLeft(t, c, keys...), "[id:70]")
}

func TestAKeyFuncThatHidesVariantsFailsTheRule(t *testing.T) {
	hash := func(key string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(key))) }
	for name, test := range map[string]struct {
		keyFunc func(string) string
		row     *source.Row
		left    string
		fails   bool
	}{
		"prefix":         {func(key string) string { return "user/" + key }, inexactRow("änn"), "[Bob]", false},
		"folded hash":    {func(key string) string { return hash(strings.ToLower(key)) }, inexactRow("änn"), "[Bob]", false},
		"hash":           {hash, inexactRow("änn"), "[]", true},
		"hash, capitals": {hash, inexactRow("ÄNN"), "[]", true},
		"escapes":        {url.QueryEscape, inexactRow("änn"), "[]", true},
		"hash, exact":    {hash, exactRow("änn"), "[Änn Bob]", false},
		"hash, a number": {hash, inexactRow("7"), "[änn Änn Bob]", false},
	} {
		t.Run(name, func(t *testing.T) {
			c := cacheOn(t, nil, cache.Options[string, string]{KeyFunc: test.keyFunc})
			s := newFakeSource()
			f := start(t, s, shop, follow.Keys(c, "t", "a"))
			keys := []string{"änn", "Änn", "Bob"}
			cacheKeys(t, c, keys...)
			s.commitRow(t, test.row, nil)
			Equal(t, "left", keysLeft(t, c, keys...), test.left)
			named := strings.Contains(fmt.Sprint(f.Status().Err), "hash(strings.ToLower(key))")
			Equal(t, "Status names the KeyFunc that fixes it", named, test.fails)
		})
	}
}

func TestAKeyFuncIsTriedWithACopyOfTheKey(t *testing.T) {
	type query struct{ email string }
	hex := func(q *query) string { return fmt.Sprintf("%x", q.email) }
	c := cacheOn(t, nil, cache.Options[*query, string]{KeyFunc: hex})
	s := newFakeSource()
	key := &query{"ann"}
	f := start(t, s, shop, follow.KeysFunc(c, "t", func(row follow.Row) ([]*query, error) {
		row.Text("a")
		return []*query{key}, nil
	}))
	s.commitRow(t, inexactRow("n"), nil)
	Equal(t, "a letter that is only part of the key fails it", f.Status().Err, nil)
	s.commitRow(t, inexactRow("ann"), nil)
	Equal(t, "the rule has failed", strings.Contains(fmt.Sprint(f.Status().Err), "KeyFunc"), true)
	Equal(t, "the rule's own key", key.email, "ann")
}

func TestTagsAreRemovedUnderEveryVariant(t *testing.T) {
	t.Parallel()
	r := Start(t)
	opts := cache.Options[string, string]{Tags: func(key, _ string) []string { return []string{"owner:" + key} }}
	c, s := cacheOn(t, r, opts), newFakeSource()
	start(t, s, shop, follow.Tags(c, "t", func(row follow.Row) []string { return []string{"owner:" + row.Text("a")} }))
	keys := []string{"ann", "Ann", "ANN", "Änn", "Bob"}
	cacheKeys(t, cacheOn(t, r, opts), keys...)

	s.commitRow(t, exactRow("ann"), nil)
	Equal(t, "left by an exact column", keysLeft(t, c, keys...), "[Ann ANN Änn Bob]")
	cacheKeys(t, c, keys...)
	s.commitRow(t, inexactRow("ANN"), nil)
	Equal(t, "left by an inexact one", keysLeft(t, c, keys...), "[Bob]")
}

// holdLoad returns once a load of "Ann" has begun. It gives "old" when resume is closed.
func holdLoad(t *testing.T, c *cache.Cache[string, string]) (chan<- struct{}, <-chan error) {
	reading, resume := make(chan struct{}), make(chan struct{})
	loaded := Go(func() error {
		_, err := c.GetOrLoad(t.Context(), "Ann", func(context.Context, string) (string, error) {
			close(reading)
			<-resume
			return "old", nil
		})
		return err
	})
	Receive(t, reading)
	return resume, loaded
}
