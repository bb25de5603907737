package redisx

// This file holds the code that relies on behaviour which go-redis does not promise. Each point has
// a test in goredis_test.go, which fails if a new version changes it.
//
//  1. Client.WithTimeout returns a client with its own copy of the options, and changes to
//     ContextTimeoutEnabled and MaxRetries in that copy take effect.
//  2. go-redis calls a context's Deadline before each read and write, so a deadline can move.
//  3. A client's hooks see each step of a handshake, under the context of the command that needed
//     the connection. The first step, HELLO, is a MapStringInterfaceCmd.
//  4. go-redis keeps a command's slice of arguments, and reads it after the handshake.

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	viewTTL     = 20 * time.Millisecond // A hook added to the user's client applies within this time.
	viewTimeout = time.Minute           // It bounds what go-redis does by itself on a connection.

	noSuchScript = "0000000000000000000000000000000000000000"
)

// WithDeadlines returns a view of node: a client with the same connections and the hooks that node
// has now, which obeys the deadline of each call's context. A node that is not a *redis.Client is
// returned as it is.
func WithDeadlines(node redis.UniversalClient, timeout time.Duration) redis.UniversalClient {
	client, ok := node.(*redis.Client)
	if !ok {
		return node
	}
	view := client.WithTimeout(timeout)
	view.Options().ContextTimeoutEnabled = true // See point 1.
	return view
}

// A viewCache shares views among round trips that start close together, because making a view
// costs as much as a tenth of a round trip.
type viewCache struct {
	expiresAt monotime.Time
	byNode    sync.Map
}

// view is WithDeadlines for calls whose context is an idleTimeout. The view reports each reply to
// that context.
func (e *Executor) view(node redis.UniversalClient, now monotime.Time) redis.UniversalClient {
	if _, ok := node.(*redis.Client); !ok {
		return node
	}
	cache := e.views.Load()
	if cache == nil || now >= cache.expiresAt {
		cache = &viewCache{expiresAt: now.Add(viewTTL)}
		e.views.Store(cache)
	}
	if view, ok := cache.byNode.Load(node); ok {
		return view.(*redis.Client)
	}

	view := WithDeadlines(node, max(e.opts.Timeout, viewTimeout)).(*redis.Client)
	if e.cluster != nil {
		// go-redis would repeat a whole pipeline for one slot that is migrating. See point 1.
		view.Options().MaxRetries = 0
	}
	view.AddHook(progressHook{})
	cache.byNode.Store(node, view)
	return view
}

// Deadline returns the socket deadline. Contrary to the contract of context.Context, the result
// moves with each renewal. See point 2.
func (t *idleTimeout) Deadline() (time.Time, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.beganWall.Add(t.socketDeadline.Sub(t.began)), true
}

// A progressHook reports handshakes and replies to the idleTimeout of each call. See point 3.
type progressHook struct{}

func (progressHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (progressHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if _, isHello := cmd.(*redis.MapStringInterfaceCmd); isHello {
			if t, ok := ctx.Value(idleTimeoutKey{}).(*idleTimeout); ok {
				t.noteHandshake()
				if onConnect := t.queue.exec.opts.OnConnect; onConnect != nil {
					onConnect()
				}
			}
		}
		return reportReply(ctx, next(ctx, cmd))
	}
}

func (progressHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { return reportReply(ctx, next(ctx, cmds)) }
}

// reportReply renews the idleTimeout in ctx if err shows that Redis replied. It returns err.
func reportReply(ctx context.Context, err error) error {
	if t, ok := ctx.Value(idleTimeoutKey{}).(*idleTimeout); ok && (err == nil || isReply(err)) {
		t.noteReply()
	}
	return err
}

// disarm rewrites commands that go-redis already holds, so that they do nothing. Their callers have
// timed out during a handshake, and go-redis will send them when it ends. Making the send fail
// instead would cost the new connection. Plain reads are harmless as they are. See point 4.
func disarm(commands []*command) {
	for _, c := range commands {
		if c.read == nil {
			c.args[0] = "evalsha"
			c.args[1] = noSuchScript
		}
	}
}
