package main

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/directory"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx/pubsub"
)

const (
	pollInterval  = 250 * time.Millisecond
	pollsPerSweep = 8                     // of all ledgers, while hints arrive
	readPause     = 10 * time.Millisecond // so that a busy cache is read in pages

	shortestListPause, longestListPause = time.Second, time.Minute
	listRest                            = 50 // times as long as a listing took, since SCAN walks every key
)

// A watcher prints what it reads in ledgers. Hints only say which to read, so a lost one loses
// nothing.
type watcher struct {
	*session
	only    string // the one cache to watch, if any
	lister  *directory.Finder
	cursors map[string]*invalidation.Cursor
	failing bool
	woken   chan struct{}

	mu  sync.Mutex
	due map[string]bool
}

func (s *session) watch(ctx context.Context, operands []string) error {
	w := &watcher{
		session: s, lister: s.finder(),
		cursors: make(map[string]*invalidation.Cursor), due: make(map[string]bool), woken: make(chan struct{}, 1),
	}
	began := time.Now()
	if err := w.start(ctx, operands); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var listing sync.WaitGroup
	defer listing.Wait()
	defer stop()
	if w.only == "" {
		listing.Go(func() { w.keepListing(ctx, began) })
	}
	hub := pubsub.New(s.rdb, pubsub.Options{Timeout: s.timeout, Logger: slog.New(slog.DiscardHandler)})
	defer hub.Close()
	hints := hub.Subscribe(notification.Channel(s.prefix), pubsub.Handler{Message: w.hear, Ready: func() {}})

	s.note("watching %s under the prefix %s", cmp.Or(w.only, "every cache"), quote(s.prefix))
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for polls := 0; s.writeErr == nil; time.Sleep(readPause) {
		select {
		case <-ctx.Done():
			return nil
		case <-w.woken:
			w.readDue(ctx)
		case <-poll.C:
			polls++
			if polls%pollsPerSweep == 0 || !hints.Live() {
				w.markDue(slices.Collect(maps.Keys(w.cursors))...)
			}
		}
	}
	return nil
}

// start puts a cursor at the end of each ledger. One that is found later is read from its
// beginning.
func (w *watcher) start(ctx context.Context, operands []string) (err error) {
	var found []invalidation.State
	if len(operands) == 0 {
		found, err = w.listCaches(ctx, w.lister)
	} else {
		w.only = operands[0]
		found = make([]invalidation.State, 1)
		found[0], err = w.findCache(ctx, w.only)
	}
	for _, state := range found {
		w.cursors[state.Cache] = new(state.End())
	}
	return err
}

// keepListing finds the new caches that no hint has told of.
func (w *watcher) keepListing(ctx context.Context, lastBegan time.Time) {
	for {
		pause := min(max(shortestListPause, listRest*time.Since(lastBegan)), longestListPause)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		lastBegan = time.Now()
		found, _ := w.lister.List(ctx)
		for _, state := range found {
			w.markDue(state.Cache)
		}
	}
}

func (w *watcher) hear(message string) {
	name, kind, _ := notification.Split(message)
	if (kind == notification.LogRecord || kind == notification.LogRecords) && (name == w.only || w.only == "" && directory.IsName(name)) {
		w.markDue(name)
	}
}

func (w *watcher) markDue(names ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range names {
		w.due[name] = true
	}
	syncx.TrySend(w.woken)
}

func (w *watcher) readDue(ctx context.Context) {
	w.mu.Lock()
	names := slices.Sorted(maps.Keys(w.due))
	clear(w.due)
	w.mu.Unlock()

	var failure error
	for _, state := range invalidation.Observe(ctx, w.rdb, w.prefix, names...) {
		failure = cmp.Or(failure, w.read(ctx, state))
	}
	if ctx.Err() != nil {
		return
	}
	if failure != nil && !w.failing {
		w.note("cannot read a ledger, and will catch up later: %v", failure)
	}
	if failure == nil && w.failing && len(names) >= len(w.cursors) {
		w.note("caught up")
		w.failing = false
	}
	w.failing = w.failing || failure != nil
}

func (w *watcher) read(ctx context.Context, state invalidation.State) error {
	cursor := cmp.Or(w.cursors[state.Cache], new(invalidation.Cursor))
	w.cursors[state.Cache] = cursor
	if state.Err != nil {
		return state.Err
	}
	for *cursor != state.End() {
		events, err := cursor.Advance(ctx, w.rdb, w.prefix, state)
		if err != nil {
			return err
		}
		for _, e := range events {
			w.print(eventOf(state.Cache, e))
		}
	}
	return nil
}
