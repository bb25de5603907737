package follow

import (
	"cmp"
	"fmt"
	"time"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
)

// A Source is a database's changes. Packages follow/postgres and follow/outbox make them, and no
// other can.
type Source interface {
	// Open checks the Source's own settings. It does not wait for the database.
	Open(source.Plan) (source.Database, error)
}

// Options configure a Follower. Only Name must be set.
type Options struct {
	// Name is the one that was given to SetupSQL: 1 to 40 of a-z, 0-9 and '_'. Followers of one
	// name have one leader, and must share a database, a Redis and a Prefix.
	Name string
	// MaxLag is how old an entry may be, and be served as fresh, while nobody is following.
	// Default, and at least: each cache's own MaxLag. Negative: no limit but the TTL.
	MaxLag time.Duration
	// MaxKeys is how many keys and tags of one cache a transaction may remove. More clear the
	// cache. Default 50,000.
	MaxKeys int
}

func (o Options) withDefaults() (Options, error) {
	if o.MaxKeys < 0 {
		return o, fmt.Errorf("option MaxKeys is %d, and must not be negative", o.MaxKeys)
	}
	if o.MaxLag < 0 {
		o.MaxLag = monotime.Longest
	}
	o.MaxLag, o.MaxKeys = min(o.MaxLag, monotime.Longest), min(cmp.Or(o.MaxKeys, 50_000), 1<<29)
	return o, source.CheckName(o.Name)
}
