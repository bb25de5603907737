package keytext

import (
	"context"
	"sync"
)

// Results are the values that a batch loader returned. A database gives keys back as it
// spells them, which may not be as they were asked for. It is safe for concurrent use.
type Results[K comparable, V any] struct {
	values map[K]V

	mu      sync.Mutex
	indexes map[*Func[K]]map[string]V
}

// A Func is a cache's KeyFunc. Its address stands for the cache.
type Func[K comparable] = func(K) string

// NewResults returns Results that read values and do not change it.
func NewResults[K comparable, V any](values map[K]V) *Results[K, V] {
	return &Results[K, V]{values: values}
}

// Find returns the value under key, or else under a key with the same text, if there
// is a function to say what that is.
func (r *Results[K, V]) Find(key K, text *Func[K]) (v V, ok bool) {
	if v, ok = r.values[key]; ok || text == nil || *text == nil {
		return v, ok
	}
	v, ok = r.index(text)[(*text)(key)]
	return v, ok
}

func (r *Results[K, V]) index(text *Func[K]) map[string]V {
	r.mu.Lock()
	defer r.mu.Unlock()
	index := r.indexes[text]
	if index == nil {
		index = make(map[string]V, len(r.values))
		for key, v := range r.values {
			index[(*text)(key)] = v
		}
		if r.indexes == nil {
			r.indexes = make(map[*Func[K]]map[string]V)
		}
		r.indexes[text] = index
	}
	return index
}

// LoadingKey is the context key of a Loading.
type LoadingKey struct{}

// A Loading is the key that a cache with a KeyFunc has called a loader for.
type Loading[K comparable] struct {
	Key  K
	Text *Func[K]
}

// FuncFor returns the KeyFunc of the cache that is loading key under ctx, or nil. Other keys
// that the loader asks for may be of anything, and are not its to judge.
func FuncFor[K comparable](ctx context.Context, key K) *Func[K] {
	if loading, ok := ctx.Value(LoadingKey{}).(Loading[K]); ok && loading.Key == key {
		return loading.Text
	}
	return nil
}
