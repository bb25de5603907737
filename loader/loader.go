// Package loader has the functions that a cache loads its values with.
//
// A [Func] loads one key and a [BatchFunc] many. [FromSlice] makes a BatchFunc of
// a query that returns rows, and [Coalesce] makes a Func whose concurrent calls
// share one query.
package loader

import (
	"context"

	"github.com/corral/corral/internal/base/notfound"
)

// ErrNotFound is what a Func returns, perhaps wrapped, for a key that has no value.
// sql.ErrNoRows means the same to a cache. If either is joined with another error, the load
// counts as failed.
var ErrNotFound = notfound.ErrNotFound

// A Func loads the value of one key.
type Func[K comparable, V any] = func(ctx context.Context, key K) (V, error)

// A BatchFunc loads the values of keys. A key that it leaves out is absent, and any error
// that it returns is a failure, even ErrNotFound.
type BatchFunc[K comparable, V any] = func(ctx context.Context, keys []K) (map[K]V, error)

// FromSlice returns a BatchFunc that runs query and maps each row by its key. If several rows have
// the same key, the last one is used.
func FromSlice[K comparable, V any](query func(context.Context, []K) ([]V, error), key func(V) K) BatchFunc[K, V] {
	return func(ctx context.Context, keys []K) (map[K]V, error) {
		rows, err := query(ctx, keys)
		if err != nil {
			return nil, err
		}
		values := make(map[K]V, len(rows))
		for _, row := range rows {
			values[key(row)] = row
		}
		return values, nil
	}
}
