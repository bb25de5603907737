// Package diff finds where a decoded value differs from the one that was encoded. It
// names places and types, and never shows a value.
//
// A type's own Equal has no say, as it may overlook what a caller can see: time.Time's
// ignores the offset, and a decimal's the scale.
package diff

import (
	"bytes"
	"cmp"
	"math"
	"math/big"
	"reflect"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

const (
	// maxDepth is past what the built-in codecs take, and well within a stack.
	maxDepth = 1 << 16
	// After this many references that no encoder has followed, they may be shared, or in a cycle.
	fewReferences = 1000
)

// A Trip is what Rules.CheckTrip found in a value that came back equal.
type Trip struct {
	// LostHandles means that the value has unexported handles, which did not come back.
	LostHandles bool
}

// CheckTrip returns the first difference between a value and its decoded encoding, as a *Finding.
// It takes pointers to the two.
func (r *Rules) CheckTrip(sent, got any) (Trip, error) {
	c := comparison{rules: r, isTrip: true}
	err := c.compare("", reflect.ValueOf(sent).Elem(), reflect.ValueOf(got).Elem(), place{})
	return c.trip, err
}

// Compare returns the first difference between what a and b point to, as a *Finding.
func (r *Rules) Compare(a, b any) error {
	c := comparison{rules: r}
	return c.compare("", reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem(), place{})
}

type comparison struct {
	rules      *Rules
	isTrip     bool
	trip       Trip
	references int
	visited    map[visit]bool
	order      []visit // of visited, for a trial to take back
}

type visit struct {
	a, b   unsafe.Pointer
	length int
	t      reflect.Type
}

// A place is where in the value the comparison is.
type place struct {
	depth  int
	opaque bool // inside a type that encodes itself
	hidden bool // inside a field that the codec does not write
	inKey  bool // part of what a map compares with ==
}

// compare compares two addressable values of one type, which are a step further in than at.
func (c *comparison) compare(step string, a, b reflect.Value, at place) error {
	at.depth++
	if at.depth > maxDepth {
		return In(step, errTooDeep)
	}
	return In(step, c.compareHere(a, b, at))
}

func (c *comparison) compareHere(a, b reflect.Value, at place) error {
	switch a.Kind() {
	case reflect.Float32, reflect.Float64:
		return unless(sameFloat(a.Float(), b.Float()), errValue)
	case reflect.Complex64, reflect.Complex128:
		x, y := a.Complex(), b.Complex()
		return unless(sameFloat(real(x), real(y)) && sameFloat(imag(x), imag(y)), errValue)
	case reflect.Func:
		return unless(a.Pointer() == b.Pointer(), errValue)
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		switch {
		case a.IsNil():
			return unless(b.IsNil(), errNotNil)
		case b.IsNil():
			return errNil
		case a.Kind() != reflect.Interface && c.seen(a, b, at):
			return nil
		}
	case reflect.Struct, reflect.Array:
	default:
		return unless(a.Equal(b), errValue)
	}
	p := c.rules.planOf(a.Type())
	at.opaque = at.opaque || p.opaque
	switch a.Kind() {
	case reflect.Pointer:
		if a.Type() == reflect.TypeFor[*time.Location]() { // it remembers when it was loaded
			return c.compareZones(a.Interface().(*time.Location), b.Interface().(*time.Location))
		}
		if at.inKey && c.isTrip {
			return errKeyPointer
		}
		at.inKey = false
		return c.compare("", a.Elem(), b.Elem(), at)
	case reflect.Interface:
		return c.compareHeld(a.Elem(), b.Elem(), at)
	case reflect.Map:
		return c.compareMaps(a, b, at)
	case reflect.Struct:
		return c.compareStructs(a, b, p, at)
	}
	return c.compareLists(a, b, at)
}

func unless(same bool, err error) error {
	if same {
		return nil
	}
	return err
}

func sameFloat(a, b float64) bool {
	return a == b && math.Signbit(a) == math.Signbit(b) || math.IsNaN(a) && math.IsNaN(b)
}

// seen reports whether two pointers, slices or maps are one, or have been met before.
func (c *comparison) seen(a, b reflect.Value, at place) bool {
	v := visit{a: a.UnsafePointer(), b: b.UnsafePointer(), t: a.Type()}
	if a.Kind() == reflect.Slice {
		v.length = a.Len()
		if v.length != b.Len() {
			return false
		}
	}
	if v.a == v.b || c.visited[v] {
		return true
	}
	if !c.seesAll(at) {
		return false
	}
	c.references++
	if c.references > fewReferences {
		if c.visited == nil {
			c.visited = make(map[visit]bool)
		}
		c.visited[v], c.order = true, append(c.order, v)
	}
	return false
}

// seesAll reports whether the comparison reads fields that an encoder may not have.
func (c *comparison) seesAll(at place) bool {
	return at.opaque || at.hidden || c.rules.Format == nil
}

func (c *comparison) compareHeld(a, b reflect.Value, at place) error {
	if a.Type() == b.Type() {
		return c.compare("", typeinfo.Addressable(a), typeinfo.Addressable(b), at)
	}
	return typeChange{a.Type(), b.Type()}
}

func (c *comparison) compareLists(a, b reflect.Value, at place) error {
	if a.Len() != b.Len() {
		return errLength
	}
	if a.Type().Elem().Kind() == reflect.Uint8 {
		return unless(bytes.Equal(a.Bytes(), b.Bytes()), errValue)
	}
	for i := range a.Len() {
		if err := c.compare("[]", a.Index(i), b.Index(i), at); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) compareStructs(a, b reflect.Value, p *plan, at place) error {
	switch x, y := a.Addr().UnsafePointer(), b.Addr().UnsafePointer(); p.standard {
	case typeinfo.Time:
		return c.compareTimes(*(*time.Time)(x), *(*time.Time)(y), at)
	case typeinfo.BigInt:
		return unless((*big.Int)(x).Cmp((*big.Int)(y)) == 0, errValue)
	case typeinfo.BigRat:
		return unless((*big.Rat)(x).Cmp((*big.Rat)(y)) == 0, errValue)
	case typeinfo.BigFloat:
		f, g := (*big.Float)(x), (*big.Float)(y)
		return unless(f.Cmp(g) == 0 && f.Prec() == g.Prec() && f.Mode() == g.Mode() && f.Signbit() == g.Signbit(), errValue)
	}
	for _, i := range p.locks {
		if lock := a.Field(i); lock.Kind() == reflect.Pointer && !lock.IsNil() && b.Field(i).IsNil() {
			c.trip.LostHandles = true
		}
		if !c.seesAll(at) {
			continue
		}
		unlock, ok := typeinfo.TryLock(typeinfo.MutexIn(a.Field(i)))
		if !ok {
			return errLocked
		}
		defer unlock()
	}
	for _, f := range p.fields {
		if err := c.compareFields(f, typeinfo.Opened(a.Field(f.index)), typeinfo.Opened(b.Field(f.index)), at); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) compareFields(f field, a, b reflect.Value, at place) error {
	if f.leftOut && !at.opaque {
		return nil
	}
	if !f.hidden && !at.hidden {
		return c.compare(f.step, a, b, at)
	}
	if holdsHandle(a) {
		c.trip.LostHandles = c.trip.LostHandles || !a.IsZero() && b.IsZero()
		return nil
	}
	unencoded := !at.opaque && !at.hidden && c.rules.Format != nil
	at.hidden = true
	err := c.compare(f.step, a, b, at)
	if err != nil && unencoded {
		return In(f.step, f.whyUnencoded)
	}
	return err
}

func holdsHandle(v reflect.Value) bool {
	if v.Kind() == reflect.Interface && !v.IsNil() && typeinfo.IsHandle(v.Elem().Type()) {
		return true
	}
	return typeinfo.IsHandle(v.Type())
}

func (c *comparison) compareZones(a, b *time.Location) error {
	t := time.Now()
	return cmp.Or(unless(a.String() == b.String(), errZone), c.compareTimes(t.In(a), t.In(b), place{}))
}

func (c *comparison) compareTimes(a, b time.Time, at place) error {
	_, offsetA := a.Zone()
	_, offsetB := b.Zone()
	if !a.Round(0).Equal(b.Round(0)) {
		return errValue
	}
	if at.inKey && offsetA == offsetB && a.Location() != b.Location() {
		return errKeyZone
	}
	return unless(offsetA == offsetB && c.keepsZone(a.Location(), b.Location()), errZone)
}

// keepsZone reports whether a time in zone a may come back in zone b, at the same offset. A zone's
// name matters because its rules decide what a date six months on is.
func (c *comparison) keepsZone(a, b *time.Location) bool {
	switch {
	case a == time.UTC:
		return b == time.UTC
	case !c.rules.ZoneNames || a == time.Local || a.String() == "":
		return true
	}
	return a.String() == b.String()
}
