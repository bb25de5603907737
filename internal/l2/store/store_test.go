package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

func TestOneKeyTwiceInARunAcquiresItsLockOnce(t *testing.T) {
	executor, err := redisx.New(Start(t).Client(t), redisx.Options{Timeout: time.Minute})
	Must(t, err)
	defer executor.Close()
	Must(t, executor.ProbeTopology())
	s := store.New(store.Config{Prefix: t.Name(), Cache: "c", Lease: time.Minute, Sharded: executor.Sharded})
	key := s.Key("k")
	first := s.Fetch(&key, store.AcquireLock, store.FetchOptions{})
	second := s.Fetch(&key, store.AcquireLock, store.FetchOptions{})
	executor.Do(&first, &second)
	acquired := store.ParseReply(&first)
	held := store.ParseReply(&second)
	Equal(t, "the first", acquired.Status, store.Acquired)
	Equal(t, "the second", held.Status, store.Held)
	Equal(t, "its holder", held.Token, acquired.Token)
}

// A deposed primary lacks the lease, which says nothing of whether a write has revoked it.
func TestAReplicaDoesNotSayThatALeaseIsLost(t *testing.T) {
	replica := Replicated(t).Servers[1]
	executor, err := redisx.New(replica.Admin, redisx.Options{Timeout: 20 * time.Second, Logger: new(LogBuffer).Logger()})
	Must(t, err)
	defer executor.Close()
	s := store.New(store.Config{Prefix: t.Name(), Cache: "c", Lease: time.Minute, Sharded: executor.Sharded})
	key := s.Key("k")
	for name, op := range map[string]redisx.Op{
		"finish": s.Finish(&key, "token", store.Stored, []byte("entry"), time.Minute),
		"renew":  s.Renew(&key, "token"),
	} {
		executor.Do(&op)
		Equal(t, fmt.Sprint(name, " gives ", op.Reply, ", ", op.Err), redisx.IsOutage(op.Err), true)
	}
}
