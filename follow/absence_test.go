package follow_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	. "github.com/corral/corral/internal/testenv/redistest"
)

type account struct {
	ID      int
	Roles   []string
	Created time.Time
}

func tagsOfNoValue(follow.Row) []string { return []string{"another"} }

// checkNoRow caches a value, and checks whether a new row with other tags removes it.
func checkNoRow[V any](t *testing.T, r *Redis, value V, tags []string, removed bool) {
	t.Run(fmt.Sprintf("%T %v", value, tags), func(t *testing.T) {
		opts := cache.Options[int, V]{Tags: func(int, V) []string { return tags }}
		leader, s := cacheOn(t, r, opts), newFakeSource()
		start(t, s, shop, follow.Tags(leader, "t", tagsOfNoValue))
		cached := func(c *cache.Cache[int, V]) bool {
			_, ok, err := c.Get(t.Context(), 1)
			Must(t, err)
			return ok
		}
		load := func() {
			_, err := leader.GetOrLoad(t.Context(), 1, func(context.Context, int) (V, error) { return value, nil })
			Must(t, err)
		}

		load()
		s.commitRow(t, exactRow(), nil)
		Equal(t, "left after a delete", cached(leader), true)
		other := cacheOn(t, r, opts)
		Equal(t, "read from L2", cached(other), true)

		s.commitRow(t, nil, exactRow())
		Equal(t, "left after an insert", cached(leader), !removed)
		Eventually(t, "another L1 follows", func() bool { return cached(other) == !removed })
		Equal(t, "left for a new instance", cached(cacheOn(t, r, opts)), !removed)
		info, err := leader.Inspect(t.Context(), 1)
		Must(t, err)
		Equal(t, "Inspect finds it in L2", info.Remote, !removed)

		load()
		Equal(t, "a later load is cached", cached(other), true)
	})
}

func TestValuesThatStandForNoRowAreRemovedWithAbsence(t *testing.T) {
	t.Parallel()
	r, tags := Start(t), []string{"id:0"}
	checkNoRow[*account](t, r, nil, nil, true)
	checkNoRow[*account](t, r, nil, tags, true)
	checkNoRow[any](t, r, nil, tags, true)
	checkNoRow(t, r, account{}, tags, true)
	checkNoRow(t, r, &account{Roles: []string{}}, tags, true)
	checkNoRow(t, r, &wrapperspb.StringValue{}, tags, true)
	checkNoRow(t, r, []account{}, nil, true)
	checkNoRow(t, r, map[int]account{}, nil, true)
	checkNoRow(t, r, 0, nil, true)
	checkNoRow(t, r, account{ID: 1}, nil, true)

	checkNoRow(t, r, []account{}, tags, false)
	checkNoRow(t, r, 0, tags, false)
	checkNoRow(t, r, &account{ID: 1}, tags, false)
	checkNoRow(t, r, account{Created: time.Unix(1, 0)}, tags, false)
	checkNoRow(t, r, &wrapperspb.StringValue{Value: "x"}, tags, false)
}

func TestNoRowIsNoStaleValueOnceARowHasCome(t *testing.T) {
	t.Parallel()
	r, ctx := Start(t), t.Context()
	opts := cache.Options[int, *account]{
		StaleIfError: time.Hour, LocalBytes: -1, Tags: func(int, *account) []string { return []string{"id:0"} },
	}
	c, s := cacheOn(t, r, opts), newFakeSource()
	start(t, s, shop, follow.Tags(c, "t", tagsOfNoValue))
	Must(t, c.SetFor(ctx, 1, nil, time.Millisecond))
	Eventually(t, "it is past its TTL", func() bool {
		_, ok, _ := c.Get(ctx, 1)
		return !ok
	})
	errDown := errors.New("the database is down")
	read := func() error {
		_, err := c.GetOrLoad(ctx, 1, func(context.Context, int) (*account, error) { return nil, errDown })
		return err
	}

	Equal(t, "it stands in for a load", read(), nil)
	s.commitRow(t, nil, exactRow())
	Equal(t, "the load's error is reported", errors.Is(read(), errDown), true)
}
