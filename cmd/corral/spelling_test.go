package main

import (
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/redistest"
)

func TestTheCommandIsNoOtherKeyType(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	type key struct{ Tenant, User int }
	c, err := cache.New(s.client(""), "rows", cache.Options[key, int]{TTL: time.Hour, LocalBytes: -1})
	Must(t, err)
	Must(t, c.SetMany(ctx, map[key]int{{1, 1}: 1, {1, 2}: 2, {1, 3}: 3}))

	s.run("get", "rows", "1:1").expect(0)
	s.run("del", "rows", "1:1").expect(0)
	Must(t, c.Delete(ctx, key{1, 2}))
	left, err := c.GetMany(ctx, []key{{1, 1}, {1, 2}, {1, 3}})
	Must(t, err)
	Equal(t, "entries left", len(left), 1)
	Equal(t, "the one that nobody deleted", left[key{1, 3}], 3)
}
