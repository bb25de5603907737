package cache

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/l2"
)

// maxNoted is the keys and tags of one cache that a transaction lists. More become a Clear.
const maxNoted = 100_000

// InTransaction runs fn, which begins and ends a database transaction. Under fn's context reads
// [Bypass] the cache, so that nothing uncommitted is cached, and writes are only noted, a Set as a
// Delete. They are done when fn ends, however it ends: a commit that reports an error may have
// happened. A nested call joins the outer one.
//
// It returns fn's error, joined with those of the writes. Theirs match ErrUnavailable or ErrClosed,
// and say nothing of the commit: do not run fn again for one.
func InTransaction(ctx context.Context, fn func(context.Context) error) (err error) {
	inner, tx := ctx, transactionOf(ctx)
	outermost := tx == nil || !tx.join()
	if outermost {
		tx = &transaction{calls: 1}
		inner = context.WithValue(Bypass(ctx), transactionKey{}, tx)
	}
	defer func() {
		err = joinErrors(err, tx.leave(outermost).carryOut(context.WithoutCancel(ctx)))
	}()
	return fn(inner)
}

type transactionKey struct{}

func transactionOf(ctx context.Context) *transaction {
	if !callctx.Bypasses(ctx) {
		return nil
	}
	tx, _ := ctx.Value(transactionKey{}).(*transaction)
	return tx
}

// A transaction has the writes that wait for its end.
type transaction struct {
	mu    sync.Mutex
	calls int // of InTransaction that are running; once 0, writes are done at once
	noted notedWrites
}

// notedWrites are the writes of a transaction. The zero value has none.
type notedWrites struct {
	byCache  map[member]*l2.Removal
	byClient map[*Client]*l2.Removal // These are the tags of Client.DeleteTags.
}

// carryOut does the writes, and returns all their errors.
func (n notedWrites) carryOut(ctx context.Context) (err error) {
	report := func(failure error) {
		if failure != nil {
			err = joinErrors(err, fmt.Errorf("corral/cache: invalidating after the transaction: %w", failure))
		}
	}
	// A Client's tags may have to wait for the directory of caches, so they go after the caches
	// that they cannot concern. They take along the removals of the Client's caches that have tags.
	for cache, removal := range n.byCache {
		if !cache.hasTags() {
			delete(n.byCache, cache)
			report(cache.remove(ctx, removal))
		}
	}
	for client, removal := range n.byClient {
		report(client.deleteTags(ctx, removal, n.byCache))
	}
	for cache, removal := range n.byCache {
		report(cache.remove(ctx, removal))
	}
	return err
}

func (tx *transaction) join() bool {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.calls > 0 {
		tx.calls++
	}
	return tx.calls > 0
}

// leave returns the writes to do now. A nested call on another goroutine may outlast the outermost,
// and either may be the one that commits, so then both do them.
func (tx *transaction) leave(outermost bool) notedWrites {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.calls--
	if tx.calls > 0 && !outermost {
		return notedWrites{}
	}
	due := notedWrites{byCache: compactCopies(tx.noted.byCache), byClient: compactCopies(tx.noted.byClient)}
	if tx.calls == 0 {
		tx.noted = notedWrites{}
	}
	return due
}

// compactCopies returns a copy of each removal, without what it lists twice.
func compactCopies[T comparable](removals map[T]*l2.Removal) map[T]*l2.Removal {
	copies := maps.Clone(removals)
	for target, r := range removals {
		copies[target] = &l2.Removal{All: r.All, Keys: slices.Clone(r.Keys), Tags: slices.Clone(r.Tags)}
		copies[target].Compact(maxNoted)
	}
	return copies
}

// note reports whether tx, which may be nil, has taken on a removal from c.
func (tx *transaction) note(c member, r *l2.Removal) bool {
	return tx != nil && noteIn(tx, &tx.noted.byCache, c, r)
}

// noteTags reports whether tx, which may be nil, has taken on a Client.DeleteTags.
func (tx *transaction) noteTags(c *Client, tags []string) bool {
	return tx != nil && noteIn(tx, &tx.noted.byClient, c, &l2.Removal{Tags: tags})
}

// noteIn adds r to target's removal in one of tx's maps, unless tx has ended.
func noteIn[T comparable](tx *transaction, removals *map[T]*l2.Removal, target T, r *l2.Removal) bool {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.calls == 0 {
		return false
	}
	if *removals == nil {
		*removals = make(map[T]*l2.Removal)
	}
	if (*removals)[target] == nil {
		(*removals)[target] = new(l2.Removal)
	}

	// The caller's tags may point into a buffer that it reuses before the transaction ends.
	// The texts of the keys are copies already.
	tags := make([]string, len(r.Tags))
	for i, tag := range r.Tags {
		tags[i] = strings.Clone(tag)
	}
	(*removals)[target].Add(&l2.Removal{All: r.All, Keys: r.Keys, Tags: tags}, maxNoted)
	return true
}
