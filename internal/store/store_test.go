package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral/internal/link"
	. "github.com/corral/corral/internal/redistest"
	"github.com/corral/corral/internal/store"
)

func TestMain(m *testing.M) { Main(m) }

func TestOneKeyTwiceInARunIsGrantedOnce(t *testing.T) {
	l, err := link.New(Start(t).Client(t), link.Options{Timeout: time.Minute})
	Must(t, err)
	defer l.Close()
	Must(t, l.Survey())
	s := store.New(store.Config{Prefix: t.Name(), Cache: "c", Lease: time.Minute, Sharded: l.Sharded})
	key := s.Key("k")
	first, second := s.Fetch(&key, store.Load, store.Terms{}), s.Fetch(&key, store.Load, store.Terms{})
	l.Do(&first, &second)
	granted, held := store.ParseReply(&first), store.ParseReply(&second)
	Equal(t, "the first", granted.Status, store.Granted)
	Equal(t, "the second", held.Status, store.Held)
	Equal(t, "its holder", held.Token, granted.Token)
}

// A deposed primary lacks the grant, which says nothing of whether a write has revoked it.
func TestAReplicaDoesNotSayThatAGrantIsGone(t *testing.T) {
	replica := Replicated(t).Servers[1]
	l, err := link.New(replica.Admin, link.Options{Timeout: 20 * time.Second, Logger: new(Log).Logger()})
	Must(t, err)
	defer l.Close()
	s := store.New(store.Config{Prefix: t.Name(), Cache: "c", Lease: time.Minute, Sharded: l.Sharded})
	key := s.Key("k")
	for name, op := range map[string]link.Op{
		"finish": s.Finish(&key, "token", store.Stored, []byte("entry"), time.Minute), "renew": s.Renew(&key, "token"),
	} {
		l.Do(&op)
		Equal(t, fmt.Sprint(name, " gives ", op.Reply, ", ", op.Err), link.IsOutage(op.Err), true)
	}
}
