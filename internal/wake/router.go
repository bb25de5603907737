package wake

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/chans"
)

// A router keeps each sharded channel on a line to the primary of its slot.
type router struct {
	hub     *Hub
	changed chan struct{}

	// Under the Hub's mutex.
	disabled bool // the server has no SSUBSCRIBE
	dirty    map[string]struct{}
	lines    map[*redis.Client]*line
	lineOf   map[string]*line
}

func (h *Hub) newRouterLocked() *router {
	r := &router{
		hub: h, changed: make(chan struct{}, 1),
		dirty: make(map[string]struct{}), lines: make(map[*redis.Client]*line), lineOf: make(map[string]*line),
	}
	h.crew.Go(r.run)
	return r
}

func (r *router) changedLocked(channel string) {
	if r != nil && !r.disabled {
		r.dirty[channel] = struct{}{}
		chans.TrySend(r.changed)
	}
}

func (r *router) run() {
	h := r.hub
	review := time.NewTicker(checkInterval)
	defer review.Stop()
	for {
		select {
		case <-h.crew.Ctx.Done():
			return
		case <-review.C:
			r.review()
		case <-r.changed:
			h.mu.Lock()
			dirty := r.dirty
			r.dirty = make(map[string]struct{})
			h.mu.Unlock()
			for channel := range dirty {
				node, _ := h.cluster.MasterForKey(h.crew.Ctx, channel) // on an error, the review tries again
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
		if l := r.lineOf[channel]; l == nil || !l.wanted[channel] {
			r.changedLocked(channel)
		}
	}
	if len(r.dirty) > 0 && !h.refused.Load() {
		h.cluster.ReloadState(h.crew.Ctx)
	}
	for node, l := range r.lines {
		if len(l.wanted) == 0 {
			l.stop()
			delete(r.lines, node)
		}
	}
}

// place moves channel to node's line, or off any if node is nil or nobody listens.
func (r *router) place(channel string, node *redis.Client) {
	h := r.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	var to *line
	if node != nil && len(h.channels[channel]) > 0 && !r.disabled {
		if to = r.lines[node]; to == nil {
			to = h.newLineLocked(true, func(context.Context) (redis.UniversalClient, error) { return node, nil })
			r.lines[node] = to
		}
	}
	if from := r.lineOf[channel]; from != nil && from != to {
		from.wantLocked(channel, false)
		delete(r.lineOf, channel)
	}
	if to != nil {
		to.wantLocked(channel, true)
		r.lineOf[channel] = to
	}
}

func (r *router) disable() {
	r.hub.mu.Lock()
	defer r.hub.mu.Unlock()
	r.disabled = true
	for _, l := range r.lines {
		l.stop()
	}
	clear(r.lines)
	clear(r.lineOf)
}
