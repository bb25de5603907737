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

// A warning is the log message for one kind of problem. Each cache logs it once a minute at most.
type warning string

const (
	warnUncacheable    warning = "corral: a value cannot be cached, so each read loads it"
	warnLocalOnly      warning = "corral: a value cannot pass through Redis whole, so each instance loads it and keeps it in L1 alone"
	warnLocalInputs    warning = "corral: other instances cannot check a value's inputs, so each loads it and keeps it in L1 alone"
	warnClosedInput    warning = "corral: a loader has read a cache that was then closed, so its value cannot be cached"
	warnManyInputs     warning = "corral: a loader has read too many keys of a cache to list them, so any write to it invalidates the value"
	warnInputNotStrict warning = "corral: a Strict cache's loader reads a cache whose writes do not wait for this instance"
	warnBadEntry       warning = "corral: an entry cannot be read, and is loaded again"
	warnRefresh        warning = "corral: a background refresh failed"
	warnAudit          warning = "corral: an audit's load failed"
	warnWrong          warning = "corral: an audit found a wrong entry, and removed it: some write does not invalidate"
	warnMemory         warning = "corral: Redis is at maxmemory and refuses entries: raise it, or set maxmemory-policy to allkeys-lru"
	warnDenied         warning = "corral: Redis denies a command: check the user's ACL against the documented one"
	warnRefused        warning = "corral: Redis refuses a command"

	warnInterval   = time.Minute
	maxNamedFields = 100 // A recursive type has an endless number of field paths.
)

// aclRefusal matches the ways in which servers word an ACL error, inside a script or not.
var aclRefusal = regexp.MustCompile(`NOPERM|ACL|The user executing the script`)

// warnings counts the problems of a cache that reach no caller, and reports them to Hooks.OnError
// and the log.
type warnings struct {
	client *Client
	cache  string

	uncached, keptLocal, badEntries atomic.Uint64
	logged                          sync.Map // logged maps a warning to the time of its last line.

	mu     sync.Mutex
	fields []string // These fields have been logged as keeping a value out of Redis.
}

// report passes err to the hooks, and logs it.
func (w *warnings) report(kind warning, err error) {
	w.client.onError(w.cache, err)
	if _, namesKeys := errors.AsType[*cycleError](err); namesKeys {
		err = errCycle // Keys may be private, so they stay out of the log.
	}
	w.log(kind, err)
}

func (w *warnings) log(kind warning, err error) {
	now := time.Now()
	last, logged := w.logged.LoadOrStore(kind, now)
	if !logged || now.Sub(last.(time.Time)) >= warnInterval && w.logged.CompareAndSwap(kind, last, now) {
		w.client.opts.Logger.Warn(string(kind), "cache", w.cache, "error", err)
	}
}

// logOnce logs a problem only the first time, since only a change to the program can solve it.
func (w *warnings) logOnce(kind warning, err error) {
	if _, logged := w.logged.LoadOrStore(kind, time.Now()); !logged {
		w.client.opts.Logger.Warn(string(kind), "cache", w.cache, "error", err)
	}
}

// uncacheable counts and reports a value that could not be cached, unless err is nil. If err names
// a field, that field is logged only once.
func (w *warnings) uncacheable(err error) {
	if err == nil {
		return
	}
	w.uncached.Add(1)
	err = fmt.Errorf("corral/cache: %w", err)
	w.client.onError(w.cache, err)
	if difference, hasField := errors.AsType[*diff.Difference](err); !hasField {
		w.log(warnUncacheable, err)
	} else if w.firstMention(difference.Path) {
		w.client.opts.Logger.Warn(string(warnUncacheable), "cache", w.cache, "error", err)
	}
}

// localOnly counts a value that stays out of Redis because of err. It logs each field that is to
// blame once, with advice on how to share the value.
func (w *warnings) localOnly(err error) {
	w.keptLocal.Add(1)
	var path string
	if difference, hasField := errors.AsType[*diff.Difference](err); hasField {
		path = difference.Path
	}
	if w.firstMention(path) {
		w.client.opts.Logger.Warn(string(warnLocalOnly), "cache", w.cache, "error", err, "to_share", diff.Remedy(err))
	}
}

// firstMention reports whether the field at path is still to be logged.
func (w *warnings) firstMention(path string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.fields) == maxNamedFields || slices.Contains(w.fields, path) {
		return false
	}
	w.fields = append(w.fields, path)
	return true
}

func (w *warnings) badEntry(err error) {
	w.badEntries.Add(1)
	// Entries of another version are usual during a deploy, so they are only counted.
	if !errors.Is(err, store.ErrOtherType) && !errors.Is(err, msgpack.ErrUnchecked) {
		w.report(warnBadEntry, err)
	}
}

// redis reports a Redis error that no caller gets. Package redisx logs outages, so this does not.
func (w *warnings) redis(err error) {
	switch {
	case errors.Is(err, redisx.ErrDown) || errors.Is(err, redisx.ErrClosed):
	case redisx.IsTransient(err):
		w.client.onError(w.cache, unavailable(err))
	case strings.Contains(err.Error(), "OOM "): // Older servers put a prefix on a script's errors.
		w.report(warnMemory, err)
	case aclRefusal.MatchString(err.Error()):
		w.report(warnDenied, err)
	default:
		w.report(warnRefused, err)
	}
}
