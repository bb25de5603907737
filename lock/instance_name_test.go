package lock_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

var instanceNameWrite = faultnet.Script("instance_name")

// instanceNameKey waits until the holder's instance-name key has a TTL above ttl, and returns it.
func (s *subject) instanceNameKey(ttl time.Duration) string {
	s.t.Helper()
	client, _, _ := strings.Cut(s.admin.HKeys(ctx, s.name).Val()[0], ":")
	key := "corral_lock_instance:" + client
	Eventually(s.t, "the instance-name key lasts", func() bool { return s.admin.PTTL(ctx, key).Val() > ttl })
	return key
}

func TestInstanceHasADefaultAndALimit(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "reentrant")
	take(t, s.mutex())
	host, _ := os.Hostname()
	Equal(t, "name", s.admin.Get(ctx, s.instanceNameKey(30*time.Second)).Val(), fmt.Sprint(host, ":", os.Getpid()))
	_, err := lock.NewClient(s.admin, lock.Options{Instance: strings.Repeat("x", 257)})
	Equal(t, "a long name is refused", err != nil && strings.Contains(err.Error(), "Instance"), true)
}

func TestNoLockWaitsForTheInstanceNameKey(t *testing.T) {
	t.Parallel()
	n, m := newSubject(t, Start(t), "reentrant").node(lock.Options{Lease: time.Hour})
	writes := n.net.Count(instanceNameWrite)
	gate := n.net.HoldRequest(instanceNameWrite)
	_, _, err := m.Held(ctx)
	Must(t, err)
	Equal(t, "writes by a Client that only calls Held", writes.Commands.Load(), 0)
	Must(t, take(t, m).Unlock(ctx))
	Receive(t, gate.Reached())
	for i := range 100 {
		Must(t, take(t, m).Unlock(ctx))
		if i == 10 {
			gate.Release()
		}
	}
	Must(t, n.Close())
	Equal(t, "one write, and its script's source", writes.Commands.Load() <= 2, true)
}

func TestInstanceNameKeyOutlastsWhatAClosedClientLeaves(t *testing.T) {
	t.Parallel()
	r := Start(t)
	for name, use := range map[string]func(*lock.Mutex){
		"fixed":    func(m *lock.Mutex) { take(t, m, lock.FixedLease(time.Hour)) },
		"at least": func(m *lock.Mutex) { Must(t, take(t, m, lock.HoldAtLeast(time.Hour)).Unlock(ctx)) },
		"re-entry": func(m *lock.Mutex) {
			outer := take(t, m)
			Must(t, acquired(t, m.LockAsync(outer.Context(), lock.HoldAtLeast(time.Hour))).Unlock(ctx))
			Must(t, outer.Unlock(ctx))
		},
	} {
		s := newSubject(t, r, "reentrant")
		n, m := s.node(lock.Options{Instance: name})
		short := n.net.Capture(instanceNameWrite)
		Must(t, take(t, m).Unlock(ctx))
		Receive(t, short.Reached())
		use(m)
		Must(t, n.Close())
		Must(t, short.Replay())
		Equal(t, "name", s.admin.Get(ctx, s.instanceNameKey(time.Hour)).Val(), name)
	}
}

func TestRenewalsBringALostInstanceNameKeyBack(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "reentrant")
	_, m := s.node(lock.Options{Lease: 5 * time.Second})
	take(t, m)
	s.admin.Del(ctx, s.instanceNameKey(5*time.Second))
	s.instanceNameKey(5 * time.Second)
}

func TestLocksWorkWhereTheInstanceNameKeyIsRefused(t *testing.T) {
	t.Parallel()
	r := Real(t)
	Must(t, r.Servers[0].Admin.ACLSetUser(ctx, "default", "resetkeys", "~job", "~corral_lock_done*").Err())
	n := newNode(t, r, lock.Options{Lease: time.Hour})
	writes := n.net.Count(instanceNameWrite)
	for range 100 {
		Must(t, take(t, n.Reentrant("job")).Unlock(ctx))
	}
	Equal(t, "the write is not repeated at once", writes.Commands.Load() <= 2, true)
}
