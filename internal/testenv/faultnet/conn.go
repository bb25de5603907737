package faultnet

import (
	"bufio"
	"bytes"
	"net"
	"strings"
	"sync/atomic"
)

// A conn relays one connection, one RESP frame at a time, and applies the Net's faults to it.
type conn struct {
	net            *Net
	addr           string
	client, server net.Conn
	subscriber     atomic.Bool
	// inFlight has one element for each command that awaits its reply: its rule, or nil.
	inFlight chan *Rule
}

func (c *conn) close() {
	_ = c.client.Close()
	_ = c.server.Close()
}

func (c *conn) pumpRequests() {
	// The connection is only half-closed, so that the server still runs what the client sent before
	// it gave up.
	defer func() { _ = c.server.(interface{ CloseWrite() error }).CloseWrite() }()
	in := bufio.NewReaderSize(c.client, 1<<16)
	out := bufio.NewWriter(c.server)
	counted := make(map[*Counter]bool)
	for {
		frame, args, err := ReadFrame(in, nil, nil)
		if err != nil || len(args) == 0 {
			return
		}
		if strings.HasSuffix(strings.ToLower(args[0]), "subscribe") {
			c.subscriber.Store(true)
		}
		rule := c.net.match(args, counted)
		if rule != nil {
			rule.addr = c.addr
			rule.frame = frame
			if rule.action == holdRequest && (out.Flush() != nil || !rule.hold(c.net)) {
				return
			}
		}
		if !c.net.awaitOpen(c.addr, nil) {
			return
		}
		if !c.subscriber.Load() {
			c.inFlight <- rule
		}
		_, _ = out.Write(frame)
		if in.Buffered() == 0 {
			clear(counted)
			if out.Flush() != nil {
				return
			}
		}
	}
}

func (c *conn) pumpReplies() {
	defer func() {
		c.close()
		c.net.mu.Lock()
		defer c.net.mu.Unlock()
		delete(c.net.conns, c)
	}()
	in := bufio.NewReaderSize(c.server, 1<<16)
	out := bufio.NewWriter(c.client)
	for {
		frame, args, err := ReadFrame(in, nil, nil)
		if err != nil || !c.applyRule(frame) || !c.net.awaitOpen(c.addr, nil) {
			return
		}
		c.net.mu.Lock()
		dropping := c.net.dropMessages
		c.net.mu.Unlock()
		isMessage := c.subscriber.Load() && len(args) > 0 && strings.HasSuffix(args[0], "message")
		if !dropping || !isMessage {
			_, _ = out.Write(frame)
		}
		if in.Buffered() == 0 {
			_ = out.Flush()
		}
	}
}

// applyRule applies the rule, if any, of the command that reply answers. It reports whether the
// connection stays open.
func (c *conn) applyRule(reply []byte) bool {
	var rule *Rule
	select {
	case rule = <-c.inFlight:
	default:
	}
	switch {
	case rule == nil || rule.action == holdRequest:
		return true
	case bytes.HasPrefix(reply, []byte("-NOSCRIPT")):
		// The script has not run, so the rule waits for the client to send it again.
		c.net.add(rule)
		return true
	case rule.action == holdReply:
		return rule.hold(c.net)
	}
	close(rule.reached)
	return rule.action != loseReply
}
