package lock

import (
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/chans"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/wake"
)

// roomLife keeps an empty room for a Client that is about to come back.
const roomLife = 100 * time.Millisecond

// A room is where one Client's goroutines wait for one channel's messages. The
// Client's mutex guards it.
type room struct {
	channel  string
	visitors int
	turns    []chan struct{} // in order; the first is closed, and its owner asks Redis
	woken    chans.Broadcast // by each message
	sub      *wake.Subscription
	joining  bool // Subscribe has been called
	cleanup  *time.Timer

	failingSince mono.Time
	failure      error // of the last try, if Redis did not answer it

	// After its own release a Client lets each other listener go first, once: until
	// it has heard yieldUntil messages, it pauses before each try.
	heard, yieldUntil int64
	others            int64
	yieldPause        time.Duration
}

func (c *Client) roomLocked(channel string) *room {
	r := c.rooms[channel]
	if r == nil {
		r = &room{channel: channel}
		c.rooms[channel] = r
	}
	return r
}

// enterRoom returns channel's room and, on request, a channel that is closed when
// it is the caller's turn.
func (c *Client) enterRoom(channel string, inTurns bool) (r *room, turn chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r = c.roomLocked(channel)
	if r.visitors++; inTurns {
		turn = make(chan struct{})
		if r.turns = append(r.turns, turn); len(r.turns) == 1 {
			close(turn)
		}
	}
	return r, turn
}

func (c *Client) leaveRoom(r *room, turn chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(r.turns, turn); i > 0 {
		r.turns = slices.Delete(r.turns, i, i+1)
	} else if i == 0 {
		if r.turns = r.turns[1:]; len(r.turns) > 0 {
			close(r.turns[0])
		}
	}
	r.visitors--
	c.tidyLocked(r)
}

// tidyLocked removes an empty room: at once if it knows nothing worth keeping.
func (c *Client) tidyLocked(r *room) {
	switch {
	case r.visitors > 0:
	case !r.joining && r.others == 0:
		delete(c.rooms, r.channel)
	case r.cleanup != nil:
		r.cleanup.Reset(roomLife)
	default:
		r.cleanup = time.AfterFunc(roomLife, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if r.visitors == 0 && c.rooms[r.channel] == r {
				if delete(c.rooms, r.channel); r.sub != nil {
					r.sub.Cancel()
				}
			}
		})
	}
}

// subscribe makes sure that r listens, and reports whether messages reach it.
func (c *Client) subscribe(r *room) bool {
	c.mu.Lock()
	sub, first := r.sub, !r.joining
	r.joining = true
	c.mu.Unlock()
	if first {
		sub = c.hub.Subscribe(r.channel, wake.Handler{Message: func(string) { c.wake(r, 1) }, Ready: func() { c.wake(r, 0) }})
		c.mu.Lock()
		r.sub = sub
		c.mu.Unlock()
	}
	return sub != nil && sub.Live()
}

func (c *Client) wake(r *room, messages int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.heard += messages
	r.woken.Fire()
}

// listen returns the channel that r's next message closes, and how long to let
// others go first.
func (c *Client) listen(r *room, yields bool) (woken <-chan struct{}, yield time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if yields && r.others > 0 && r.heard < r.yieldUntil {
		yield = r.yieldPause
	}
	return r.woken.Next(), yield
}

// beforeRelease starts the yielding, as the release's own message may come before
// its reply. It returns the messages heard so far.
func (c *Client) beforeRelease(m *member) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.rooms[m.channel]
	if r == nil {
		return 0
	}
	r.yieldUntil = r.heard + c.copies()*(r.others+1)
	return r.heard
}

// copies returns how often each release is heard: on Cluster it is published both ways.
func (c *Client) copies() int64 {
	if c.link.Sharded() {
		return 2
	}
	return 1
}

// afterRelease notes how many subscribers a release reached, and how long it took.
func (c *Client) afterRelease(m *member, heard, told int64, trip time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if told == 0 && c.rooms[m.channel] == nil {
		return
	}
	r := c.roomLocked(m.channel)
	if r.others = told; r.joining {
		r.others = max(told-1, 0)
	}
	r.yieldUntil = heard + c.copies()*(r.others+1)
	r.yieldPause = time.Millisecond + 2*min(trip, 50*time.Millisecond)
	if r.heard == heard { // its message has not come, and may never
		r.woken.Fire()
	}
	c.tidyLocked(r)
}

// noteTry keeps the start of an outage for all of r's waiters. r may be nil.
func (c *Client) noteTry(r *room, err error, sent mono.Time) {
	if r == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !errors.Is(err, ErrUnavailable) {
		err = nil
	}
	if r.failure == nil {
		r.failingSince = sent
	}
	r.failure = err
}

func (c *Client) outage(r *room) (since mono.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return r.failingSince, r.failure
}
