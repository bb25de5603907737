package redisx

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

const replicaCountLife = 2 * time.Second

var (
	connectedReplicas = regexp.MustCompile(`connected_slaves:(\d+)`)
	syncingReplica    = regexp.MustCompile(`state=(wait_bgsave|send_bulk|bg_transfer|rdb_transmitted|full_sync|preparation)`)
	noSuchCommand     = regexp.MustCompile(`(?i)unknown command|unsupported|not supported|not allowed|disabled`)
)

// replicas is what a Link knows of its primaries' replicas.
type replicas struct {
	counts                sync.Map    // address to replicaCount
	seen                  atomic.Bool // any, ever
	informed, waited      atomic.Bool // INFO has ever been answered; WAIT has
	hopeless              atomic.Bool // WAIT cannot work through this client
	logged, loggedFailure sync.Once
}

type replicaCount struct {
	online int
	at     time.Time
}

// AwaitsReplicas reports whether a Replicated call may have a replica to wait for.
func (l *Executor) AwaitsReplicas() bool { return l.replicas.seen.Load() }

// MayHaveReplicas reports whether a replica has been seen, or Redis has not been asked for any.
func (l *Executor) MayHaveReplicas() bool {
	return l.replicas.seen.Load() || !l.replicas.informed.Load()
}

func (l *Executor) replicaWaitMillis() int64 {
	return max(1, min(l.opts.ReplicaWait, l.opts.Timeout/2).Milliseconds()) // zero would wait for ever
}

func (l *Executor) noteUnacknowledged(why, cure string) {
	l.replicas.logged.Do(func() {
		l.opts.Logger.Warn("corral: lock grants are not acknowledged by a replica, so a failover can give a lock two holders: " +
			why + "; " + cure + ", or accept that with a negative ReplicaWait")
	})
}

func (l *Executor) noteRefused(command string, err error) {
	if redis.IsPermissionError(err) {
		l.noteUnacknowledged("the Redis user may not run "+command, "grant +info +wait")
	} else {
		l.noteUnacknowledged("this endpoint has no "+command, "give locks a server that has INFO replication and WAIT")
	}
}

// hasReplicas reports whether node, which serves key, had a replica that WAIT can find at most
// maxAge ago.
func (l *Executor) hasReplicas(p *patience, node redis.UniversalClient, key string, maxAge time.Duration) bool {
	if l.opts.ReplicaWait <= 0 || l.replicas.hopeless.Load() {
		return false
	}
	var addr string
	client, plain := node.(*redis.Client)
	if plain {
		addr = client.Options().Addr
	}
	if known, ok := l.replicas.counts.Load(addr); ok && time.Since(known.(replicaCount).at) < maxAge {
		return known.(replicaCount).online > 0
	}

	question := []any{"info", "replication"}
	if !plain {
		question = question[:1] // with the section on Cluster
	}
	info, err := runAlone(p, node, question...).Text()
	switch {
	case IsHangUp(err) && !l.replicas.informed.Load() && hangsUpAt(p, node, key, question):
		l.replicas.hopeless.Store(true)
		l.noteRefused("INFO", err)
		return false
	case IsTransient(err):
		return true // unknown, so no grant may pass unacknowledged
	case !plain && strings.Contains(info, "cluster_enabled:1"):
		l.replicas.hopeless.Store(true)
		l.noteUnacknowledged("a wrapper type sends WAIT to any node", "pass the *redis.ClusterClient itself")
		return false
	case !connectedReplicas.MatchString(info):
		l.noteRefused("INFO replication", err)
	}
	online := countOnline(info)
	l.replicas.informed.Store(true)
	l.replicas.seen.CompareAndSwap(false, online > 0)
	l.replicas.counts.Store(addr, replicaCount{online, time.Now()})
	return online > 0
}

// countOnline takes a replica for online unless it is known not to be: servers list them in many
// ways.
func countOnline(info string) (n int) {
	if match := connectedReplicas.FindStringSubmatch(info); match != nil {
		n, _ = strconv.Atoi(match[1])
	}
	return n - len(syncingReplica.FindAllString(info, -1))
}

// IsHangUp reports whether the other side closed the connection.
func IsHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// hangsUpAt tells a proxy that closes the connection at a command which it does not know from a
// server that has just restarted: it serves key before and after doing so once more.
func hangsUpAt(p *patience, node redis.UniversalClient, key string, command []any) bool {
	serves := func() bool { return !IsTransient(writeNothing(p, node, key)) }
	return serves() && IsHangUp(runAlone(p, node, command...).Err()) && serves()
}

// acknowledged reports whether WAIT found a replica, or none can be found.
func (l *Executor) acknowledged(p *patience, node redis.UniversalClient, key string, wait *redis.Cmd) bool {
	switch acks, err := wait.Int64(); {
	case err == nil:
		l.replicas.waited.Store(true)
		return acks > 0 || !l.hasReplicas(p, node, key, 0)
	case IsHangUp(err) && !l.replicas.waited.Load() && hangsUpAt(p, node, key, []any{"wait", 0, 1}):
		l.replicas.hopeless.Store(true)
		l.noteRefused("WAIT", err)
		return true
	case IsTransient(err):
		return false
	case redis.IsPermissionError(err) || noSuchCommand.MatchString(err.Error()):
		l.noteRefused("WAIT", err)
		return true
	case !strings.Contains(err.Error(), "replica"): // else the primary has been deposed
		l.replicas.loggedFailure.Do(func() {
			l.opts.Logger.Warn("corral: WAIT fails, so no lock is granted: if this endpoint has none, make ReplicaWait negative", "error", err)
		})
	}
	return false
}
