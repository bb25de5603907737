package faultnet

import (
	"bufio"
	"bytes"
	"net"
	"strings"
	"sync/atomic"
)

// A conn relays one connection, frame by frame.
type conn struct {
	net            *Net
	addr           string
	client, server net.Conn
	subscriber     atomic.Bool
	asked          chan *Rule // for each command that awaits its reply, its rule or nil
}

func (c *conn) close() {
	_ = c.client.Close()
	_ = c.server.Close()
}

func (c *conn) pumpRequests() {
	// Only half-closed, so that the server still runs what a client sent before it gave up.
	defer func() { _ = c.server.(interface{ CloseWrite() error }).CloseWrite() }()
	in := bufio.NewReaderSize(c.client, 1<<16)
	out := bufio.NewWriter(c.server)
	trip := make(map[*Counter]bool)
	for {
		frame, args, err := ReadFrame(in, nil, nil)
		if err != nil || len(args) == 0 {
			return
		}
		if strings.HasSuffix(strings.ToLower(args[0]), "subscribe") {
			c.subscriber.Store(true)
		}
		rule := c.net.match(args, trip)
		if rule != nil {
			rule.addr = c.addr
			rule.frame = frame
			if rule.action == holdRequest && (out.Flush() != nil || !rule.hold(c.net)) {
				return
			}
		}
		if !c.net.passable(c.addr, nil) {
			return
		}
		if !c.subscriber.Load() {
			c.asked <- rule
		}
		_, _ = out.Write(frame)
		if in.Buffered() == 0 {
			clear(trip)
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
		frame, words, err := ReadFrame(in, nil, nil)
		if err != nil || !c.applyRule(frame) || !c.net.passable(c.addr, nil) {
			return
		}
		c.net.mu.Lock()
		lost := c.net.deaf && c.subscriber.Load() && len(words) > 0 && strings.HasSuffix(words[0], "message")
		c.net.mu.Unlock()
		if !lost {
			_, _ = out.Write(frame)
		}
		if in.Buffered() == 0 {
			_ = out.Flush()
		}
	}
}

// applyRule reports whether the connection goes on after reply.
func (c *conn) applyRule(reply []byte) bool {
	var rule *Rule
	select {
	case rule = <-c.asked:
	default:
	}
	switch {
	case rule == nil || rule.action == holdRequest:
		return true
	case bytes.HasPrefix(reply, []byte("-NOSCRIPT")): // it has not run yet
		c.net.add(rule)
		return true
	case rule.action == holdReply:
		return rule.hold(c.net)
	}
	close(rule.reached)
	return rule.action != loseReply
}
