package redisx

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	viewLife    = 20 * time.Millisecond // after which a view has the hooks that were added to its client
	longestRead = time.Minute           // for what go-redis does on a view's connections by itself
)

// views are shared by the pipelines that start close together, as making one costs as much
// as a tenth of a round trip.
type views struct {
	usableUntil monotime.Time
	byNode      sync.Map
}

// view returns a view of node that keeps to the patience of each call, and tells it of answers.
func (l *Executor) view(node redis.UniversalClient, now monotime.Time) redis.UniversalClient {
	if _, plain := node.(*redis.Client); !plain {
		return node
	}
	v := l.views.Load()
	if v == nil || now >= v.usableUntil {
		v = &views{usableUntil: now.Add(viewLife)}
		l.views.Store(v)
	}
	if known, ok := v.byNode.Load(node); ok {
		return known.(*redis.Client)
	}
	view := WithDeadlines(node, max(l.opts.Timeout, longestRead)).(*redis.Client)
	if l.cluster != nil {
		view.Options().MaxRetries = 0 // it would repeat a whole pipeline for one slot that is on the move
	}
	view.AddHook(listener{})
	v.byNode.Store(node, view)
	return view
}

// WithDeadlines returns a view of node, on the same connections and with the hooks that
// it has now, that keeps to the deadline of a call's context.
func WithDeadlines(node redis.UniversalClient, timeout time.Duration) redis.UniversalClient {
	client, ok := node.(*redis.Client)
	if !ok {
		return node
	}
	client = client.WithTimeout(timeout)
	client.Options().ContextTimeoutEnabled = true // the view has options of its own
	return client
}

// A listener is the hook of a view. go-redis also passes it each step of a handshake.
type listener struct{}

func (listener) DialHook(next redis.DialHook) redis.DialHook { return next }

func (listener) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		p := patienceOf(ctx)
		if _, hello := cmd.(*redis.MapStringInterfaceCmd); hello && p != nil {
			p.dialled()
		}
		return report(p, next(ctx, cmd))
	}
}

func (listener) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return report(patienceOf(ctx), next(ctx, cmds))
	}
}

// report tells p of an answer, if err is one, and returns err.
func report(p *patience, err error) error {
	if p != nil && (err == nil || isReply(err)) {
		p.answered()
	}
	return err
}

func isReply(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply)
}
