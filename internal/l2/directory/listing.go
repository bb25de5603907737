package directory

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// firstPause is short, so that a process which soon exits still lists its caches without tags.
	firstPause    = 5 * time.Millisecond
	checkInterval = time.Second
	// checksPerMaxLag keeps staleness within MaxLag for a cache that a tag delete has missed, since
	// no writer waits for an instance that is not Strict.
	checksPerMaxLag = 4
)

// A checker is the state of the background check that a Client's caches are still listed.
type checker struct {
	disabled atomic.Bool // disabled means that the Client lists none of its caches.
	changed  atomic.Bool // changed means that a cache was opened or listed since the last check.

	mu      sync.Mutex
	timer   *time.Timer // timer is nil until a cache is opened.
	pause   time.Duration
	stopped bool

	checking  sync.Mutex // checking is held during a check, and guards the fields below.
	checkedAt time.Time
	complete  string // complete is an ID and version at which the hash had all the open caches.
}

// Opened tells the Directory that the Client has a new cache. The cache must call ensureListed
// before each Set, and before each poll of its invalidation log, without which it does not use L2.
// For a cache with tags, ensureListed lists the cache once, which may clear it.
func (d *Directory) Opened(c Cache) (ensureListed func() error) {
	d.checker.changed.Store(true)
	d.checkSoon()

	var listed atomic.Bool
	return func() error {
		if !c.Tagged || listed.Load() || d.checker.disabled.Load() {
			return nil
		}
		if _, err := d.listTagged([]string{c.Name}, c.Strict); err != nil {
			return fmt.Errorf("listing the cache in %s: %w", Key(d.Prefix), err)
		}
		listed.Store(true)
		d.checker.changed.Store(true) // A rollback could now bring back the version of the last check.
		return nil
	}
}

// DisableListing keeps the Client from listing the caches that it opens from now on.
func (d *Directory) DisableListing() { d.checker.disabled.Store(true) }

// Close stops the background check.
func (d *Directory) Close() {
	c := &d.checker
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
	if c.timer != nil {
		c.timer.Stop()
	}
}

// listTagged lists caches that have tags, and clears those that may have missed a tag delete. The
// hash records that they must be cleared until that is done, in case this process dies first.
func (d *Directory) listTagged(names []string, anyStrict bool) (addResult, error) {
	added, err := d.add(names, true, anyStrict)
	if err != nil || len(added.toClear) == 0 {
		return added, err
	}
	if err := d.ClearOnce(added.toClear); err != nil {
		return added, err
	}
	var fields []string
	for name := range added.toClear {
		fields = append(fields, "#"+name)
	}
	return added, d.markDone(added.id, fields)
}

// checkSoon starts the timer again from firstPause.
func (d *Directory) checkSoon() {
	c := &d.checker
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped || c.disabled.Load() || c.pause == firstPause {
		return
	}
	c.pause = firstPause
	if c.timer == nil {
		c.checkedAt = time.Now()
		c.timer = time.AfterFunc(c.pause, d.onTimer)
	} else {
		c.timer.Reset(c.pause)
	}
}

// openCaches is a summary of the Client's open caches.
type openCaches struct {
	tagged, untagged []string
	anyStrict        bool          // anyStrict means that a cache with tags is Strict.
	interval         time.Duration // interval is how often the caches need a check.
}

func (d *Directory) summarizeOpen() openCaches {
	open := openCaches{interval: checkInterval}
	for _, c := range d.OpenCaches() {
		if !c.Tagged {
			open.untagged = append(open.untagged, c.Name)
			continue
		}
		open.tagged = append(open.tagged, c.Name)
		open.anyStrict = open.anyStrict || c.Strict
		open.interval = min(open.interval, c.MaxLag/checksPerMaxLag)
	}
	return open
}

// onTimer runs a check if one is due. The timer's pauses double from firstPause up to the interval
// between checks, because the Executor and the Hub take a while to learn whether the endpoint is a
// proxy. Behind a proxy, a new cache is listed without waiting for the interval.
func (d *Directory) onTimer() {
	c := &d.checker
	open := d.summarizeOpen()
	c.mu.Lock()
	stopped := c.stopped
	if !stopped {
		c.pause = min(2*c.pause, open.interval)
		c.timer.Reset(c.pause)
	}
	c.mu.Unlock()
	if stopped || !c.checking.TryLock() {
		return
	}
	defer c.checking.Unlock()

	mayBeProxy := d.Executor.HidesShards() || d.Hub.Refused()
	due := time.Since(c.checkedAt) >= open.interval*3/4
	urgent := mayBeProxy && c.changed.Load()
	if !due && !urgent {
		return
	}
	c.checkedAt = time.Now()
	if len(open.tagged) > 0 || (mayBeProxy && len(open.untagged) > 0) {
		// After an error the next check tries again. The Executor reports errors and logs outages.
		_ = d.check(mayBeProxy)
	}
}

// check lists the open caches again if the hash has changed, as it does when Redis loses it or
// rolls it back. Otherwise it runs one small script, however many caches there are.
func (d *Directory) check(withUntagged bool) error {
	c := &d.checker
	current, err := d.add(nil, false, false)
	if err != nil {
		return err
	}
	state := current.id + " " + current.versions[0]
	changed := c.changed.Swap(false)
	if !changed && state == c.complete {
		return nil
	}

	c.complete = ""
	open := d.summarizeOpen()
	if withUntagged && len(open.untagged) > 0 {
		if _, err := d.add(open.untagged, false, false); err != nil {
			return err
		}
	}
	added, err := d.listTagged(open.tagged, open.anyStrict)
	if err != nil {
		return err
	}
	// If a name was added just now, the hash was not complete at the earlier version, which a
	// rollback can bring back. The next check then lists all the caches once more.
	if !slices.ContainsFunc(added.versions, func(version string) bool { return version != current.versions[0] }) {
		c.complete = state
	}
	return nil
}
