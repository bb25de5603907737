package wake

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/chans"
	"github.com/corral/corral/internal/link"
)

const (
	checkInterval = time.Second
	redialPause   = 100 * time.Millisecond
	refusedEvery  = 10 // checks between tries of a subscription that was refused
)

// A line is one pub/sub connection at a time, and the channels it should carry.
type line struct {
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

func (h *Hub) newLineLocked(sharded bool, node func(context.Context) (redis.UniversalClient, error)) *line {
	ctx, stop := context.WithCancel(h.crew.Ctx)
	l := &line{
		hub: h, sharded: sharded, node: node, changed: make(chan struct{}, 1), stop: stop,
		wanted: make(map[string]bool), dirty: make(map[string]struct{}),
	}
	h.crew.Go(func() {
		for ctx.Err() == nil {
			l.connect(ctx)
			select {
			case <-ctx.Done():
			case <-time.After(redialPause):
			}
		}
	})
	return l
}

func (l *line) wantLocked(channel string, want bool) {
	if _, had := l.wanted[channel]; had == want {
		return
	}
	if want {
		l.wanted[channel] = false
	} else {
		delete(l.wanted, channel)
	}
	l.dirty[channel] = struct{}{}
	chans.TrySend(l.changed)
}

// connect serves one connection until it fails. go-redis would reconnect in
// silence, and never notices a link that has gone quiet.
func (l *line) connect(ctx context.Context) {
	h := l.hub
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	h.mu.Lock()
	l.hangUp = hangUp
	clear(l.dirty)
	h.mu.Unlock()

	node, err := l.node(ctx)
	if err != nil {
		return
	}
	conn := link.Bounded(node, min(h.opts.Timeout, checkInterval)).Subscribe(ctx)
	defer conn.Close()
	if l.write(ctx, conn, true) != nil {
		return
	}
	var heard atomic.Bool
	reading := make(chan struct{})
	go func() {
		defer close(reading)
		defer hangUp()
		l.read(ctx, conn, &heard)
	}()
	l.maintain(ctx, conn, &heard)
	hangUp()
	_ = conn.Close() // only this ends a receive
	<-reading

	h.mu.Lock()
	defer h.mu.Unlock()
	for channel := range l.wanted {
		l.wanted[channel] = false
	}
}

// maintain sends changes as they come, and a PING each second that must be answered by the next.
func (l *line) maintain(ctx context.Context, conn *redis.PubSub, heard *atomic.Bool) {
	check := time.NewTicker(checkInterval)
	defer check.Stop()
	for checks, err := 0, error(nil); err == nil; {
		select {
		case <-ctx.Done():
			return
		case <-l.changed:
			err = l.write(ctx, conn, false)
		case <-check.C:
			if !heard.Swap(false) && checks > 0 {
				return
			}
			checks++
			err = errors.Join(conn.Ping(ctx), l.write(ctx, conn, !l.hub.refused.Load() || checks%refusedEvery == 0))
		}
	}
}

// write sends the changes of subscription and, on request, those that are unconfirmed.
func (l *line) write(ctx context.Context, conn *redis.PubSub, unconfirmed bool) error {
	l.hub.mu.Lock()
	if unconfirmed {
		for channel, confirmed := range l.wanted {
			if !confirmed {
				l.dirty[channel] = struct{}{}
			}
		}
	}
	changes := make(map[string]bool, len(l.dirty))
	for channel := range l.dirty {
		_, changes[channel] = l.wanted[channel]
	}
	clear(l.dirty)
	l.hub.mu.Unlock()

	subscribe, unsubscribe := conn.Subscribe, conn.Unsubscribe
	if l.sharded {
		subscribe, unsubscribe = conn.SSubscribe, conn.SUnsubscribe
	}
	for channel, want := range changes { // one by one: slots differ, and so may rights
		send := unsubscribe
		if want {
			send = subscribe
		}
		ctx, cancel := context.WithTimeout(ctx, checkInterval)
		err := send(ctx, channel)
		if cancel(); err != nil {
			return err
		}
	}
	return nil
}

func (l *line) read(ctx context.Context, conn *redis.PubSub, heard *atomic.Bool) {
	for {
		event, err := conn.ReceiveTimeout(ctx, 0)
		if err != nil && !l.survives(ctx, err) {
			return
		}
		heard.Store(true)
		switch event := event.(type) {
		case *redis.Message:
			for _, s := range l.subscribers(event.Channel) {
				s.on.Message(event.Payload)
			}
		case *redis.Subscription:
			if l.confirm(event.Channel, event.Kind == "subscribe" || event.Kind == "ssubscribe") {
				for _, s := range l.subscribers(event.Channel) {
					s.on.Ready()
				}
			}
		}
	}
}

// survives handles an error, and reports whether the connection is still of use.
func (l *line) survives(ctx context.Context, err error) bool {
	h := l.hub
	_, moved := redis.IsMovedError(err)
	switch {
	case redis.IsPermissionError(err):
		if !h.refused.Swap(true) {
			h.opts.Logger.Warn("corral: Redis refuses the subscription, so timers stand in for wake-ups: "+
				"grant the user its channels (ACL SETUSER name allchannels) and +@pubsub", "error", err)
		}
		return true
	case l.sharded && redis.HasErrorPrefix(err, "unknown command"):
		h.shards.disable()
		return false
	case moved && h.cluster != nil:
		h.cluster.ReloadState(ctx)
		return true
	}
	return false
}

func (l *line) subscribers(channel string) []*Subscription {
	l.hub.mu.Lock()
	defer l.hub.mu.Unlock()
	return l.hub.channels[channel]
}

// confirm notes what Redis says of a channel, and reports whether it has just become live.
func (l *line) confirm(channel string, subscribed bool) bool {
	l.hub.mu.Lock()
	defer l.hub.mu.Unlock()
	was, wanted := l.wanted[channel]
	if wanted {
		l.wanted[channel] = subscribed
	}
	return wanted && subscribed && !was
}
