package l2

import (
	"cmp"
	"maps"
	"time"
	"weak"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// assumedMaxLag is the default MaxLag. It stands in for that of a cache which is not open here.
const assumedMaxLag = 5 * time.Second

// openForWrites returns L2s that can only remove things, for caches that need not be open here.
// They poll no ledger. What they fail to deliver is pending under the cache's name, as for any L2.
// The caller closes their ledgers.
func (c *conn) openForWrites(names []string) []*redisL2 {
	l2s := make([]*redisL2, len(names))
	for i, name := range names {
		r := &redisL2{conn: c, Config: Config{
			Name:    name,
			View:    &View{MaxLag: assumedMaxLag},
			Local:   noLocal{},
			OnError: func(err error) { c.OnError(name, err) },
		}}
		r.store = store.New(store.Config{Prefix: c.Prefix, Cache: name, Instance: c.Instance, Sharded: c.link.Sharded})
		r.ledger = invalidation.Open(invalidation.Config{
			Executor:   c.link,
			IdlePoller: new(invalidation.IdlePoller),
			Owner:      logOwner{r.Local, r},
			Prefix:     c.Prefix,
			Cache:      name,
			MaxLag:     assumedMaxLag,
			WriteOnly:  true,
		})
		l2s[i] = r
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.pendings, func(_ string, p weak.Pointer[pending]) bool { return p.Value() == nil })
	for _, r := range l2s {
		r.pending = cmp.Or(c.pendings[r.Name].Value(), new(pending))
		c.pendings[r.Name] = weak.Make(r.pending)
	}
	return l2s
}

// noLocal is the Local of a cache that has no L1 and no loads in this instance.
type noLocal struct{}

func (noLocal) Drop([]keyid.ID, int64) {}
func (noLocal) DropAll()               {}
func (noLocal) Wake([]keyid.ID)        {}
func (noLocal) WakeAll()               {}
