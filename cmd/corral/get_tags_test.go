package main

import (
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestGetShowsOnlyAValuesOwnTags(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	Must(t, s.open("users").Set(ctx, "ann", user{Name: "Ann"}))
	type report struct{ Entries []struct{ Tags []any } }
	Equal(t, "tags", len(decode[report](s.run("get", "users", "ann", "-json").expect(0)).Entries[0].Tags), 1)
}

func TestGetReportsNoDeletedTagInACacheWithoutTags(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	c, err := cache.New(s.client("web-1"), "plain", cache.Options[string, int]{TTL: time.Hour})
	Must(t, err)
	Must(t, c.Set(ctx, "Ann", 1001))
	moreThanAreRemembered := make([]string, 140_000)
	for i := range moreThanAreRemembered {
		moreThanAreRemembered[i] = "tag" + strconv.Itoa(i)
	}
	Must(t, c.DeleteTags(ctx, moreThanAreRemembered...))
	s.run("get", "plain", "Ann").expect(0, "1001").lacks("has been deleted")
}
