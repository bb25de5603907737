package redisenv

import (
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/redistest"
)

func TestKeysExpireOnMiniredis(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("CORRAL_REDIS_SERVER", "")
	r, err := Open(t.Context(), "")
	redistest.Must(t, err)
	defer r.Close()
	redistest.Equal(t, "embedded", strings.HasPrefix(r.Description, "miniredis"), true)
	redistest.Must(t, r.Admin.Set(t.Context(), "k", "v", 30*time.Millisecond).Err())
	redistest.Eventually(t, "the key to expire", func() bool {
		n, err := r.Admin.Exists(t.Context(), "k").Result()
		return err == nil && n == 0
	})
}
