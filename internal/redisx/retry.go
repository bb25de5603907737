package redisx

import (
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	immediateAttempts = 3 // These are enough for a redirect and a missing script.
	firstBackoff      = 5 * time.Millisecond
	maxDoublings      = 4
)

// selectRetries leaves in rt.toSend the commands to resend after an attempt, which counts from 0.
// It reports whether the attempt timed out only because this process was paused.
func (rt *roundTrip) selectRetries(attempt int) (afterPause bool) {
	timedOut := slices.ContainsFunc(rt.toSend, func(c *command) bool { return isTimeout(c.err) })
	afterPause = timedOut && rt.timeout.consumePause()
	withPlainRead := rt.hasPlainReads && slices.ContainsFunc(rt.toSend, func(c *command) bool { return c.read != nil })
	if timedOut && !afterPause && withPlainRead && rt.timeout.renewAfterLargeReply() {
		rt.failAsTooLarge()
	}

	var retries []*command
	for _, c := range rt.toSend {
		switch {
		case afterPause && isTimeout(c.err), rt.prepareRetry(c, attempt, withPlainRead):
			c.resend = true
		default: // A Last command must run again after any command that is resent.
			c.resend = c.call.Last && len(retries) > 0 && !rt.exec.Sharded()
		}
		if c.resend {
			retries = append(retries, c)
		}
	}
	rt.toSend = retries
	return afterPause
}

// prepareRetry reports whether c has an error that is worth another attempt, and prepares c for it.
func (rt *roundTrip) prepareRetry(c *command, attempt int, withPlainRead bool) bool {
	switch {
	case c.err == nil:
		return false
	case c.read != nil: // After any other error, the caller repeats the read with a script.
		return IsHangUp(c.err) && attempt == 0
	case withPlainRead && abortsPipeline(c.err): // go-redis does not retry beside a plain read.
		return true
	case redis.HasErrorPrefix(c.err, "NOSCRIPT"):
		c.args = append([]any{"eval", c.call.Script.source}, c.args[2:]...)
		return true
	case rt.exec.cluster != nil:
		return rt.prepareClusterRetry(c, attempt)
	case redis.HasErrorPrefix(c.err, "CROSSSLOT"):
		rt.exec.noteSharded(c.err)
	}
	// go-redis has dropped the connection to a replica, so the next attempt may reach the primary.
	return isFromReplica(c.err) && attempt+1 < immediateAttempts
}

func (rt *roundTrip) prepareClusterRetry(c *command, attempt int) bool {
	ctx, cluster := &rt.timeout, rt.exec.cluster
	wasRedirected := c.redirectTo != nil
	c.redirectTo = nil
	c.asking = false

	addr, moved := redis.IsMovedError(c.err)
	if moved {
		cluster.newPrimaries.Delete(addr)
		cluster.client.ReloadState(ctx)
	} else {
		addr, c.asking = redis.IsAskError(c.err)
	}

	hasAttemptsLeft := attempt+1 < immediateAttempts
	switch {
	case moved || c.asking:
		if node := cluster.nodeAt(ctx, addr); node != nil {
			c.redirectTo = node
		}
		return true
	case isFromReplica(c.err), wasRedirected && errors.Is(c.err, redis.ErrClosed):
		// The slot map is out of date, or go-redis has replaced the node's client.
		if attempt >= rt.nextReload {
			rt.nextReload = attempt + 1
			cluster.reload(ctx)
		}
		return hasAttemptsLeft
	case IsHangUp(c.err): // A node's client does not itself retry on a stale connection.
		return hasAttemptsLeft
	}
	return redis.IsTryAgainError(c.err)
}

// backOff sleeps before a late attempt, which is waiting for a slot to finish migrating. It reports
// false if the round trip has used half of Timeout, and should give up.
func (rt *roundTrip) backOff(attempt int) bool {
	if attempt < immediateAttempts {
		return true
	}
	left := rt.exec.opts.Timeout/2 - monotime.Now().Sub(rt.timeout.began)
	if left <= 0 {
		return false
	}
	time.Sleep(min(firstBackoff<<min(attempt-immediateAttempts, maxDoublings), left))
	return true
}
