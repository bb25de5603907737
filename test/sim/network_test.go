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

// A network is one instance's way to miniredis. It gives each frame its latency,
// and suffers the faults that are on at that moment.
type network struct {
	*world
	process uint16

	connsMu sync.Mutex
	conns   map[*relay]bool // nil once the instance is gone
}

// A relay carries one connection. It always reads from both ends, since miniredis's
// pipe has no buffer and one subscriber that is not read would stop the server.
type relay struct {
	*network
	client, server net.Conn
	subscriber     atomic.Bool
	hungUp         atomic.Bool
	greeted        atomic.Bool // the handshake is over
}

type frame struct {
	bytes []byte
	due   time.Time
}

func (n *network) dial(context.Context, string, string) (net.Conn, error) {
	n.connsMu.Lock()
	defer n.connsMu.Unlock()
	if n.conns == nil || n.suffers(linkReset) != nil || n.suffers(redisRestarted) != nil {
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

func (n *network) suffers(kind faultKind) *fault { return n.faultOn(n.process, kind) }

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

// unplug ends the network for good.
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

// carry passes frames on in their order. What was sent before its sender gave up still arrives.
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
	// go-redis shakes a subscriber's hand under a mutex. A goroutine that waits for a
	// mutex stops the bubble's clock, so a handshake must take no time.
	if !r.greeted.Load() {
		return 0
	}
	// A frame is held until the end of some fault at most, which the checker relies on.
	var held time.Duration
	if f := r.suffers(linkSilent); f != nil {
		held = f.End - r.now()
	}
	if f := r.suffers(framesLate); f != nil && rand.N(4) == 0 {
		held = max(held, rand.N(max(f.End-r.now(), 1)))
	}
	d := held + r.plan.Latency/2 + rand.N(r.plan.Latency/2)
	if r.suffers(linkSlow) != nil {
		d += rand.N(timeout * 2 / 3)
	}
	return d
}

func (r *relay) onRequest(bytes []byte, words []string) bool {
	name := strings.ToLower(words[0])
	if name != "hello" && name != "client" {
		r.greeted.Store(true)
	}
	if name == "subscribe" {
		r.subscriber.Store(true)
	}
	if faultnet.PlainRead(words) {
		r.glances.Add(1)
	} else if !isScript(words) {
		return true
	}
	if r.suffers(commandsLost) != nil && rand.N(4) == 0 {
		r.close()
		return false
	}
	if f := r.suffers(commandsRepeated); f != nil && rand.N(3) == 0 {
		after := rand.N(max(f.End-r.now(), 1))
		r.tasks.Go(func() { r.replay(bytes, after) })
	}
	return true
}

func (r *relay) onReply(_ []byte, words []string) bool {
	if r.subscriber.Load() {
		if len(words) == 3 && strings.HasPrefix(words[2], "rows m ") {
			r.sharedHints.Add(1)
		}
		return slices.Index(words, "message") != 0 || r.suffers(hintsLost) == nil
	}
	if r.greeted.Load() && r.suffers(repliesLost) != nil && rand.N(4) == 0 {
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
