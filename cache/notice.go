package cache

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/msgpack"
)

// A notice is a kind of trouble that is logged once a minute at most, per cache.
type notice string

const (
	noticeUncacheable notice = "corral: a value cannot be cached, so each read loads it"
	noticeLocalOnly   notice = "corral: a value cannot pass through Redis whole, so each instance loads it and keeps it in L1 alone"
	noticeBadEntry    notice = "corral: an entry cannot be read, and is loaded again"
	noticeRefresh     notice = "corral: a background refresh failed"
	noticeAudit       notice = "corral: an audit's load failed"
	noticeWrong       notice = "corral: an audit found a wrong entry, and removed it: some write does not invalidate"
	noticeMemory      notice = "corral: Redis is at maxmemory and refuses entries: raise it, or set maxmemory-policy to allkeys-lru"
	noticeDenied      notice = "corral: Redis denies a command: check the user's ACL against the documented one"
	noticeRefused     notice = "corral: Redis refuses a command"

	noticeInterval = time.Minute
	maxNamedFields = 100 // a recursive type has paths without end
)

// aclRefusal matches each server's words, inside a script or not.
var aclRefusal = regexp.MustCompile(`NOPERM|ACL|The user executing the script`)

// notices counts a cache's troubles, and tells the hooks and the log.
type notices struct {
	client *Client
	cache  string

	uncached, keptLocal, badEntries atomic.Uint64
	logged                          sync.Map // notice to the time.Time it was last logged

	mu     sync.Mutex
	fields []string // those logged as keeping a value out of Redis
}

// report passes on an error that no caller gets.
func (n *notices) report(kind notice, err error) {
	n.client.onError(n.cache, err)
	if _, namesKeys := errors.AsType[*cycleError](err); namesKeys {
		err = errCycle
	}
	n.log(kind, err)
}

func (n *notices) log(kind notice, err error) {
	now := time.Now()
	last, logged := n.logged.LoadOrStore(kind, now)
	if !logged || now.Sub(last.(time.Time)) >= noticeInterval && n.logged.CompareAndSwap(kind, last, now) {
		n.client.opts.Logger.Warn(string(kind), "cache", n.cache, "error", err)
	}
}

// uncacheable counts and reports a value that could not be cached, if err is why.
// Each field that is to blame is logged once.
func (n *notices) uncacheable(err error) {
	if err == nil {
		return
	}
	n.uncached.Add(1)
	finding, hasField := errors.AsType[*diff.Difference](err)
	err = fmt.Errorf("corral/cache: %w", err)
	if !hasField {
		n.report(noticeUncacheable, err)
		return
	}
	n.client.onError(n.cache, err)
	if n.firstMention(finding.Path) {
		n.client.opts.Logger.Warn(string(noticeUncacheable), "cache", n.cache, "error", err)
	}
}

// localOnly counts a value that stays out of Redis because of err. Each field that is to blame is
// logged once, with the way to share it.
func (n *notices) localOnly(err error) {
	n.keptLocal.Add(1)
	var path string
	if finding, hasField := errors.AsType[*diff.Difference](err); hasField {
		path = finding.Path
	}
	if n.firstMention(path) {
		n.client.opts.Logger.Warn(string(noticeLocalOnly), "cache", n.cache, "error", err, "to_share", diff.Remedy(err))
	}
}

// firstMention reports whether path is new, and there was room for it.
func (n *notices) firstMention(path string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.fields) == maxNamedFields || slices.Contains(n.fields, path) {
		return false
	}
	n.fields = append(n.fields, path)
	return true
}

func (n *notices) badEntry(err error) {
	n.badEntries.Add(1)
	if !errors.Is(err, store.ErrOtherType) && !errors.Is(err, msgpack.ErrUnchecked) { // those are usual during a deploy
		n.report(noticeBadEntry, err)
	}
}

// redis passes on a Redis error that no caller gets. The link logs outages.
func (n *notices) redis(err error) {
	switch {
	case errors.Is(err, redisx.ErrDown) || errors.Is(err, redisx.ErrClosed):
	case redisx.IsTransient(err):
		n.client.onError(n.cache, unavailable(err))
	case strings.Contains(err.Error(), "OOM "): // inside a script, older servers wrap it
		n.report(noticeMemory, err)
	case aclRefusal.MatchString(err.Error()):
		n.report(noticeDenied, err)
	default:
		n.report(noticeRefused, err)
	}
}
