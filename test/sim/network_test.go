package sim

import (
	"bufio"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
)

var isScript = faultnet.Script()

// A network connects one instance to miniredis. It delays each RESP frame by the plan's latency,
// and applies the faults that are active at that moment.
type network struct {
	*world
	process uint16

	connsMu sync.Mutex
	conns   map[*relay]bool // conns is nil once the instance is gone.
}

// A relay carries one connection. It always reads from both ends, because miniredis's pipe has no
// buffer, so one subscriber that is not read from would block the server.
type relay struct {
	*network
	client, server net.Conn
	subscriber     atomic.Bool
	hungUp         atomic.Bool
	handshakeDone  atomic.Bool
}

type frame struct {
	bytes []byte
	due   time.Time
}

func (n *network) dial(context.Context, string, string) (net.Conn, error) {
	n.connsMu.Lock()
	defer n.connsMu.Unlock()
	if n.conns == nil || n.activeFault(linkReset) != nil || n.activeFault(redisRestarted) != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	server, err := n.redis.Dial()
	if err != nil {
		return nil, err
	}
	outer, inner := net.Pipe()
	r := &relay{network: n, client: inner, server: server}
	n.conns[r] = true
	n.tasks.Go(func() { r.carry(inner, server, r.onRequest) })
	n.tasks.Go(func() { r.carry(server, inner, r.onReply) })
	return socket{outer, &r.hungUp}, nil
}

func (n *network) activeFault(kind faultKind) *fault { return n.faultOn(n.process, kind) }

// hangUp closes the connections, or only those that have subscribed.
func (n *network) hangUp(onlySubscribers bool) {
	n.connsMu.Lock()
	defer n.connsMu.Unlock()
	for r := range n.conns {
		if !onlySubscribers || r.subscriber.Load() {
			r.close()
			delete(n.conns, r)
		}
	}
}

// unplug closes every connection and refuses new ones.
func (n *network) unplug() {
	n.connsMu.Lock()
	defer n.connsMu.Unlock()
	for r := range n.conns {
		r.close()
	}
	n.conns = nil
}

func (r *relay) close() {
	r.hungUp.Store(true)
	_ = r.client.Close()
	_ = r.server.Close()
}

// carry forwards, in order, the frames for which deliver returns true. A frame still arrives if its
// sender has closed the connection in the meantime.
func (r *relay) carry(from, to net.Conn, deliver func(bytes []byte, words []string) bool) {
	queue := make(chan frame, 512)
	defer close(queue)
	r.tasks.Go(func() {
		defer to.Close()
		for f := range queue {
			time.Sleep(time.Until(f.due))
			_, _ = to.Write(f.bytes)
		}
	})
	for in := bufio.NewReader(from); ; {
		bytes, words, err := faultnet.ReadFrame(in, nil, nil)
		if err != nil {
			return
		}
		if deliver(bytes, words) {
			queue <- frame{bytes, time.Now().Add(r.delay())}
		}
	}
}

func (r *relay) delay() time.Duration {
	// go-redis holds a mutex during a subscriber's handshake. A goroutine that waits for a mutex
	// stops the bubble's clock, so a handshake must take no time.
	if !r.handshakeDone.Load() {
		return 0
	}
	// A frame is never held past the end of the fault that delays it. The checker relies on this.
	var held time.Duration
	if f := r.activeFault(linkSilent); f != nil {
		held = f.End - r.now()
	}
	if f := r.activeFault(framesLate); f != nil && rand.N(4) == 0 {
		held = max(held, rand.N(max(f.End-r.now(), 1)))
	}
	d := held + r.plan.Latency/2 + rand.N(r.plan.Latency/2)
	if r.activeFault(linkSlow) != nil {
		d += rand.N(timeout * 2 / 3)
	}
	return d
}

// onRequest applies the active faults to a command, and reports whether to deliver it. Only scripts
// and plain reads are lost or repeated.
func (r *relay) onRequest(bytes []byte, words []string) bool {
	name := strings.ToLower(words[0])
	if name != "hello" && name != "client" {
		r.handshakeDone.Store(true)
	}
	if name == "subscribe" {
		r.subscriber.Store(true)
	}
	if faultnet.PlainRead(words) {
		r.plainReads.Add(1)
	} else if !isScript(words) {
		return true
	}
	if r.activeFault(commandsLost) != nil && rand.N(4) == 0 {
		r.close()
		return false
	}
	if f := r.activeFault(commandsRepeated); f != nil && rand.N(3) == 0 {
		after := rand.N(max(f.End-r.now(), 1))
		r.tasks.Go(func() { r.replay(bytes, after) })
	}
	return true
}

// onReply applies the active faults to a reply or a pub/sub message, and reports whether to deliver
// it.
func (r *relay) onReply(_ []byte, words []string) bool {
	if r.subscriber.Load() {
		if len(words) == 3 && strings.HasPrefix(words[2], "rows m ") {
			r.batchedNotifications.Add(1)
		}
		return slices.Index(words, "message") != 0 || r.activeFault(notificationsLost) == nil
	}
	if r.handshakeDone.Load() && r.activeFault(repliesLost) != nil && rand.N(4) == 0 {
		r.close()
		return false
	}
	return true
}

// replay runs a command again, on a connection of its own.
func (r *relay) replay(command []byte, after time.Duration) {
	time.Sleep(after)
	conn, err := r.redis.Dial()
	if err != nil {
		return
	}
	defer conn.Close()
	if _, err := conn.Write(command); err == nil {
		_, _, _ = faultnet.ReadFrame(bufio.NewReader(conn), nil, nil)
	}
}
