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

// maxDeferred is how many keys and tags of one cache a transaction lists. More become a Clear.
const maxDeferred = 100_000

// InTransaction runs fn, which begins and ends a database transaction. Under fn's context, reads
// [Bypass] the cache, so that nothing uncommitted is cached. Writes are deferred, and a Set becomes
// a Delete. They are carried out when fn ends, however it ends, because a commit that reports an
// error may still have happened. A nested call joins the outer one.
//
// It returns fn's error, joined with the errors of the writes. Those match ErrUnavailable or
// ErrClosed, and say nothing about the commit: do not run fn again because of one.
func InTransaction(ctx context.Context, fn func(context.Context) error) (err error) {
	inner, tx := ctx, transactionOf(ctx)
	outermost := tx == nil || !tx.join()
	if outermost {
		tx = &transaction{calls: 1}
		inner = context.WithValue(Bypass(ctx), transactionKey{}, tx)
	}
	defer func() {
		writes := tx.leave(outermost)
		err = joinErrors(err, writes.carryOut(context.WithoutCancel(ctx)))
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

// A transaction holds the writes that wait for the end of InTransaction.
type transaction struct {
	mu       sync.Mutex
	calls    int // Once no call of InTransaction is running, writes are no longer deferred.
	deferred deferredWrites
}

// deferredWrites are the writes of a transaction. The zero value has none.
type deferredWrites struct {
	byCache  map[anyCache]*l2.Removal
	byClient map[*Client]*l2.Removal // byClient has the tags of Client.DeleteTags.
}

// carryOut does the writes, and returns all their errors.
func (d deferredWrites) carryOut(ctx context.Context) (err error) {
	report := func(failure error) {
		if failure != nil {
			err = joinErrors(err, fmt.Errorf("corral/cache: invalidating after the transaction: %w", failure))
		}
	}
	// Client.DeleteTags may have to wait for the directory of caches, so caches without tags go
	// first. It then merges the removals of its Client's other caches into its own writes.
	for cache, removal := range d.byCache {
		if !cache.hasTags() {
			delete(d.byCache, cache)
			report(cache.remove(ctx, removal))
		}
	}
	for client, removal := range d.byClient {
		report(client.deleteTags(ctx, removal, d.byCache))
	}
	for cache, removal := range d.byCache {
		report(cache.remove(ctx, removal))
	}
	return err
}

// join adds a nested call to tx, and reports false if tx has already ended.
func (tx *transaction) join() bool {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.calls > 0 {
		tx.calls++
	}
	return tx.calls > 0
}

// leave ends one call, and returns the writes to do now. A nested call on another goroutine may
// outlast the outermost call. Either of them may be the one that commits, so both do the writes.
func (tx *transaction) leave(outermost bool) deferredWrites {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.calls--
	if tx.calls > 0 && !outermost {
		return deferredWrites{}
	}
	due := deferredWrites{byCache: compactCopies(tx.deferred.byCache), byClient: compactCopies(tx.deferred.byClient)}
	if tx.calls == 0 {
		tx.deferred = deferredWrites{}
	}
	return due
}

// compactCopies returns a copy of each removal, without duplicate keys and tags.
func compactCopies[T comparable](removals map[T]*l2.Removal) map[T]*l2.Removal {
	copies := maps.Clone(removals)
	for target, r := range removals {
		copies[target] = &l2.Removal{All: r.All, Keys: slices.Clone(r.Keys), Tags: slices.Clone(r.Tags)}
		copies[target].Compact(maxDeferred)
	}
	return copies
}

// deferRemoval defers a removal from c, and reports false if tx is nil or has ended.
func (tx *transaction) deferRemoval(c anyCache, r *l2.Removal) bool {
	return tx != nil && deferIn(tx, &tx.deferred.byCache, c, r)
}

// deferTags defers a Client.DeleteTags, and reports false if tx is nil or has ended.
func (tx *transaction) deferTags(c *Client, tags []string) bool {
	return tx != nil && deferIn(tx, &tx.deferred.byClient, c, &l2.Removal{Tags: tags})
}

// deferIn adds r to target's removal in one of tx's maps, unless tx has ended.
func deferIn[T comparable](tx *transaction, removals *map[T]*l2.Removal, target T, r *l2.Removal) bool {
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
	// The texts of the keys are copies already.
	(*removals)[target].Add(&l2.Removal{All: r.All, Keys: r.Keys, Tags: cloneStrings(r.Tags)}, maxDeferred)
	return true
}

// cloneStrings copies strings that may point into a buffer which their caller reuses.
func cloneStrings(texts []string) (copies []string) {
	for _, text := range texts {
		copies = append(copies, strings.Clone(text))
	}
	return copies
}
