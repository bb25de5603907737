package pubsub

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx"
)

const (
	checkInterval      = time.Second
	redialDelay        = 100 * time.Millisecond
	refusedRetryChecks = 10 // A refused subscription is tried again after so many checks.

	// A proxy may hang up at a command that it does not know, so this many hang-ups in a row at
	// SUBSCRIBE count as a refusal.
	maxHangUps = 3
)

// A nodePicker returns the node for a subscriber's next connection.
type nodePicker func(context.Context) (redis.UniversalClient, error)

// A subscriber keeps one pub/sub connection alive, and subscribed to a set of channels. It does its
// own reconnecting, because go-redis reconnects without saying so, and never notices a connection
// that has gone silent.
type subscriber struct {
	hub      *Hub
	sharded  bool // It uses SSUBSCRIBE.
	pickNode nodePicker
	changed  chan struct{}
	stop     context.CancelFunc

	// The Hub's mutex guards these fields.
	channels   map[string]bool     // A wanted channel maps to true once Redis has confirmed it.
	dirty      map[string]struct{} // These channels need a SUBSCRIBE or an UNSUBSCRIBE.
	disconnect context.CancelFunc  // It ends the current connection.
}

func (h *Hub) newSubscriberLocked(sharded bool, pickNode nodePicker) *subscriber {
	ctx, stop := context.WithCancel(h.tasks.Ctx)
	s := &subscriber{
		hub: h, sharded: sharded, pickNode: pickNode, changed: make(chan struct{}, 1), stop: stop,
		channels: make(map[string]bool), dirty: make(map[string]struct{}),
	}
	h.tasks.Go(func() { s.run(ctx) })
	return s
}

// setWantedLocked adds channel to the subscriber or removes it. Redis is updated in the background.
func (s *subscriber) setWantedLocked(channel string, wanted bool) {
	if _, wasWanted := s.channels[channel]; wasWanted == wanted {
		return
	}
	if wanted {
		s.channels[channel] = false
	} else {
		delete(s.channels, channel)
	}
	s.dirty[channel] = struct{}{}
	syncx.TrySend(s.changed)
}

// run makes one connection after another until ctx ends.
func (s *subscriber) run(ctx context.Context) {
	for hangUps := 0; ctx.Err() == nil; {
		if s.serveConnection(ctx) {
			hangUps++
		} else {
			hangUps = 0
		}
		delay := redialDelay
		if hangUps >= maxHangUps {
			s.hub.noteRefusal(io.EOF)
			delay = refusedRetryChecks * checkInterval
		}
		syncx.Await(ctx, nil, monotime.Now().Add(delay))
	}
}

// serveConnection makes a connection and uses it until it fails. It reports whether the server hung
// up after the handshake, without ever having confirmed a subscription of the Hub.
func (s *subscriber) serveConnection(ctx context.Context) (hungUp bool) {
	h := s.hub
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	h.mu.Lock()
	s.disconnect = disconnect
	clear(s.dirty)
	h.mu.Unlock()

	node, err := s.pickNode(ctx)
	if err != nil {
		return false
	}
	conn := redisx.WithDeadlines(node, min(h.opts.Timeout, checkInterval)).Subscribe(ctx)
	defer conn.Close()
	if s.sendChanges(ctx, conn, true) != nil {
		return false
	}

	var received atomic.Bool
	readDone := make(chan struct{})
	go func() {
		defer close(readDone)
		defer disconnect()
		hungUp = s.readLoop(ctx, conn, &received)
	}()
	s.writeLoop(ctx, conn, &received)
	disconnect()
	_ = conn.Close() // Nothing else interrupts the read.
	<-readDone

	var lost []*Subscription
	h.mu.Lock()
	for channel, live := range s.channels {
		s.channels[channel] = false
		if live {
			lost = append(lost, h.subscriptions[channel]...)
		}
	}
	hungUp = hungUp && len(s.channels) > 0
	h.mu.Unlock()
	for _, sub := range lost {
		if sub.handler.Lost != nil {
			sub.handler.Lost()
		}
	}
	return hungUp
}

