package lock

import (
	"strconv"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/lockname"
	"github.com/corral/corral/internal/redisx"
)

// fairAllowance is ALLOWANCE in fair_queue.lua: how long each look keeps a waiter's place.
const fairAllowance = 5 * time.Second

var fairKind = &kind{
	rules: fairRules{}, name: "fair", calls: newCalls("fair", "", lua("fair_queue")), channel: lockname.HashChannel, family: "hash", includes: reentrantKind,
	keepsPlaces: true, relayed: true, poll: fairAllowance / 5,
}

// A place is a waiter's, in the queue that Redis keeps, as of its last answered try.
type place struct {
	ticket   int64 // its order among Go waiters, which it keeps if it is dropped
	deadline int64 // by Redis's clock, and so only a name for that try
	ahead    int64 // how many Go waiters come before it
	sent     monotime.Time
	// Only Go waiters are ahead, so the Client's channel will do, and it need not yet subscribe to
	// its own.
	amongOurs bool
}

func placeOf(op *redisx.Op, sent monotime.Time) (p place) {
	if reply, _ := op.Reply.([]any); len(reply) == 5 {
		p.ticket, _ = reply[1].(int64)
		p.deadline, _ = reply[2].(int64)
		p.ahead, _ = reply[3].(int64)
		p.sent = sent
		p.amongOurs = reply[4] == int64(1)
	}
	return p
}

// handedOver returns the message which says that the lock is the waiter's, for what is left of its
// place.
func (p place) handedOver() string { return "handed " + strconv.FormatInt(p.deadline, 10) }

type fairRules struct{ plainRules }

func (fairRules) moreKeys(m *member, _ string) []string { return m.names().FairKeys() }

// A release wakes only the first in the queue.
func (fairRules) waitsOn(channel, owner string) string { return channel + ":" + owner }

func (fairRules) acquireArgs(ct contender) []any {
	var queueing any = ""
	if ct.place.ticket != 0 {
		queueing = ct.place.ticket
	} else if ct.queue != nil {
		queueing = "join"
	}
	return []any{queueing, ct.channel, ct.client.link.MayBeCluster()}
}

// Fair returns the same lock as Redisson's getFairLock(name): waiters get it in
// the order in which they reached Redis. One that dies holds up the rest for
// about five seconds.
//
// A waiter renews its place every second. One that is dropped alive returns to its
// place among Go waiters, by a ticket. Whoever finds the lock free wakes the head.
// The queue's keys expire an hour after its last deadline, and not at all once the
// last Go waiter has left it to Java's.
func (c *Client) Fair(name string) *Mutex { return c.mutex(fairKind, name) }
