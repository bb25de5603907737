package keytext

import (
	"context"

	"github.com/corral/corral/internal/value/typeinfo"
)

// Results holds the values that a batch loader returned. A database may return a key as another
// variant than was asked for, such as in lower case, so Results can also match keys by their text.
// It is safe for concurrent use.
type Results[K comparable, V any] struct {
	values  map[K]V
	indexes typeinfo.Memo[*Func[K], map[string]V] // Each index has the values by one KeyFunc's text.
}

// A Func is a cache's KeyFunc. Functions cannot be compared, so its address identifies it.
type Func[K comparable] = func(K) string

// NewResults returns Results that read values and do not change it.
func NewResults[K comparable, V any](values map[K]V) *Results[K, V] {
	return &Results[K, V]{values: values}
}

// Find returns the value under key or, if there is a keyFunc, under a key with the same text.
func (r *Results[K, V]) Find(key K, keyFunc *Func[K]) (v V, ok bool) {
	if v, ok = r.values[key]; ok || keyFunc == nil || *keyFunc == nil {
		return v, ok
	}
	v, ok = r.indexes.Get(keyFunc, r.newIndex)[(*keyFunc)(key)]
	return v, ok
}

func (r *Results[K, V]) newIndex(keyFunc *Func[K]) map[string]V {
	index := make(map[string]V, len(r.values))
	for key, v := range r.values {
		index[(*keyFunc)(key)] = v
	}
	return index
}

// LoadingKey is the context key of a Loading.
type LoadingKey struct{}

// A Loading tells a loader, through its context, which key is being loaded and under which KeyFunc.
type Loading[K comparable] struct {
	Key     K
	KeyFunc *Func[K]
}

// FuncFor returns the KeyFunc of the cache that is loading key under ctx, or nil. The KeyFunc does
// not apply to any other key that the loader looks up, which may belong to something else.
func FuncFor[K comparable](ctx context.Context, key K) *Func[K] {
	if loading, ok := ctx.Value(LoadingKey{}).(Loading[K]); ok && loading.Key == key {
		return loading.KeyFunc
	}
	return nil
}
