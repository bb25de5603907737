package pubsub

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/syncx"
)

// A router assigns each channel to an SSUBSCRIBE subscriber at the primary of the channel's slot.
type router struct {
	hub     *Hub
	changed chan struct{}

	// The Hub's mutex guards these fields.
	disabled  bool                // The server has no SSUBSCRIBE.
	dirty     map[string]struct{} // These channels need to be assigned again.
	byNode    map[*redis.Client]*subscriber
	byChannel map[string]*subscriber
}

func (h *Hub) newRouterLocked() *router {
	r := &router{
		hub:       h,
		changed:   make(chan struct{}, 1),
		dirty:     make(map[string]struct{}),
		byNode:    make(map[*redis.Client]*subscriber),
		byChannel: make(map[string]*subscriber),
	}
	h.tasks.Go(r.run)
	return r
}

// markDirtyLocked has channel assigned again in the background. It does nothing on a nil router.
func (r *router) markDirtyLocked(channel string) {
	if r != nil && !r.disabled {
		r.dirty[channel] = struct{}{}
		syncx.TrySend(r.changed)
	}
}

func (r *router) run() {
	h := r.hub
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		select {
		case <-h.tasks.Ctx.Done():
			return
		case <-ticker.C:
			r.review()
		case <-r.changed:
			h.mu.Lock()
			dirty := r.dirty
			r.dirty = make(map[string]struct{})
			h.mu.Unlock()
			for channel := range dirty {
				node, _ := h.cluster.MasterForKey(h.tasks.Ctx, channel) // After an error, review tries again.
				r.assign(channel, node)
			}
		}
	}
}

// review reassigns the channels that are not live, as happens after a migration or a failover. It
// also stops the subscribers that have no channels left.
func (r *router) review() {
	h := r.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	for channel := range h.subscriptions {
		if s := r.byChannel[channel]; s == nil || !s.channels[channel] {
			r.markDirtyLocked(channel)
		}
	}
	if len(r.dirty) > 0 && !h.Refused() {
		h.cluster.ReloadState(h.tasks.Ctx)
	}
	for node, s := range r.byNode {
		if len(s.channels) == 0 {
			s.stop()
			delete(r.byNode, node)
		}
	}
}

// assign moves channel to node's subscriber. If node is nil, or the channel has no subscriptions,
// the channel is only removed from its subscriber.
func (r *router) assign(channel string, node *redis.Client) {
	h := r.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	var to *subscriber
	if node != nil && len(h.subscriptions[channel]) > 0 && !r.disabled {
		to = r.byNode[node]
		if to == nil {
			to = h.newSubscriberLocked(true, func(context.Context) (redis.UniversalClient, error) { return node, nil })
			r.byNode[node] = to
		}
	}
	if from := r.byChannel[channel]; from != nil && from != to {
		from.setWantedLocked(channel, false)
		delete(r.byChannel, channel)
	}
	if to != nil {
		to.setWantedLocked(channel, true)
		r.byChannel[channel] = to
	}
}

// disable stops all use of SSUBSCRIBE for good.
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
