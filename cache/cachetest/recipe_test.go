package cachetest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/cache/cachetest"
)

func TestARenameReachesTheOtherInstance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := cachetest.Fleet(t, 2)
		opts := cache.Options[int, string]{TTL: time.Hour}
		here, _ := cache.New(fleet[0], "names", opts)
		there, _ := cache.New(fleet[1], "names", opts)
		name := "Ada"
		load := func(context.Context, int) (string, error) { return name, nil }
		_, _ = there.GetOrLoad(t.Context(), 42, load)

		name = "Grace"
		_ = here.Delete(t.Context(), 42)
		synctest.Wait()
		if got, err := there.GetOrLoad(t.Context(), 42, load); got != "Grace" {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
