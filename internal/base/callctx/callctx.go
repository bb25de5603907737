// Package callctx marks the context values that belong to one call, and must not pass to work that
// goes on without it.
package callctx

// Scoped is embedded in the key of such a value.
type Scoped struct{}

func (Scoped) bound() {}

// IsScoped reports whether a context key embeds Bound.
func IsScoped(key any) bool {
	_, is := key.(interface{ bound() })
	return is
}
