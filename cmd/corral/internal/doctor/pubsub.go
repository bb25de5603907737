package doctor

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"time"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/pubsub"
)

// pubsub checks that messages arrive on the channels of caches and of locks.
func (c *checker) pubsub() {
	if problem := c.echo(notification.Channel(c.prefix)); problem != "" {
		c.warn(problem,
			"Polling replaces notifications: other instances see a write within a quarter of MaxLag, "+
				"a write waits that long for Strict readers, and waiters poll.",
			fmt.Sprintf("Grant &%s:* +publish +subscribe +unsubscribe, or use an endpoint that has pub/sub.", c.prefix))
		return
	}
	c.ok("a notification came back")
	for _, channelPrefix := range []string{"corral_lock_", "redisson_"} {
		if c.echo(channelPrefix+"doctor") != "" {
			c.warn("refused: the channels of locks", "Lock waiters poll, and Java's are not woken. Caches do not need these.",
				"Grant &corral_lock_* &redisson_*.")
			return
		}
	}
}

// echo subscribes to channel and publishes a message that instances ignore. It returns why the
// message did not come back, or "" if it did.
func (c *checker) echo(channel string) (problem string) {
	message := rand.Text() + " doctor"
	received := make(chan struct{}, 1)
	hub := pubsub.New(c.rdb, pubsub.Options{Timeout: c.timeout, Logger: slog.New(slog.DiscardHandler)})
	defer hub.Close()
	subscription := hub.Subscribe(channel, pubsub.Handler{Ready: func() {}, Message: func(payload string) {
		if payload == message {
			syncx.TrySend(received)
		}
	}})
	for began := time.Now(); !subscription.Live(); time.Sleep(5 * time.Millisecond) {
		if hub.Refused() || c.ctx.Err() != nil {
			return "SUBSCRIBE is refused"
		}
		if time.Since(began) > c.timeout {
			return "SUBSCRIBE got no reply"
		}
	}

	op := redisx.Op{Call: &redisx.Call{Script: publishScript}, Keys: c.keys[:1], Args: []any{channel, message}}
	c.executor.Do(&op)
	select {
	case <-received:
		return ""
	case <-c.ctx.Done():
	case <-time.After(c.timeout):
	}
	return "a message that was published did not come back"
}
