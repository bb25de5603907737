package redisx

import (
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	failuresToOpen = 3
	probeInterval  = 250 * time.Millisecond
	maxProbes      = 16 // at once, per node
)

// breaker is what a lane knows of its node's health, under the lane's mutex.
type breaker struct {
	answeredAt monotime.Time
	failures   int  // pipelines failed since the last answer
	down       bool // ops fail at once, until a probe is answered
}

// IsOutage tells a node that cannot serve from one that refused a command.
func IsOutage(err error) bool {
	if err == nil {
		return false
	}
	return !isReply(err) ||
		redis.IsLoadingError(err) || isFromReplica(err) || redis.IsMasterDownError(err) ||
		redis.IsClusterDownError(err) || redis.IsNoReplicasError(err) || redis.IsMaxClientsError(err) ||
		redis.IsAuthError(err) || strings.HasPrefix(err.Error(), "BUSY ") ||
		strings.Contains(err.Error(), "MISCONF") // inside a script, older servers wrap it
}

// isFromReplica reports whether a replica refused a write. Inside a script, each
// version of the server words that differently.
func isFromReplica(err error) bool {
	text := err.Error()
	return strings.Contains(text, "READONLY") || strings.Contains(text, "read only") || strings.Contains(text, "non local key")
}

// shardDown matches the words of twemproxy and Envoy. The other shards may be well, so it opens no
// breaker.
var shardDown = regexp.MustCompile(`^(ERR )?(Connection (refused|timed out|reset)|Broken pipe|Host is down|No route to host|Network is unreachable|no upstream host|upstream failure)`)

// IsTransient reports whether err is an outage, a slot that is on the move, or a proxy's shard that
// is down.
func IsTransient(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	return IsOutage(err) || moved || asked || redis.IsTryAgainError(err) || err != nil && shardDown.MatchString(err.Error())
}

func (ln *lane) answeredLocked(now monotime.Time) {
	ln.answeredAt = now
	ln.failures = 0
}

func (ln *lane) failedLocked(err error, key string) {
	// Queued ops have waited through this failure: another would double their wait.
	ln.failQueuedLocked(err)
	if ln.link.cluster != nil {
		ln.link.cluster.client.ReloadState(ln.link.tasks.Ctx)
		ln.link.seekHeir(key)
	}
	ln.failures++
	if ln.failures >= failuresToOpen && !ln.down {
		ln.down = ln.link.tasks.Go(func() { ln.awaitRecovery(err, key) })
		if ln.down {
			ln.link.lanesDown.Add(1)
		}
	}
}

// awaitRecovery probes until a primary serves key again: this node, or the one
// that took over from it. Probes overlap, so that one that hangs delays nothing.
func (ln *lane) awaitRecovery(cause error, key string) {
	l, logger := ln.link, ln.link.opts.Logger
	if ln.addr != "" {
		logger = logger.With("node", ln.addr)
	}
	logger.Warn("corral: Redis is unavailable; calls fail at once until it answers a probe", "error", cause)

	answered := make(chan bool, maxProbes)
	tick := time.NewTicker(probeInterval)
	defer tick.Stop()
	for probes := 0; ; {
		select {
		case <-l.tasks.Ctx.Done():
			return
		case <-tick.C:
			if probes < maxProbes && l.tasks.Go(func() { answered <- ln.probe(key) }) {
				probes++
			}
		case ok := <-answered:
			probes--
			if !ok {
				continue
			}
			ln.mu.Lock()
			ln.down = false
			ln.answeredLocked(monotime.Now())
			ln.mu.Unlock()
			l.lanesDown.Add(-1)
			logger.Info("corral: Redis is available again")
			return
		}
	}
}

// probe reports whether a primary serves key.
func (ln *lane) probe(key string) bool {
	l, p := ln.link, new(patience)
	ln.startWatching(p, 0)
	node, err := l.nodeFor(p, key)
	if err == nil {
		err = writeNothing(p, l.view(node, p.began), key)
	}
	ln.mu.Lock()
	ln.stopWatchingLocked(p)
	ln.mu.Unlock()
	_, moved := redis.IsMovedError(err)
	up := !moved && !IsOutage(err)
	if !up && l.cluster != nil {
		l.cluster.startReload()
		l.seekHeir(key)
	}
	return up
}
