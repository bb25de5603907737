// Package caller marks the context values that belong to one call, and must not pass to work that
// goes on without it.
package caller

// Bound is embedded in the key of such a value.
type Bound struct{}

func (Bound) bound() {}

// IsBound reports whether a context key embeds Bound.
func IsBound(key any) bool {
	_, is := key.(interface{ bound() })
	return is
}
