package pubsub

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/syncx"
)

// A router keeps each sharded channel with a subscriber at the primary of its slot.
type router struct {
	hub     *Hub
	changed chan struct{}

	// Under the Hub's mutex.
	disabled  bool // the server has no SSUBSCRIBE
	dirty     map[string]struct{}
	byNode    map[*redis.Client]*subscriber
	byChannel map[string]*subscriber
}

func (h *Hub) newRouterLocked() *router {
	r := &router{
		hub: h, changed: make(chan struct{}, 1),
		dirty: make(map[string]struct{}), byNode: make(map[*redis.Client]*subscriber), byChannel: make(map[string]*subscriber),
	}
	h.tasks.Go(r.keepRouting)
	return r
}

func (r *router) changedLocked(channel string) {
	if r != nil && !r.disabled {
		r.dirty[channel] = struct{}{}
		syncx.TrySend(r.changed)
	}
}

func (r *router) keepRouting() {
	h := r.hub
	review := time.NewTicker(checkInterval)
	defer review.Stop()
	for {
		select {
		case <-h.tasks.Ctx.Done():
			return
		case <-review.C:
			r.review()
		case <-r.changed:
			h.mu.Lock()
			dirty := r.dirty
			r.dirty = make(map[string]struct{})
			h.mu.Unlock()
			for channel := range dirty {
				node, _ := h.cluster.MasterForKey(h.tasks.Ctx, channel) // on an error, the review tries again
				r.place(channel, node)
			}
		}
	}
}

// review places again the channels that are unconfirmed, as they are after a
// migration or a failover, and hangs up on nodes that have none.
func (r *router) review() {
	h := r.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	for channel := range h.channels {
		if s := r.byChannel[channel]; s == nil || !s.wanted[channel] {
			r.changedLocked(channel)
		}
	}
	if len(r.dirty) > 0 && !h.refused.Load() {
		h.cluster.ReloadState(h.tasks.Ctx)
	}
	for node, s := range r.byNode {
		if len(s.wanted) == 0 {
			s.stop()
			delete(r.byNode, node)
		}
	}
}

// place moves channel to node's subscriber, or off any if node is nil or nobody listens.
func (r *router) place(channel string, node *redis.Client) {
	h := r.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	var to *subscriber
	if node != nil && len(h.channels[channel]) > 0 && !r.disabled {
		if to = r.byNode[node]; to == nil {
			to = h.newSubscriberLocked(true, func(context.Context) (redis.UniversalClient, error) { return node, nil })
			r.byNode[node] = to
		}
	}
	if from := r.byChannel[channel]; from != nil && from != to {
		from.wantLocked(channel, false)
		delete(r.byChannel, channel)
	}
	if to != nil {
		to.wantLocked(channel, true)
		r.byChannel[channel] = to
	}
}

func (r *router) disable() {
	r.hub.mu.Lock()
	defer r.hub.mu.Unlock()
	r.disabled = true
	for _, s := range r.byNode {
		s.stop()
	}
	clear(r.byNode)
	clear(r.byChannel)
}
