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
	// checksPerMaxLag keeps promise 3 for a cache that a tag delete has missed, since no writer
	// waits for an instance that is not Strict.
	checksPerMaxLag = 4
)

// A keeper is the state of the background check that a Client's caches are still listed.
type keeper struct {
	readOnly atomic.Bool // The Client lists none of its caches.
	changed  atomic.Bool // A cache has been opened or listed since the last check.

	mu      sync.Mutex
	timer   *time.Timer // It is nil until a cache is opened.
	pause   time.Duration
	stopped bool

	checking  sync.Mutex
	checkedAt time.Time
	complete  string // The hash had all the open caches when it last had this id and stamp.
}

// Opened says that the Client has a new cache. It returns the function to call before that cache
// asks its ledger a question, without which it does not trust L2, and before a Set. For a cache
// with tags, the function lists it, and so may clear it, unless it has done so already.
func (d *Directory) Opened(c Cache) (ensureListed func() error) {
	k := &d.keeper
	k.changed.Store(true)
	d.checkSoon()

	var listed atomic.Bool
	return func() error {
		if !c.Tagged || listed.Load() || k.readOnly.Load() {
			return nil
		}
		if _, err := d.listTagged([]string{c.Name}, c.Strict); err != nil {
			return fmt.Errorf("listing the cache in %s: %w", Key(d.Prefix), err)
		}
		listed.Store(true)
		k.changed.Store(true) // A rollback could now bring back the stamp of the last check.
		return nil
	}
}

// KeepOut keeps the caches that the Client opens from now on out of the directory.
func (d *Directory) KeepOut() { d.keeper.readOnly.Store(true) }

// Close stops the background check.
func (d *Directory) Close() {
	k := &d.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stopped = true
	if k.timer != nil {
		k.timer.Stop()
	}
}

// listTagged lists caches that have tags, and clears those that may have missed a tag delete. The
// hash records that they must be cleared until that is done, in case this process dies first.
func (d *Directory) listTagged(names []string, anyStrict bool) (listing, error) {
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
	return added, d.mark(added.id, fields)
}

func (d *Directory) checkSoon() {
	k := &d.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stopped || k.readOnly.Load() || k.pause == firstPause {
		return
	}
	k.pause = firstPause
	if k.timer == nil {
		k.checkedAt = time.Now()
		k.timer = time.AfterFunc(k.pause, d.tick)
	} else {
		k.timer.Reset(k.pause)
	}
}

// openCaches is a summary of the Client's open caches.
type openCaches struct {
	tagged, untagged []string
	anyStrict        bool          // One of those with tags is Strict.
	interval         time.Duration // They need a check this often.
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

// tick runs after pauses that grow to the interval between checks, since the Link and the Hub take
// a while to learn whether the endpoint is a proxy.
func (d *Directory) tick() {
	k := &d.keeper
	open := d.summarizeOpen()
	k.mu.Lock()
	stopped := k.stopped
	if !stopped {
		k.pause = min(2*k.pause, open.interval)
		k.timer.Reset(k.pause)
	}
	k.mu.Unlock()
	if stopped || !k.checking.TryLock() {
		return
	}
	defer k.checking.Unlock()

	mayBeProxy := d.Executor.HidesShards() || d.Hub.Refused()
	due := time.Since(k.checkedAt) >= open.interval*3/4
	if !due && (!mayBeProxy || !k.changed.Load()) {
		return
	}
	k.checkedAt = time.Now()
	if len(open.tagged) > 0 || mayBeProxy && len(open.untagged) > 0 {
		// The next tick tries again after an error. The Link reports it, and logs an outage.
		_ = d.check(mayBeProxy)
	}
}

// check lists the open caches again if the hash has changed, as it does when Redis loses it or
// rolls it back. Otherwise it is one small script, however many caches there are.
func (d *Directory) check(withUntagged bool) error {
	k := &d.keeper
	now, err := d.add(nil, false, false)
	if err != nil {
		return err
	}
	state := now.id + " " + now.stamps[0]
	changed := k.changed.Swap(false)
	if !changed && state == k.complete {
		return nil
	}

	k.complete = ""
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
	// If a name was added just now, the hash was not complete with the earlier stamp, which a
	// rollback can bring back. The next check then lists them all once more.
	if !slices.ContainsFunc(added.stamps, func(stamp string) bool { return stamp != now.stamps[0] }) {
		k.complete = state
	}
	return nil
}
