package l2

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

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

// pending holds the invalidations of one cache that Redis may not have carried out. They are
// retried in the background, and until then this instance does not trust the entries concerned.
type pending struct {
	count atomic.Int64 // count is written under mu.

	mu       sync.Mutex
	serial   serial
	keys     map[string]serial
	tags     map[keyid.ID]serial
	all      serial // all is 0 unless a Clear is pending.
	retrying bool
}

// covers reports whether key's entry in L2 may be one that a failed write meant to remove. The
// entry's tags are unknown until it is read, so any pending tag counts.
func (p *pending) covers(key string) bool {
	if p.count.Load() == 0 {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.all != 0 || len(p.tags) > 0 || p.keys[key] != 0
}

func (p *pending) now() serial {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.serial
}

func (p *pending) contentsLocked() (all bool, keys []string, tags []keyid.ID) {
	return p.all != 0, slices.Collect(maps.Keys(p.keys)), slices.Collect(maps.Keys(p.tags))
}

// update runs change under the mutex with a new serial, and keeps p within maxPending.
func (p *pending) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keys == nil {
		p.keys = make(map[string]serial)
		p.tags = make(map[keyid.ID]serial)
	}
	p.serial++
	change()
	if len(p.keys)+len(p.tags) > maxPending {
		p.all = p.serial
		p.keys = nil
		p.tags = nil
	}
	count := len(p.keys) + len(p.tags)
	if p.all != 0 {
		count++
	}
	p.count.Store(int64(count))
}

func (p *pending) addKey(key string) { p.update(func() { p.keys[key] = p.serial }) }
func (p *pending) addAll()           { p.update(func() { p.all = p.serial }) }

func (p *pending) addTags(tags []keyid.ID) {
	p.update(func() {
		for _, tag := range tags {
			p.tags[tag] = p.serial
		}
	})
}

// resolve is update for a delivery. It takes no lock in the usual case that nothing is pending.
func (p *pending) resolve(change func()) {
	if p.count.Load() > 0 {
		p.update(change)
	}
}

func (p *pending) keyDelivered(key string, sent serial) {
	p.resolve(func() {
		if p.keys[key] <= sent {
			delete(p.keys, key)
		}
	})
}

func (p *pending) tagsDelivered(tags []keyid.ID, sent serial) {
	p.resolve(func() {
		for _, tag := range tags {
			if p.tags[tag] <= sent {
				delete(p.tags, tag)
			}
		}
	})
}

func (p *pending) allDelivered(sent serial) {
	p.resolve(func() {
		maps.DeleteFunc(p.keys, func(_ string, failed serial) bool { return failed <= sent })
		maps.DeleteFunc(p.tags, func(_ keyid.ID, failed serial) bool { return failed <= sent })
		if p.all <= sent {
			p.all = 0
		}
	})
}

// pendingOfLocked returns the pending invalidations that all L2s of one name share.
func (c *conn) pendingOfLocked(name string) *pending {
	p := cmp.Or(c.pendingByName[name].Value(), new(pending))
	c.pendingByName[name] = weak.Make(p)
	return p
}

func (c *conn) forgetUnusedPendingLocked() {
	maps.DeleteFunc(c.pendingByName, func(_ string, p weak.Pointer[pending]) bool { return p.Value() == nil })
}

func (c *conn) Pending() (n int) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, pointer := range c.pendingByName {
		if p := pointer.Value(); p != nil {
			n += int(p.count.Load())
		}
	}
	return n
}

// startRetries calls retry in the background, until that reports that nothing in p was left to try.
// It does nothing if p is being retried already.
func (c *conn) startRetries(p *pending, retry func() (more bool, err error), onError func(error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.retrying {
		return
	}
	p.retrying = true
	c.retrying.Store(p, nil) // Whatever is left when the Client closes must still be counted.
	c.Tasks.Go(func() {
		pause := retryInterval
		for {
			select {
			case <-c.Tasks.Ctx.Done():
				_, _ = retry() // Redis may be back, and what is left after this is lost.
				return
			case <-time.After(pause):
			}
			more, err := retry()
			switch {
			case !more:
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

// nextRetry returns what p holds. If that is nothing, more is false, and p's retries are over.
func (c *conn) nextRetry(p *pending) (all bool, keys []string, tags []keyid.ID, more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	all, keys, tags = p.contentsLocked()
	p.retrying = p.count.Load() > 0
	if !p.retrying {
		c.retrying.Delete(p)
	}
	return all, keys, tags, p.retrying
}

func (r *redisL2) startRetries() { r.conn.startRetries(r.pending, r.retry, r.OnError) }

// retry sends the cache's pending invalidations once, and reports whether there were any.
func (r *redisL2) retry() (more bool, err error) {
	// Every L2 of a name has the same pending set, but only an open one knows the key format.
	r = cmp.Or(r.conn.openCache(r.Name), r)

	all, texts, tags, more := r.conn.nextRetry(r.pending)
	w := &Write{isRetry: true}
	if all {
		r.Clear(w)
		return more, w.Err
	}
	keys := make([]store.Key, len(texts))
	for i, text := range texts {
		keys[i] = r.store.Key(text)
	}
	r.Delete(w, keys)
	r.DeleteTags(w, tags)
	return more, w.Err
}
