package store_test

import (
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