// writeLoop sends changes of subscription as they come, and a PING at each check. It returns if a
// write fails, or if nothing has been received between two checks.
func (s *subscriber) writeLoop(ctx context.Context, conn *redis.PubSub, received *atomic.Bool) {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	var err error
	for checks := 0; err == nil; {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
			err = s.sendChanges(ctx, conn, false)
		case <-ticker.C:
			if !received.Swap(false) && checks > 0 {
				return
			}
			checks++
			pingErr := conn.Ping(ctx)
			retryUnconfirmed := !s.hub.Refused() || checks%refusedRetryChecks == 0
			err = errors.Join(pingErr, s.sendChanges(ctx, conn, retryUnconfirmed))
		}
	}
}

// sendChanges subscribes to or unsubscribes from each dirty channel. With retryUnconfirmed, it also
// subscribes to the channels that Redis has not confirmed.
func (s *subscriber) sendChanges(ctx context.Context, conn *redis.PubSub, retryUnconfirmed bool) error {
	s.hub.mu.Lock()
	if retryUnconfirmed {
		for channel, confirmed := range s.channels {
			if !confirmed {
				s.dirty[channel] = struct{}{}
			}
		}
	}
	changes := make(map[string]bool, len(s.dirty))
	for channel := range s.dirty {
		_, changes[channel] = s.channels[channel]
	}
	clear(s.dirty)
	s.hub.mu.Unlock()

	subscribe, unsubscribe := conn.Subscribe, conn.Unsubscribe
	if s.sharded {
		subscribe, unsubscribe = conn.SSubscribe, conn.SUnsubscribe
	}
	// Each channel gets its own command, because slots and permissions may differ.
	for channel, wanted := range changes {
		send := unsubscribe
		if wanted {
			send = subscribe
		}
		ctx, cancel := context.WithTimeout(ctx, redisx.LongestSetup) // The first command also connects.
		err := send(ctx, channel)
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}

// readLoop passes events to the handlers until conn fails. Its result is as for serveConnection.
func (s *subscriber) readLoop(ctx context.Context, conn *redis.PubSub, received *atomic.Bool) (hungUp bool) {
	for {
		event, err := conn.ReceiveTimeout(ctx, 0)
		if err != nil && !s.handleError(ctx, err) {
			return !s.hub.everConfirmed.Load() && redisx.IsHangUp(err)
		}
		received.Store(true)

		switch event := event.(type) {
		case *redis.Message:
			for _, sub := range s.hub.subscriptionsTo(event.Channel) {
				sub.handler.Message(event.Payload)
			}
		case *redis.Subscription:
			if s.confirm(event.Channel, event.Kind == "subscribe" || event.Kind == "ssubscribe") {
				for _, sub := range s.hub.subscriptionsTo(event.Channel) {
					sub.handler.Ready()
				}
			}
		}
	}
}

// handleError acts on the error of a read, and reports whether the connection is still usable.
func (s *subscriber) handleError(ctx context.Context, err error) (usable bool) {
	h := s.hub
	_, moved := redis.IsMovedError(err)
	switch {
	case moved && h.cluster != nil:
		h.cluster.ReloadState(ctx)
	case redisx.IsTransient(err):
		return false
	case s.sharded && !redis.IsPermissionError(err):
		h.router.disable()
		return false
	default:
		h.noteRefusal(err)
	}
	return true
}

// confirm records that Redis has subscribed the connection to channel, or unsubscribed it.
func (s *subscriber) confirm(channel string, subscribed bool) (becameLive bool) {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	wasLive, wanted := s.channels[channel]
	if wanted {
		s.channels[channel] = subscribed
	}
	if subscribed && !s.sharded {
		s.hub.everConfirmed.Store(true)
		s.hub.refused.Store(false)
	}
	return wanted && subscribed && !wasLive
}
