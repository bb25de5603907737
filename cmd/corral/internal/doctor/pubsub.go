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

func (e *exam) pubsub() {
	if problem := e.echo(notification.Channel(e.prefix)); problem != "" {
		e.warn(problem,
			"Timers stand in: other instances see a write within a quarter of MaxLag, a write waits that long for Strict readers, and waiters poll.",
			fmt.Sprintf("Grant &%s:* +publish +subscribe +unsubscribe, or use an endpoint that has pub/sub.", e.prefix))
		return
	}
	e.ok("a hint came back")
	for _, family := range []string{"corral_lock_", "redisson_"} {
		if e.echo(family+"doctor") != "" {
			e.warn("refused: the channels of locks", "Lock waiters poll, and Java's are not woken. Caches do not need these.", "Grant &corral_lock_* &redisson_*.")
			return
		}
	}
}

// echo publishes a hint that instances ignore, and returns why it did not come back.
func (e *exam) echo(channel string) (problem string) {
	message := rand.Text() + " doctor"
	heard := make(chan struct{}, 1)
	hub := pubsub.New(e.rdb, pubsub.Options{Timeout: e.timeout, Logger: slog.New(slog.DiscardHandler)})
	defer hub.Close()
	hints := hub.Subscribe(channel, pubsub.Handler{Ready: func() {}, Message: func(payload string) {
		if payload == message {
			syncx.TrySend(heard)
		}
	}})
	for began := time.Now(); !hints.Live(); time.Sleep(5 * time.Millisecond) {
		if hub.Refused() || e.ctx.Err() != nil {
			return "SUBSCRIBE is refused"
		} else if time.Since(began) > e.timeout {
			return "SUBSCRIBE got no answer"
		}
	}
	op := redisx.Op{Call: &redisx.Call{Script: publishScript}, Keys: e.keys[:1], Args: []any{channel, message}}
	e.link.Do(&op)
	select {
	case <-heard:
		return ""
	case <-e.ctx.Done():
	case <-time.After(e.timeout):
	}
	return "a message that was published did not come back"
}
