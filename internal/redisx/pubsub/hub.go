// Package pubsub delivers pub/sub messages to the goroutines of one client, over one
// connection, or one more per shard for sharded channels. It reconnects by itself.
// Messages may be lost, so whoever waits for one also has a timer.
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

// reconnectInterval spaces the reconnections that owners ask for.
const reconnectInterval = 3 * time.Second

// Options configure a Hub.
type Options struct {
	// Timeout bounds each step of a connection's handshake, as does one second.
	Timeout time.Duration
	// Logger hears of a refused subscription. Default: slog.Default().
	Logger *slog.Logger
	// Sharded also subscribes to each channel with SSUBSCRIBE, on a Cluster that has it.
	Sharded bool
}

// A Handler receives a channel's events. Its functions must not block.
type Handler struct {
	Message func(payload string)
	// Ready is called each time messages begin to arrive, by Subscribe itself if
	// they already do. Earlier ones were missed.
	Ready func()
	// Lost, unless nil, is called when the connection that they arrived on has ended.
	Lost func()
}

// A Hub holds a client's subscriptions. It is safe for concurrent use.
type Hub struct {
	rdb     redis.UniversalClient
	cluster *redis.ClusterClient // rdb, if it is one
	opts    Options
	tasks   *syncx.Group

	refused           atomic.Bool // since the last confirmation
	logged, confirmed atomic.Bool // a refusal, ever; a subscription, ever

	mu          sync.Mutex
	channels    map[string][]*Subscription // each slice is replaced, never changed
	classic     *subscriber
	shards      *router // nil unless channels are also sharded
	reconnected time.Time
}

// A Subscription is one Handler on one channel.
type Subscription struct {
	hub     *Hub
	channel string
	on      Handler
}

// New returns a Hub over rdb. It connects at the first Subscribe.
func New(rdb redis.UniversalClient, opts Options) *Hub {
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	h := &Hub{rdb: rdb, opts: opts, tasks: syncx.NewGroup(), channels: make(map[string][]*Subscription)}
	h.cluster, _ = rdb.(*redis.ClusterClient)
	return h
}

// Subscribe calls on for channel's messages. It does not wait for Redis.
func (h *Hub) Subscribe(channel string, on Handler) *Subscription {
	s := &Subscription{h, channel, on}
	h.mu.Lock()
	if h.classic == nil {
		h.startLocked()
	}
	h.channels[channel] = append(slices.Clip(h.channels[channel]), s)
	h.classic.wantLocked(channel, true)
	h.shards.changedLocked(channel)
	live := h.classic.wanted[channel]
	h.mu.Unlock()
	if live {
		on.Ready()
	}
	return s
}

func (h *Hub) startLocked() {
	h.classic = h.newSubscriberLocked(false, func(ctx context.Context) (redis.UniversalClient, error) {
		if h.cluster == nil {
			return h.rdb, nil
		}
		// Any node hears every classic message, so each try takes its chance with another.
		return h.cluster.MasterForKey(ctx, rand.Text())
	})
	if h.cluster != nil && h.opts.Sharded {
		h.shards = h.newRouterLocked()
	}
}

// Live reports whether Redis has confirmed the subscription on a connection that
// is not known to be broken.
func (s *Subscription) Live() bool {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	return s.hub.classic.wanted[s.channel]
}

// Cancel ends the subscription. A call of its Handler may still be under way.
func (s *Subscription) Cancel() {
	h := s.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	rest := slices.DeleteFunc(slices.Clone(h.channels[s.channel]), func(other *Subscription) bool { return other == s })
	if len(rest) > 0 {
		h.channels[s.channel] = rest
		return
	}
	delete(h.channels, s.channel)
	h.classic.wantLocked(s.channel, false)
	h.shards.changedLocked(s.channel)
}

// Reconnect replaces the connection, for an owner that knows it has missed a
// message. A Sentinel failover leaves a subscriber on the old primary, where it
// answers PING and hears nothing.
func (h *Hub) Reconnect() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.classic != nil && h.classic.hangUp != nil && !h.refused.Load() && time.Since(h.reconnected) >= reconnectInterval {
		h.reconnected = time.Now()
		h.classic.hangUp()
	}
}

// Close ends all subscriptions, and waits up to Timeout for the Hub's goroutines.
func (h *Hub) Close() {
	h.tasks.Stop(nil)
	h.tasks.WaitUpTo(h.opts.Timeout)
}
