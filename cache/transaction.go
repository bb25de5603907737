package cache

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/l2"
)

// maxDeferred is how many keys and tags of one cache a transaction lists. More become a Clear.
const maxDeferred = 100_000

// InTransaction runs fn, which begins and ends a database transaction. Under fn's context, reads
// [Bypass] the cache, so that nothing uncommitted is cached. A Set becomes a Delete. Writes are
// carried out when fn ends, however it ends, because a commit that reports an error may still have
// happened. A nested call joins the outer one.
//
// Call the writes before the commit. In case the process dies just after that, each is also made at
// once, and repeated twice per Options.ReplicaLag while fn runs. The cache then shows the commit
// soon after ReplicaLag, if the loader can see it within half of that. A negative ReplicaLag turns
// these early writes off.
//
// It returns fn's error, joined with the errors of the writes. Those match ErrUnavailable or
// ErrClosed, and say nothing about the commit: do not run fn again because of one.
func InTransaction(ctx context.Context, fn func(context.Context) error) (err error) {
	inner, tx := ctx, transactionOf(ctx)
	outermost := tx == nil || !tx.join()
	if outermost {
		tx = &transaction{calls: 1, deferred: make(deferredWrites), repeating: make(chan struct{}, 1)}
		inner = context.WithValue(Bypass(ctx), transactionKey{}, tx)
	}
	defer func() {
		writes := tx.leave(outermost)
		err = joinErrors(err, writes.carryOut(context.WithoutCancel(ctx)))
		tx.awaitRepeat()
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

// A transaction holds the writes to make at the end of InTransaction.
type transaction struct {
	mu       sync.Mutex
	calls    int // Once no call of InTransaction is running, writes are no longer deferred.
	deferred deferredWrites

	// These fields are for transaction_early.go. mu guards the first two.
	repeatTimer    *time.Timer
	repeatInterval time.Duration
	// repeating is full during a repeat. A mutex would stop the clock of a testing/synctest bubble.
	repeating chan struct{}
}

// A writeTarget is an anyCache, or a *Client for the tags of Client.DeleteTags.
type writeTarget interface {
	replicaLag() time.Duration
}

// deferredWrites are the writes of a transaction.
type deferredWrites map[writeTarget]*l2.Removal

// clone returns a copy of d without duplicate keys and tags.
func (d deferredWrites) clone() deferredWrites {
	copied := make(deferredWrites)
	for target, r := range d {
		copied[target] = new(l2.Removal)
		copied[target].Add(r, maxDeferred)
		copied[target].Compact(maxDeferred)
	}
	return copied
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
	for target, removal := range d {
		if cache, ok := target.(anyCache); ok && !cache.hasTags() {
			delete(d, target)
			report(cache.remove(ctx, removal))
		}
	}
	for target, removal := range d {
		if client, ok := target.(*Client); ok {
			report(client.deleteTags(ctx, removal, d))
		}
	}
	for target, removal := range d {
		if cache, ok := target.(anyCache); ok {
			report(cache.remove(ctx, removal))
		}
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
		return nil
	}
	due := tx.deferred.clone()
	if tx.calls == 0 {
		tx.deferred = nil
		if tx.repeatTimer != nil {
			tx.repeatTimer.Stop()
		}
	}
	return due
}

// deferRemoval makes r a write of tx, and reports false if tx is nil or has ended.
func (tx *transaction) deferRemoval(target writeTarget, r *l2.Removal) bool {
	if tx == nil || !tx.add(target, r) {
		return false
	}
	tx.writeEarly(target, r)
	return true
}

func (tx *transaction) add(target writeTarget, r *l2.Removal) bool {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.calls == 0 {
		return false
	}
	tx.deferred[target] = cmp.Or(tx.deferred[target], new(l2.Removal))
	// The texts of the keys are copies already.
	tx.deferred[target].Add(&l2.Removal{All: r.All, Keys: r.Keys, Tags: cloneStrings(r.Tags)}, maxDeferred)
	return true
}

// cloneStrings copies strings that may point into a buffer which their caller reuses.
func cloneStrings(texts []string) (copies []string) {
	for _, text := range texts {
		copies = append(copies, strings.Clone(text))
	}
	return copies
}
