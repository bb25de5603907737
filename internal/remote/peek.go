package remote

import (
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// Peek returns key's entry in L2, if that is Found or Expired. It shares no flight and fills no L1.
func Peek(l2 L2, key store.Key) (Entry, Verdict) {
	var f Fetch
	a := Attempt{Key: key}
	f.Reset(store.Peek, 0, mono.Now())
	f.Add(&a)
	l2.Send(&f, true)
	l2.Receive(&f, true)
	verdict, e := l2.Judge(&f, &a, false)
	return e, verdict
}
