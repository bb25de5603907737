package lock_test

import (
	"testing"
	"unsafe"

	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

func TestALeaseOutlastsTheMemoryOfItsName(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "reentrant")
	buffer := []byte(s.name)
	lease, err := newNode(t, s.redis, lock.Options{}).Reentrant(unsafe.String(&buffer[0], len(buffer))).Lock(ctx)
	Must(t, err)
	copy(buffer, "reused")
	Must(t, lease.Unlock(ctx))
	Equal(t, "keys left", s.admin.Exists(ctx, s.name).Val(), 0)
}
