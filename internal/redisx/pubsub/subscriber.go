package pubsub

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx"
)

const (
	checkInterval = time.Second
	redialPause   = 100 * time.Millisecond
	refusedEvery  = 10 // checks between tries of a subscription that was refused
	maxHangUps    = 3  // in a row, at a subscription, before that counts as a refusal
)

// A subscriber keeps one pub/sub connection up, with the channels that it should carry.
type subscriber struct {
	hub     *Hub
	sharded bool
	node    func(context.Context) (redis.UniversalClient, error)
	changed chan struct{}
	stop    context.CancelFunc

	// Under the Hub's mutex.
	wanted map[string]bool // true once confirmed
	dirty  map[string]struct{}
	hangUp context.CancelFunc // ends the present connection
}

func (h *Hub) newSubscriberLocked(sharded bool, node func(context.Context) (redis.UniversalClient, error)) *subscriber {
	ctx, stop := context.WithCancel(h.tasks.Ctx)
	s := &subscriber{
		hub: h, sharded: sharded, node: node, changed: make(chan struct{}, 1), stop: stop,
		wanted: make(map[string]bool), dirty: make(map[string]struct{}),
	}
	h.tasks.Go(func() {
		for hangUps := 0; ctx.Err() == nil; {
			pause := redialPause
			if !s.connect(ctx) {
				hangUps = 0
			} else if hangUps++; hangUps >= maxHangUps { // as a proxy does at a command that it does not know
				h.noteRefusal(io.EOF)
				pause = refusedEvery * checkInterval
			}
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
	})
	return s
}

func (s *subscriber) wantLocked(channel string, want bool) {
	if _, had := s.wanted[channel]; had == want {
		return
	}
	if want {
		s.wanted[channel] = false
	} else {
		delete(s.wanted, channel)
	}
	s.dirty[channel] = struct{}{}
	syncx.TrySend(s.changed)
}

// connect serves one connection until it fails. go-redis would reconnect in
// silence, and never notices a link that has gone quiet. It reports whether the server
// shook hands, and then hung up before the Hub had ever had a confirmation.
func (s *subscriber) connect(ctx context.Context) (hungUp bool) {
	h := s.hub
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	h.mu.Lock()
	s.hangUp = hangUp
	clear(s.dirty)
	h.mu.Unlock()

	node, err := s.node(ctx)
	if err != nil {
		return false
	}
	conn := redisx.WithDeadlines(node, min(h.opts.Timeout, checkInterval)).Subscribe(ctx)
	defer conn.Close()
	if s.write(ctx, conn, true) != nil {
		return false
	}
	var heard atomic.Bool
	reading := make(chan struct{})
	go func() {
		defer close(reading)
		defer hangUp()
		hungUp = s.read(ctx, conn, &heard)
	}()
	s.maintain(ctx, conn, &heard)
	hangUp()
	_ = conn.Close() // only this ends a receive
	<-reading

	var lost []*Subscription
	h.mu.Lock()
	for channel, live := range s.wanted {
		s.wanted[channel] = false
		if live {
			lost = append(lost, h.channels[channel]...)
		}
	}
	hungUp = hungUp && len(s.wanted) > 0
	h.mu.Unlock()
	for _, sub := range lost {
		if sub.on.Lost != nil {
			sub.on.Lost()
		}
	}
	return hungUp
}

// maintain sends changes as they come, and a PING each second that must be answered by the next.
func (s *subscriber) maintain(ctx context.Context, conn *redis.PubSub, heard *atomic.Bool) {
	check := time.NewTicker(checkInterval)
	defer check.Stop()
	for checks, err := 0, error(nil); err == nil; {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
			err = s.write(ctx, conn, false)
		case <-check.C:
			if !heard.Swap(false) && checks > 0 {
				return
			}
			checks++
			err = errors.Join(conn.Ping(ctx), s.write(ctx, conn, !s.hub.refused.Load() || checks%refusedEvery == 0))
		}
	}
}

// write sends the changes of subscription and, on request, those that are unconfirmed.
func (s *subscriber) write(ctx context.Context, conn *redis.PubSub, unconfirmed bool) error {
	s.hub.mu.Lock()
	if unconfirmed {
		for channel, confirmed := range s.wanted {
			if !confirmed {
				s.dirty[channel] = struct{}{}
			}
		}
	}
	changes := make(map[string]bool, len(s.dirty))
	for channel := range s.dirty {
		_, changes[channel] = s.wanted[channel]
	}
	clear(s.dirty)
	s.hub.mu.Unlock()

	subscribe, unsubscribe := conn.Subscribe, conn.Unsubscribe
	if s.sharded {
		subscribe, unsubscribe = conn.SSubscribe, conn.SUnsubscribe
	}
	for channel, want := range changes { // one by one: slots differ, and so may rights
		send := unsubscribe
		if want {
			send = subscribe
		}
		ctx, cancel := context.WithTimeout(ctx, redisx.LongestSetup) // the first makes the connection
		err := send(ctx, channel)
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *subscriber) read(ctx context.Context, conn *redis.PubSub, heard *atomic.Bool) (hungUp bool) {
	for {
		event, err := conn.ReceiveTimeout(ctx, 0)
		if err != nil && !s.survives(ctx, err) {
			return !s.hub.confirmed.Load() && redisx.IsHangUp(err)
		}
		heard.Store(true)
		switch event := event.(type) {
		case *redis.Message:
			for _, sub := range s.subscriptions(event.Channel) {
				sub.on.Message(event.Payload)
			}
		case *redis.Subscription:
			if s.confirm(event.Channel, event.Kind == "subscribe" || event.Kind == "ssubscribe") {
				for _, sub := range s.subscriptions(event.Channel) {
					sub.on.Ready()
				}
			}
		}
	}
}

// survives handles an error, and reports whether the connection is still of use.
func (s *subscriber) survives(ctx context.Context, err error) bool {
	h := s.hub
	_, moved := redis.IsMovedError(err)
	switch {
	case moved && h.cluster != nil:
		h.cluster.ReloadState(ctx)
	case redisx.IsTransient(err):
		return false
	case s.sharded && !redis.IsPermissionError(err):
		h.shards.disable()
		return false
	default:
		h.noteRefusal(err)
	}
	return true
}

func (h *Hub) noteRefusal(err error) {
	h.refused.Store(true)
	switch {
	case h.logged.Swap(true):
	case redis.IsPermissionError(err):
		h.opts.Logger.Warn("corral: Redis refuses the subscription, so timers stand in for wake-ups: "+
			"grant the user its channels (ACL SETUSER name allchannels) and +@pubsub", "error", err)
	default:
		h.opts.Logger.Warn("corral: this endpoint has no SUBSCRIBE, so timers stand in for wake-ups", "error", err)
	}
}

func (s *subscriber) subscriptions(channel string) []*Subscription {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	return s.hub.channels[channel]
}

// confirm notes what Redis says of a channel, and reports whether it has just become live.
func (s *subscriber) confirm(channel string, subscribed bool) bool {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	was, wanted := s.wanted[channel]
	if wanted {
		s.wanted[channel] = subscribed
	}
	if subscribed && !s.sharded {
		s.hub.confirmed.Store(true)
		s.hub.refused.Store(false)
	}
	return wanted && subscribed && !was
}
