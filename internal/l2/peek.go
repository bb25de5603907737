package l2

import (
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/store"
)

// Peek returns key's entry in L2, if that is Found or Expired. It shares no flight and fills no L1.
func Peek(l2 L2, key store.Key) (Entry, FetchResult) {
	var f Fetch
	a := Attempt{Key: key}
	f.Reset(store.ReadOnly, 0, monotime.Now())
	f.Add(&a)
	l2.Send(&f, true)
	l2.Receive(&f, true)
	verdict, e := l2.Classify(&f, &a, false)
	return e, verdict
}
