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

// A Match selects commands by their name and arguments.
type Match func(args []string) bool

// Script matches a call of any of the library's scripts that are named, or of any script at all if
// no name is given.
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
	if args[0] != "getex" && args[0] != "mget" {
		return false
	}
	isTopologyProbe := strings.HasSuffix(args[1], ":}")
	return !isTopologyProbe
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

	// addr and frame are the server and the bytes of the command. They are set before reached
	// closes.
	addr  string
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

// Release lets the held command or reply continue.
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
		return errors.New("no command has matched the rule")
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

// match counts a command, and removes and returns the first rule that matches it, if any. The
// counters in counted have already counted the current round trip.
func (n *Net) match(args []string, counted map[*Counter]bool) *Rule {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.counters {
		if c.match(args) {
			c.Commands.Add(1)
			if !counted[c] {
				counted[c] = true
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
