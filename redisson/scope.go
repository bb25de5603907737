package redisson

// A scope looks up the keys that can be in two places. Redisson 3 has them in the mode's section,
// and Redisson 4 also accepts them at the top level. Which place wins depends on the key.
type scope struct{ top, mode *value }

// get returns the value of key at the top level, or else in the section. Java uses this rule for
// keys whose default is null.
func (s scope) get(key string) *value { return overriding(s.top.get(key), s.mode.get(key)) }

func (s scope) both(key string) []*value { return []*value{s.top.get(key), s.mode.get(key)} }

// overriding returns winner if it is set, and otherwise loser. If both are set, it warns.
func overriding(winner, loser *value) *value {
	if !winner.isSet() {
		return loser
	}
	if loser.isSet() {
		loser.warn("is ignored, as %s on line %d overrides it", winner.path(), winner.line)
	}
	return winner
}

// firstNonDefault returns the first of two values that differs from the default. Java uses this
// rule for keys that have a default, because it cannot tell a default that is written out from a
// missing key. isDefault must return true for an unset value.
func firstNonDefault(first, second *value, isDefault func(*value) bool) *value {
	switch {
	case !isDefault(first):
		return overriding(first, second)
	case !isDefault(second):
		return overriding(second, first)
	case first.isSet():
		return first
	default:
		return second
	}
}
