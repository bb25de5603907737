// Package pubsub delivers Redis pub/sub messages to the goroutines of one cache or lock client.
// Messages may be lost, so whoever waits for one must also have a timer.
//
// Start with hub.go, where a Hub holds the subscriptions. A subscriber (subscriber.go) keeps one
// connection alive. One subscriber carries every channel with SUBSCRIBE. On Cluster, a router
// (router.go) can add a subscriber for each shard, which uses SSUBSCRIBE.
package pubsub

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/syncx"
)

// reconnectInterval is the least time between two reconnections by Reconnect.
const reconnectInterval = 3 * time.Second

// Options configure a Hub.
type Options struct {
	// Timeout bounds each step of a connection's handshake, up to one second. It also bounds Close.
	Timeout time.Duration
	// Logger logs the first refused subscription. The default is slog.Default().
	Logger *slog.Logger
	// Sharded also subscribes to each channel with SSUBSCRIBE, on a Cluster that supports it.
	Sharded bool
}

// A Handler receives a channel's events. Its functions must not block.
type Handler struct {
	Message func(payload string)
	// Ready is called each time the subscription becomes live, by Subscribe itself if the channel
	// is live already. Messages published before then may have been missed.
	Ready func()
	// Lost, unless nil, is called when the connection of a live subscription has ended.
	Lost func()
}

// A Hub holds a client's subscriptions. It is safe for concurrent use.
type Hub struct {
	rdb     redis.UniversalClient
	cluster *redis.ClusterClient // It is nil unless rdb is a ClusterClient.
	opts    Options
	tasks   *syncx.Group

	refused       atomic.Bool // See Refused.
	refusalLogged atomic.Bool
	everConfirmed atomic.Bool

	mu            sync.Mutex
	subscriptions map[string][]*Subscription // Each slice is replaced, never changed.
	classic       *subscriber                // It is nil until the first Subscribe.
	router        *router                    // It is nil unless SSUBSCRIBE is used too.
	reconnectedAt time.Time
}

// A Subscription is one Handler on one channel.
type Subscription struct {
	hub     *Hub
	channel string
	handler Handler
}

// New returns a Hub over rdb. It connects at the first Subscribe.
func New(rdb redis.UniversalClient, opts Options) *Hub {
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	h := &Hub{rdb: rdb, opts: opts, tasks: syncx.NewGroup(), subscriptions: make(map[string][]*Subscription)}
	h.cluster, _ = rdb.(*redis.ClusterClient)
	return h
}

// Subscribe passes channel's events to handler. It does not wait for Redis.
func (h *Hub) Subscribe(channel string, handler Handler) *Subscription {
	s := &Subscription{h, channel, handler}
	h.mu.Lock()
	if h.classic == nil {
		h.startLocked()
	}
	h.subscriptions[channel] = append(slices.Clip(h.subscriptions[channel]), s)
	h.classic.setWantedLocked(channel, true)
	h.router.markDirtyLocked(channel)
	live := h.classic.channels[channel]
	h.mu.Unlock()
	if live {
		handler.Ready()
	}
	return s
}

func (h *Hub) startLocked() {
	h.classic = h.newSubscriberLocked(false, func(ctx context.Context) (redis.UniversalClient, error) {
		if h.cluster == nil {
			return h.rdb, nil
		}
		// Every node receives every PUBLISH, so each attempt to connect picks one at random.
		return h.cluster.MasterForKey(ctx, rand.Text())
	})
	if h.cluster != nil && h.opts.Sharded {
		h.router = h.newRouterLocked()
	}
}

// Live reports whether Redis has confirmed the subscription on a connection that
// is not known to be broken.
func (s *Subscription) Live() bool {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	return s.hub.classic.channels[s.channel]
}

// Cancel ends the subscription. A call of its Handler may still be under way.
func (s *Subscription) Cancel() {
	h := s.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(h.subscriptions[s.channel]), func(other *Subscription) bool { return other == s })
	if len(others) > 0 {
		h.subscriptions[s.channel] = others
		return
	}
	delete(h.subscriptions, s.channel)
	h.classic.setWantedLocked(s.channel, false)
	h.router.markDirtyLocked(s.channel)
}

// Reconnect replaces the connection, for a caller that knows it has missed a message. A Sentinel
// failover can leave the connection on the old primary, which replies to PING but gets no messages.
// Reconnect does nothing if it has just reconnected, or while subscriptions are refused.
func (h *Hub) Reconnect() {
	h.mu.Lock()
	defer h.mu.Unlock()
	hasConnected := h.classic != nil && h.classic.disconnect != nil
	if hasConnected && !h.Refused() && time.Since(h.reconnectedAt) >= reconnectInterval {
		h.reconnectedAt = time.Now()
		h.classic.disconnect()
	}
}

// Refused reports whether Redis has refused a subscription, and has confirmed none since.
func (h *Hub) Refused() bool { return h.refused.Load() }

func (h *Hub) noteRefusal(err error) {
	h.refused.Store(true)
	if h.refusalLogged.Swap(true) {
		return
	}
	if redis.IsPermissionError(err) {
		h.opts.Logger.Warn("corral: Redis refuses the subscription, so waiters rely on timers: "+
			"grant the user its channels (ACL SETUSER name allchannels) and +@pubsub", "error", err)
	} else {
		h.opts.Logger.Warn("corral: this endpoint has no SUBSCRIBE, so waiters rely on timers", "error", err)
	}
}

func (h *Hub) subscriptionsTo(channel string) []*Subscription {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.subscriptions[channel]
}

// Close ends all subscriptions, and waits up to Timeout for the Hub's goroutines.
func (h *Hub) Close() {
	h.tasks.Stop(nil)
	h.tasks.WaitUpTo(h.opts.Timeout)
}
