package redisx

import (
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	promptRounds    = 3 // enough for a redirect and a missing script
	firstRetryPause = 5 * time.Millisecond
	maxDoublings    = 4 // of that pause
)

// prepareRetry reports whether c is worth sending again, and readies it. go-redis has not repeated
// a pipeline that had a glance.
func (x *exchange) prepareRetry(c *command, round int, besideGlance bool) bool {
	ctx := &x.patience
	if c.err == nil {
		return false
	}
	switch {
	case c.glance != nil: // anything else is left to the script that follows
		return IsHangUp(c.err) && round == 0
	case besideGlance && spoilsGlance(c.err):
		return true
	case redis.HasErrorPrefix(c.err, "NOSCRIPT"):
		c.args = append([]any{"eval", c.call.Script.source}, c.args[2:]...)
		return true
	}
	cluster := x.link.cluster
	if cluster == nil {
		if redis.HasErrorPrefix(c.err, "CROSSSLOT") {
			x.link.noteSplit(c.err)
		}
		return isFromReplica(c.err) && round < promptRounds-1 // go-redis has dropped that connection
	}
	redirected := c.node != nil
	c.node = nil
	c.asking = false
	addr, moved := redis.IsMovedError(c.err)
	if moved {
		cluster.heirs.Delete(addr)
		cluster.client.ReloadState(ctx)
	} else {
		addr, c.asking = redis.IsAskError(c.err)
	}
	switch {
	case moved || c.asking:
		if node := cluster.nodeAt(ctx, addr); node != nil {
			c.node = node
		}
		return true
	case isFromReplica(c.err) || redirected && errors.Is(c.err, redis.ErrClosed):
		// The slot map is old, or go-redis has replaced that node's client.
		if x.reloads <= round {
			x.reloads = round + 1
			cluster.reload(ctx)
		}
		return round < 2
	}
	// A node's client does not itself retry on a connection that has gone stale.
	return redis.IsTryAgainError(c.err) || IsHangUp(c.err) && round < 2
}

// awaitRound spaces the rounds that wait for a slot on the move, and reports whether there is to be
// another.
func (x *exchange) awaitRound(round int) bool {
	if round < promptRounds {
		return true
	}
	left := x.link.opts.Timeout/2 - monotime.Now().Sub(x.began)
	if left <= 0 {
		return false
	}
	time.Sleep(min(firstRetryPause<<min(round-promptRounds, maxDoublings), left))
	return true
}
