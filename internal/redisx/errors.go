package redisx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// These are the errors of an op that got no reply from Redis.
var (
	ErrTimeout = errors.New("no answer from Redis in time")
	ErrDown    = errors.New("the Redis node is known to be down")
	ErrBusy    = errors.New("too many calls are queued for Redis")
	ErrClosed  = errors.New("the client is closed")
)

// These are the errors of a plain read. Neither means that Redis is unhealthy, and the caller
// should repeat the read with a script.
var (
	ErrDeclined      = errors.New("a plain read was refused or redirected")
	ErrReplyTooLarge = errors.New("a plain read's values were larger than expected")
)

// shardDown matches the errors that twemproxy and Envoy give for an unreachable shard. The other
// shards may be healthy, so such an error is not an outage.
var shardDown = regexp.MustCompile(`^(ERR )?(Connection (refused|timed out|reset)|Broken pipe|` +
	`Host is down|No route to host|Network is unreachable|no upstream host|upstream failure)`)

// IsOutage reports whether err means that a node cannot serve at all, rather than that it refused
// one command.
func IsOutage(err error) bool {
	if err == nil {
		return false
	}
	return !isReply(err) ||
		redis.IsLoadingError(err) || isFromReplica(err) || redis.IsMasterDownError(err) ||
		redis.IsClusterDownError(err) || redis.IsNoReplicasError(err) || redis.IsMaxClientsError(err) ||
		redis.IsAuthError(err) || strings.HasPrefix(err.Error(), "BUSY ") ||
		strings.Contains(err.Error(), "MISCONF") // Older servers wrap this error inside a script.
}

// IsTransient reports whether a later attempt may not meet err: it comes from an outage, from a
// slot that is migrating, or from a proxy's shard that is down.
func IsTransient(err error) bool {
	if err == nil {
		return false
	}
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	migrating := moved || asked || redis.IsTryAgainError(err)
	return IsOutage(err) || migrating || shardDown.MatchString(err.Error())
}

// IsHangUp reports whether err means that the other side closed the connection.
func IsHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// isReply reports whether err was sent by Redis, rather than raised by the network or the client.
func isReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// isFromReplica reports whether a replica refused a write. Inside a script, each version of the
// server words the refusal differently.
func isFromReplica(err error) bool {
	text := err.Error()
	return strings.Contains(text, "READONLY") || strings.Contains(text, "read only") ||
		strings.Contains(text, "non local key")
}

func isTimeout(err error) bool {
	return err != nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded))
}

// MarkTransient returns err, wrapped so that it also matches unavailable if it is transient.
func MarkTransient(err, unavailable error) error {
	if IsTransient(err) {
		return fmt.Errorf("%w: %w", unavailable, err)
	}
	return err
}
