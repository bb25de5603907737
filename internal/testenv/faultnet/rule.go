package faultnet

import (
	"bufio"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/redisx"
)

// A Match picks commands by their words.
type Match func(args []string) bool

// Script matches the library's scripts with any of names, or all if there are none.
func Script(names ...string) Match {
	return func(args []string) bool {
		if len(args) < 2 || !strings.HasPrefix(strings.ToLower(args[0]), "eval") {
			return false
		}
		return len(names) == 0 || slices.Contains(names, redisx.ScriptName(args[1]))
	}
}

// PlainRead matches the commands by which the library reads entries without a script.
func PlainRead(args []string) bool {
	return (args[0] == "getex" || args[0] == "mget") && !strings.HasSuffix(args[1], ":}") // as a survey's keys do
}

type action int

const (
	holdRequest action = iota
	holdReply
	loseReply
	capture
)

// A Rule acts on the next command that it matches, once.
type Rule struct {
	match    Match
	action   action
	reached  chan struct{}
	released chan struct{}
	release  sync.Once

	addr  string // of the command, once reached
	frame []byte
}

func (n *Net) rule(match Match, a action) *Rule {
	r := &Rule{match: match, action: a, reached: make(chan struct{}), released: make(chan struct{})}
	n.add(r)
	return r
}

func (n *Net) add(r *Rule) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rules = append(n.rules, r)
}

// HoldRequest keeps the command from the server until Release.
func (n *Net) HoldRequest(match Match) *Rule { return n.rule(match, holdRequest) }

// HoldReply lets the command run, and keeps its reply back until Release.
func (n *Net) HoldReply(match Match) *Rule { return n.rule(match, holdReply) }

// LoseReply lets the command run, and closes the connection in place of its reply.
func (n *Net) LoseReply(match Match) *Rule { return n.rule(match, loseReply) }

// Capture lets the command run, and keeps a copy for Replay.
func (n *Net) Capture(match Match) *Rule { return n.rule(match, capture) }

// Reached is closed when the rule has taken effect.
func (r *Rule) Reached() <-chan struct{} { return r.reached }

// Release lets what is held go on.
func (r *Rule) Release() { r.release.Do(func() { close(r.released) }) }

func (r *Rule) hold(n *Net) bool {
	close(r.reached)
	select {
	case <-r.released:
		return true
	case <-n.closed:
		return false
	}
}

// Replay runs the command again, on a connection of its own, once the rule has been reached.
func (r *Rule) Replay() error {
	select {
	case <-r.reached:
	case <-time.After(5 * time.Second):
		return errors.New("no command has met the rule")
	}
	c, err := net.DialTimeout("tcp", r.addr, 5*time.Second)
	if err != nil {
		return err
	}
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err := c.Write(r.frame); err != nil {
		return err
	}
	_, _, err = ReadFrame(bufio.NewReader(c), nil, nil)
	return err
}

// A Counter counts the commands that it matches, and the round trips that carry them.
type Counter struct {
	match           Match
	Commands, Trips atomic.Int64
}

// Count starts a Counter.
func (n *Net) Count(match Match) *Counter {
	c := &Counter{match: match}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.counters = append(n.counters, c)
	return c
}

// match counts a command, and takes the rule that it meets, if any. trip has the
// counters that have counted the present round trip.
func (n *Net) match(args []string, trip map[*Counter]bool) *Rule {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.counters {
		if c.match(args) {
			c.Commands.Add(1)
			if !trip[c] {
				trip[c] = true
				c.Trips.Add(1)
			}
		}
	}
	for i, r := range n.rules {
		if r.match(args) {
			n.rules = slices.Delete(n.rules, i, i+1)
			return r
		}
	}
	return nil
}
