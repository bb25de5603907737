package l2

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

const (
	maxPending       = 10_000 // More pending keys and tags than this, in one cache, become a Clear.
	retryInterval    = 100 * time.Millisecond
	maxRetryInterval = 4 * time.Second // The interval grows only while Redis refuses the write.
)

// A serial orders failures and deliveries. A delivery resolves only the failures from before it was
// sent, since a later failure stands for a later write.
type serial uint64

// pending holds the invalidations that Redis may not have carried out. They are retried in the
// background, and until then this instance does not trust the entries concerned. They are kept by
// the cache's name, so they still apply if the cache is closed and opened again.
type pending struct {
	total atomic.Int64 // total is written under mu.

	mu       sync.Mutex
	serial   serial
	byCache  map[string]pendingSet // A cache with nothing pending is left out.
	retrying map[string]bool
}

// A pendingSet has the serial of each failed invalidation of one cache.
type pendingSet struct {
	all  serial // all is 0 unless a Clear is pending.
	keys map[store.Key]serial
	tags map[keyid.ID]serial
}

func (s pendingSet) len() int { return len(s.keys) + len(s.tags) + int(min(s.all, 1)) }

func (s pendingSet) targets() targets {
	return targets{s.all != 0, slices.Collect(maps.Keys(s.keys)), slices.Collect(maps.Keys(s.tags))}
}

// covers reports whether key's entry in L2 may be one that a failed write meant to remove. The
// entry's tags are unknown until it is read, so any pending tag counts.
func (p *pending) covers(cache string, key *store.Key) bool {
	if p.total.Load() == 0 {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.byCache[cache]
	return s.all != 0 || len(s.tags) > 0 || s.keys[*key] != 0
}

func (p *pending) count(cache string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byCache[cache].len()
}

func (p *pending) now() serial {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.serial
}

// update runs change on a cache's set, under the mutex and with a new serial.
func (p *pending) update(cache string, change func(*pendingSet)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.byCache[cache]
	before := s.len()
	if s.keys == nil {
		s.keys = make(map[store.Key]serial)
		s.tags = make(map[keyid.ID]serial)
	}
	p.serial++
	change(&s)
	if len(s.keys)+len(s.tags) > maxPending {
		s = pendingSet{all: p.serial}
	}

	p.total.Add(int64(s.len() - before))
	p.byCache[cache] = s
	if s.len() == 0 {
		delete(p.byCache, cache)
	}
}

func (p *pending) add(cache string, t targets) {
	p.update(cache, func(s *pendingSet) {
		if t.all {
			s.all = p.serial
		}
		for _, key := range t.keys {
			s.keys[key] = p.serial
		}
		for _, tag := range t.tags {
			s.tags[tag] = p.serial
		}
	})
}

// resolve records that Redis has carried out t, which was sent at the serial sent.
func (p *pending) resolve(cache string, t targets, sent serial) {
	if p.total.Load() == 0 {
		return
	}
	p.update(cache, func(s *pendingSet) {
		if t.all {
			t = s.targets()
			if s.all <= sent {
				s.all = 0
			}
		}
		deleteOlder(s.keys, t.keys, sent)
		deleteOlder(s.tags, t.tags, sent)
	})
}

func deleteOlder[T comparable](failures map[T]serial, delivered []T, sent serial) {
	for _, target := range delivered {
		if failures[target] <= sent {
			delete(failures, target)
		}
	}
}

// nextRetry returns what is pending for a cache. If that is nothing, the cache's retries are over.
func (p *pending) nextRetry(cache string) (_ targets, more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, more := p.byCache[cache]
	if !more {
		delete(p.retrying, cache)
	}
	return s.targets(), more
}

// startRetries calls retry in the background until nothing is pending for a cache, or the Client
// closes. It does nothing if that cache's retries are running already.
func (c *conn) startRetries(cache string, retry func(targets) error, onError func(error)) {
	c.pending.mu.Lock()
	defer c.pending.mu.Unlock()
	if c.pending.retrying[cache] {
		return
	}
	c.pending.retrying[cache] = true
	c.Tasks.Go(func() {
		pause := retryInterval
		for {
			syncx.Await(c.Tasks.Ctx, nil, monotime.Now().Add(pause))
			isLastTry := c.Tasks.Stopped() // A closing Client tries once more, as Redis may be back.
			t, more := c.pending.nextRetry(cache)
			if !more {
				return
			}
			switch err := retry(t); {
			case isLastTry:
				return
			case err == nil || redisx.IsTransient(err):
				pause = retryInterval
			default:
				if pause == retryInterval { // Only the first refusal in a row is reported.
					onError(fmt.Errorf("a write stays pending: %w", err))
				}
				pause = min(2*pause, maxRetryInterval)
			}
		}
	})
}

func (r *redisL2) startRetries() {
	r.conn.startRetries(r.Name, func(t targets) error {
		w := &Write{isRetry: true}
		cmp.Or(r.conn.openCache(r.Name), r).remove(w, t) // Only an open L2 knows the key format.
		return w.Err
	}, r.OnError)
}
