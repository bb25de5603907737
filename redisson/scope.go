package redisson

// A scope finds the keys that Redisson 3 has in the mode's section, and Redisson 4
// at the top level too. Which place wins depends on the key.
type scope struct{ top, mode *value }

// get returns key's value at the top level, or else in the section. That is Java's
// rule for the keys whose default is null.
func (s scope) get(key string) *value { return overriding(s.top.get(key), s.mode.get(key)) }

func (s scope) both(key string) []*value { return []*value{s.top.get(key), s.mode.get(key)} }

// overriding returns winner if it is set, and otherwise loser.
func overriding(winner, loser *value) *value {
	if !winner.isSet() {
		return loser
	}
	if loser.isSet() {
		loser.warn("is ignored, as %s on line %d overrides it", winner.path(), winner.line)
	}
	return winner
}

// firstChanged is Java's rule for the keys that have a default: it cannot tell one
// that is written out from one that is missing, so a default overrides nothing.
// isDefault must hold for an unset value.
func firstChanged(first, second *value, isDefault func(*value) bool) *value {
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
