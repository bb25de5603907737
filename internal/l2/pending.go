package l2

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

const (
	maxPending          = 10_000 // keys and tags of one cache; more become a Clear
	redeliveryInterval  = 100 * time.Millisecond
	longestRefusalPause = 4 * time.Second
)

// A serial orders failures and deliveries: a delivery settles only the failures
// from before it was sent.
type serial uint64

// pending is the invalidations that Redis may not have carried out.
type pending struct {
	count atomic.Int64 // written under mu

	mu         sync.Mutex
	serial     serial
	keys       map[string]serial
	tags       map[keyid.ID]serial
	all        serial // of a Clear; 0 if there is none
	delivering bool
}

// covers reports whether L2 is not to be trusted for a key. Its tags are unknown
// before it is read, so any pending tag counts.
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

// change runs fn under the mutex, and keeps the set within its bound.
func (p *pending) change(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keys == nil {
		p.keys = make(map[string]serial)
		p.tags = make(map[keyid.ID]serial)
	}
	p.serial++
	fn()
	if len(p.keys)+len(p.tags) > maxPending {
		p.all = p.serial
		p.keys = nil
		p.tags = nil
	}
	p.count.Store(int64(len(p.keys)+len(p.tags)) + int64(min(p.all, 1)))
}

func (p *pending) addKey(key string) { p.change(func() { p.keys[key] = p.serial }) }
func (p *pending) addAll()           { p.change(func() { p.all = p.serial }) }

func (p *pending) addTags(tags []keyid.ID) {
	p.change(func() {
		for _, tag := range tags {
			p.tags[tag] = p.serial
		}
	})
}

func (p *pending) settle(fn func()) {
	if p.count.Load() > 0 {
		p.change(fn)
	}
}

func (p *pending) keyDelivered(key string, sent serial) {
	p.settle(func() {
		if p.keys[key] <= sent {
			delete(p.keys, key)
		}
	})
}

func (p *pending) tagsDelivered(tags []keyid.ID, sent serial) {
	p.settle(func() {
		for _, tag := range tags {
			if p.tags[tag] <= sent {
				delete(p.tags, tag)
			}
		}
	})
}

func (p *pending) allDelivered(sent serial) {
	p.settle(func() {
		maps.DeleteFunc(p.keys, func(_ string, failed serial) bool { return failed <= sent })
		maps.DeleteFunc(p.tags, func(_ keyid.ID, failed serial) bool { return failed <= sent })
		if p.all <= sent {
			p.all = 0
		}
	})
}

// startRedelivery retries what is pending until there is none.
func (r *redisL2) startRedelivery() { r.conn.startRedelivery(r.pending, r.redeliver, r.OnError) }

// startRedelivery calls redeliver until it reports that p had nothing to try.
func (c *conn) startRedelivery(p *pending, redeliver func() (more bool, err error), onError func(error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.delivering {
		return
	}
	p.delivering = true
	c.undelivered.Store(p, nil)
	c.Tasks.Go(func() {
		for pause, more := redeliveryInterval, true; more; {
			select {
			case <-c.Tasks.Ctx.Done():
				_, _ = redeliver() // Redis may be back, and what is left after this is lost.
				return
			case <-time.After(pause):
			}
			var err error
			if more, err = redeliver(); err == nil || redisx.IsTransient(err) {
				pause = redeliveryInterval
				continue
			}
			if pause == redeliveryInterval {
				onError(fmt.Errorf("a write stays pending: %w", err))
			}
			pause = min(2*pause, longestRefusalPause)
		}
	})
}

func (p *pending) contentsLocked() (all bool, keys []string, tags []keyid.ID) {
	return p.all != 0, slices.Collect(maps.Keys(p.keys)), slices.Collect(maps.Keys(p.tags))
}

// nextRedelivery returns what p holds. If that is nothing, more is false, and p's retries are over.
func (c *conn) nextRedelivery(p *pending) (all bool, keys []string, tags []keyid.ID, more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	all, keys, tags = p.contentsLocked()
	p.delivering = p.count.Load() > 0
	if !p.delivering {
		c.undelivered.Delete(p)
	}
	return all, keys, tags, p.delivering
}

// redeliver makes one try, and reports whether there was anything to try.
func (r *redisL2) redeliver() (more bool, err error) {
	// Every L2 of a name has the same pending writes, but only an open one knows the keys'
	// spelling.
	r.conn.mu.RLock()
	r = cmp.Or(r.conn.caches[r.Name], r)
	r.conn.mu.RUnlock()

	all, keys, tags, more := r.conn.nextRedelivery(r.pending)
	w := &Write{redelivery: true}
	if all {
		r.Clear(w)
		return more, w.Err
	}
	refs := make([]store.Key, len(keys))
	for i, key := range keys {
		refs[i] = r.store.Key(key)
	}
	r.Delete(w, refs)
	r.DeleteTags(w, tags)
	return more, w.Err
}
