package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/directory"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx/pubsub"
)

const (
	// Every log is polled on each tick, but only on every eighth while notifications work.
	tickInterval = 250 * time.Millisecond
	ticksPerPoll = 8
	readPause    = 10 * time.Millisecond // A busy cache's records are then read in batches.

	// SCAN walks every key, so the pause between listings is a multiple of the time that one took.
	listPauseFactor = 50
	minListPause    = time.Second
	maxListPause    = time.Minute
)

// A watcher prints the records of invalidation logs. Notifications only tell it which log to read
// first, so a lost notification delays a record but does not lose it.
type watcher struct {
	*session
	onlyCache string // onlyCache is empty if every cache is watched.
	finder    *directory.Finder
	offsets   map[string]*invalidation.Offset
	failing   bool
	wake      chan struct{}

	mu  sync.Mutex
	due map[string]bool // due holds the caches whose logs are to be read next.
}

func (s *session) watch(ctx context.Context, operands []string) error {
	w := &watcher{
		session: s,
		finder:  s.newFinder(),
		offsets: make(map[string]*invalidation.Offset),
		wake:    make(chan struct{}, 1),
		due:     make(map[string]bool),
	}
	began := time.Now()
	if err := w.seekToEnd(ctx, operands); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	var listing sync.WaitGroup
	defer listing.Wait()
	defer stop()
	if w.onlyCache == "" {
		listing.Go(func() { w.keepListing(ctx, began) })
	}
	hub := pubsub.New(s.rdb, pubsub.Options{Timeout: s.timeout, Logger: noLog})
	defer hub.Close()
	subscription := hub.Subscribe(notification.Channel(s.prefix), pubsub.Handler{Message: w.onNotification, Ready: func() {}})

	s.note("watching %s under the prefix %s", cmp.Or(w.onlyCache, "every cache"), quote(s.prefix))
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	ticks := 0
	for s.writeErr == nil {
		select {
		case <-ctx.Done():
			return nil
		case <-w.wake:
			w.readDue(ctx)
		case <-ticker.C:
			ticks++
			if ticks%ticksPerPoll == 0 || !subscription.Live() {
				w.markDue(slices.Collect(maps.Keys(w.offsets))...)
			}
		}
		time.Sleep(readPause)
	}
	return nil
}

// seekToEnd skips the records that the watched caches already have. The log of a cache that is
// found later is read from its beginning.
func (w *watcher) seekToEnd(ctx context.Context, operands []string) error {
	if len(operands) > 0 {
		w.onlyCache = operands[0]
		state, err := w.findCache(ctx, w.onlyCache)
		w.offsets[w.onlyCache] = new(state.End())
		return err
	}
	found, err := w.listCaches(ctx, w.finder)
	for _, state := range found {
		w.offsets[state.Cache] = new(state.End())
	}
	return err
}

// keepListing finds new caches whose notifications have not arrived.
func (w *watcher) keepListing(ctx context.Context, lastBegan time.Time) {
	for ctx.Err() == nil {
		pause := min(max(minListPause, listPauseFactor*time.Since(lastBegan)), maxListPause)
		syncx.Await(ctx, nil, monotime.Now().Add(pause))
		lastBegan = time.Now()
		found, _ := w.finder.List(ctx)
		w.markDue(cacheNames(found)...)
	}
}

func (w *watcher) onNotification(message string) {
	name, kind, _ := notification.Split(message)
	if kind != notification.LogRecord && kind != notification.LogRecords {
		return
	}
	if name == w.onlyCache || w.onlyCache == "" && directory.IsName(name) {
		w.markDue(name)
	}
}

func (w *watcher) markDue(names ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range names {
		w.due[name] = true
	}
	syncx.TrySend(w.wake)
}

// readDue prints the new records of the caches that are due. It reports a failure once, and reports
// recovery when it has read every log without one.
func (w *watcher) readDue(ctx context.Context) {
	w.mu.Lock()
	names := slices.Sorted(maps.Keys(w.due))
	clear(w.due)
	w.mu.Unlock()

	var firstErr error
	for _, state := range invalidation.Observe(ctx, w.rdb, w.prefix, names...) {
		firstErr = cmp.Or(firstErr, w.printNewRecords(ctx, state))
	}
	if ctx.Err() != nil {
		return
	}
	if firstErr != nil && !w.failing {
		w.note("cannot read an invalidation log, and will catch up later: %v", firstErr)
		w.failing = true
	}
	if firstErr == nil && w.failing && len(names) >= len(w.offsets) {
		w.note("caught up")
		w.failing = false
	}
}

func (w *watcher) printNewRecords(ctx context.Context, state invalidation.State) error {
	offset := cmp.Or(w.offsets[state.Cache], new(invalidation.Offset))
	w.offsets[state.Cache] = offset
	if state.Err != nil {
		return state.Err
	}
	for *offset != state.End() {
		events, err := offset.Advance(ctx, w.rdb, w.prefix, state)
		if err != nil {
			return err
		}
		for _, e := range events {
			w.print(eventOf(state.Cache, e))
		}
	}
	return nil
}

// An event is one line of watch's output: a write, or a notice that writes were missed.
type event struct {
	Seen    time.Time `json:"seen"`
	Cache   string    `json:"cache"`
	Kind    string    `json:"kind"`
	Targets []shownID `json:"targets,omitempty"`
	Missed  int64     `json:"missed,omitempty"`
}

var kindNames = map[invalidation.Kind]string{invalidation.Keys: "keys", invalidation.Tags: "tags", invalidation.Clear: "clear"}

func eventOf(cache string, e invalidation.Event) event {
	kind := cmp.Or(kindNames[e.Kind], string(e.Kind))
	if e.Kind == invalidation.Clear && e.Seq == 1 {
		kind = "created"
	}
	return event{time.Now(), cache, kind, showIDs(e.IDs), e.Missed}
}

func (e event) table() table {
	line := []string{e.Seen.Format("15:04:05.000"), e.Cache, e.Kind}
	switch {
	case e.Kind == string(invalidation.Overrun):
		line = append(line, count(int(e.Missed), "write")+" left the log before they were read")
	case e.Kind == string(invalidation.Replaced):
		line = append(line, "the invalidation log was lost or rolled back, so writes may have been missed")
	case len(e.Targets) > 0:
		line = append(line, joinIDs(e.Targets))
	}
	return table{line}
}
