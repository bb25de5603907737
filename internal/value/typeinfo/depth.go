package typeinfo

import "reflect"

// traits are what a Format makes of a type and all the types in it.
type traits struct {
	unbounded bool  // its values can be of any depth: it is recursive, or has an interface in it
	endless   bool  // see Endless
	written   []int // of a struct, the fields that are encoded
}

func (f *Format) traitsOf(t reflect.Type) *traits {
	if known, ok := f.known.Load(t); ok {
		return known.(*traits)
	}
	found := new(traits)
	f.explore(t, found, make(map[reflect.Type]bool))
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if f.Writes(field) {
				found.written = append(found.written, field.Index[0])
			}
		}
	}
	f.known.Store(t, found)
	return found
}

// explore visits each type once. open has those seen, and is true for those that
// lead to t.
func (f *Format) explore(t reflect.Type, found *traits, open map[reflect.Type]bool) {
	if isOpen, seen := open[t]; seen || f.opaque(t) {
		found.unbounded = found.unbounded || isOpen
		return
	}
	open[t] = true
	found.endless = found.endless || f.loops(t)
	switch t.Kind() {
	case reflect.Interface:
		found.unbounded = true
	case reflect.Map:
		f.explore(t.Key(), found, open)
		f.explore(t.Elem(), found, open)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		f.explore(t.Elem(), found, open)
	case reflect.Struct:
		for field := range t.Fields() {
			if f.Writes(field) {
				f.explore(field.Type, found, open)
			}
		}
	}
	open[t] = false
}

// Endless reports whether t holds a type on which the encoder and the decoder
// recurse for ever, whatever the value.
func (f *Format) Endless(t reflect.Type) bool { return f.traitsOf(t).endless }

// Within reports whether an encoder would come to the end of v within about that
// depth and that many values. Past the end of its stack it would kill the process.
func (f *Format) Within(v reflect.Value, depth, values int) bool {
	return f.within(v, stepsFor(depth), &values)
}

// TooDeep reports whether v is cyclic, or nested deeper than about that depth. It looks at no more
// than that many values, and is false if those are not enough to tell.
func (f *Format) TooDeep(v reflect.Value, depth, values int) bool {
	return !f.within(v, stepsFor(depth), &values) && values >= 0
}

// stepsFor allows each level of nesting an interface, a pointer and a container.
func stepsFor(depth int) int { return 3*depth + 3 }

func (f *Format) within(v reflect.Value, steps int, values *int) bool {
	if !v.IsValid() {
		return true
	}
	traits := f.traitsOf(v.Type())
	if !traits.unbounded {
		return true
	}
	*values--
	if traits.endless || steps == 0 || *values < 0 {
		return false
	}
	ok := true
	steps--
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		ok = f.within(v.Elem(), steps, values)
	case reflect.Slice, reflect.Array:
		for i := 0; ok && i < v.Len(); i++ {
			ok = f.within(v.Index(i), steps, values)
		}
	case reflect.Map:
		for it := v.MapRange(); ok && it.Next(); {
			ok = f.within(it.Key(), steps, values) && f.within(it.Value(), steps, values)
		}
	case reflect.Struct:
		for i := 0; ok && i < len(traits.written); i++ {
			ok = f.within(v.Field(traits.written[i]), steps, values)
		}
	}
	return ok
}
