package link

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/mono"
)

// boundShares is how many bounds span one Timeout.
const boundShares = 32

// A bound is a deadline, and the clients that keep to it. Pipelines that start
// close together share one, as making it costs as much as a tenth of a round trip.
type bound struct {
	context.Context
	usableUntil mono.Time
	timeout     time.Duration
	views       sync.Map // a node's client to its Bounded one
}

// bound returns a deadline that is Timeout away, or slightly less.
func (l *Link) bound(now mono.Time) *bound {
	b := l.lastBound.Load()
	if b == nil || now >= b.usableUntil {
		ctx, cancel := context.WithTimeout(context.Background(), l.opts.Timeout)
		_ = cancel // its pipelines may need it to the end
		b = &bound{Context: ctx, usableUntil: now.Add(min(l.opts.Timeout/boundShares, 20*time.Millisecond)), timeout: l.opts.Timeout}
		l.lastBound.Store(b)
	}
	return b
}

func (b *bound) view(node redis.UniversalClient) redis.UniversalClient {
	if _, hashable := node.(*redis.Client); !hashable {
		return node
	}
	view, ok := b.views.Load(node)
	if !ok {
		view = Bounded(node, b.timeout)
		b.views.Store(node, view)
	}
	return view.(redis.UniversalClient)
}

// Bounded returns a view of node, on the same connections and with the hooks that
// it has now, that keeps to the deadline of a call's context.
func Bounded(node redis.UniversalClient, timeout time.Duration) redis.UniversalClient {
	client, ok := node.(*redis.Client)
	if !ok {
		return node
	}
	client = client.WithTimeout(timeout)
	client.Options().ContextTimeoutEnabled = true // the view has options of its own
	return client
}
