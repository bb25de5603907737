package cache

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/corral/corral/internal/caller"
	"github.com/corral/corral/internal/remote"
)

// maxNoted is the keys and tags of one cache that a transaction lists. More become a Clear.
const maxNoted = 100_000

// InTransaction runs fn, which begins and ends a database transaction. Under fn's context reads
// [Bypass] the cache, so that nothing uncommitted is cached, and writes are only noted, a Set as a
// Delete. They are done when fn ends, however it ends: a commit that reports an error may have
// happened. A nested call joins the outer one.
//
// It returns fn's error, joined with those of the writes. Theirs match ErrUnavailable or ErrClosed, and say
// nothing of the commit: do not run fn again for one.
func InTransaction(ctx context.Context, fn func(context.Context) error) (err error) {
	inner, tx := ctx, transactionOf(ctx)
	outermost := tx == nil || !tx.join()
	if outermost {
		tx = &transaction{calls: 1}
		inner = context.WithValue(Bypass(ctx), transactionKey{}, tx)
	}
	defer func() {
		for c, removal := range tx.leave(outermost) {
			removal.Compact(maxNoted)
			if failed := c.remove(context.WithoutCancel(ctx), removal); failed != nil {
				err = joinErrors(err, fmt.Errorf("corral/cache: invalidating after the transaction: %w", failed))
			}
		}
	}()
	return fn(inner)
}

type transactionKey struct{}

func transactionOf(ctx context.Context) *transaction {
	if !caller.Bypasses(ctx) {
		return nil
	}
	tx, _ := ctx.Value(transactionKey{}).(*transaction)
	return tx
}

// A transaction has the writes that wait for its end.
type transaction struct {
	mu    sync.Mutex
	calls int // of InTransaction that are running; once 0, writes are done at once
	noted map[member]*remote.Removal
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
func (tx *transaction) leave(outermost bool) map[member]*remote.Removal {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.calls--; tx.calls > 0 && !outermost {
		return nil
	}
	due := maps.Clone(tx.noted)
	for c, r := range due {
		due[c] = &remote.Removal{All: r.All, Keys: slices.Clone(r.Keys), Tags: slices.Clone(r.Tags)}
	}
	if tx.calls == 0 {
		tx.noted = nil
	}
	return due
}

// note reports whether tx, which may be nil, has taken on a removal from c.
func (tx *transaction) note(c member, r *remote.Removal) bool {
	if tx == nil {
		return false
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.calls == 0 {
		return false
	}
	if tx.noted == nil {
		tx.noted = make(map[member]*remote.Removal)
	}
	if tx.noted[c] == nil {
		tx.noted[c] = new(remote.Removal)
	}
	tx.noted[c].Add(r, maxNoted)
	return true
}
