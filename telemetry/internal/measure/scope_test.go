package measure

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"
	"weak"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/redistest"
)

func TestNothingOfAClosedCacheIsKeptEvenIfNobodyCollects(t *testing.T) {
	client := cache.NewLocalClient()
	source := NewSource(client, nil, nil)
	source.Watch(func(context.Context, *Metric, time.Duration, ...string) {})
	open := func(name string) *cache.Cache[int, string] {
		c, err := cache.New(client, name, cache.Options[int, string]{TTL: time.Hour})
		redistest.Must(t, err)
		_, err = c.GetOrLoad(t.Context(), 1, func(context.Context, int) (string, error) { return "", nil })
		redistest.Must(t, err)
		return c
	}
	kept := func() int {
		source.scopes.mu.Lock()
		defer source.scopes.mu.Unlock()
		return len(source.scopes.byName)
	}

	left := weak.Make(open("left-open"))
	for i := range 100 {
		redistest.Must(t, open(strconv.Itoa(i)).Close())
	}
	redistest.Eventually(t, "only the open cache is kept", func() bool { return kept() == 1 })

	redistest.Must(t, client.Close())
	client = nil
	redistest.Eventually(t, "the closed Client's cache is freed", func() bool {
		runtime.GC()
		return kept() == 0 && left.Value() == nil
	})
	runtime.KeepAlive(source)
}

func TestAHookThatEndsAfterItsCacheRecordsNothing(t *testing.T) {
	s := scopes{byName: make(map[string]*scope)}
	count := func(sc *scope) { sc.errors++ }
	first, closeFirst := context.WithCancel(t.Context())
	s.within(first, "users", count)
	closeFirst()
	s.removeClosed()

	s.within(first, "users", count)
	redistest.Equal(t, "errors after the cache has closed", s.errorsOf("users"), 0)
	s.within(t.Context(), "users", count)
	s.within(first, "users", count)
	redistest.Equal(t, "errors of a later cache with the same name", s.errorsOf("users"), 1)
}
