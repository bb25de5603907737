// Package diff finds where a decoded value differs from the one that was encoded. It
// names places and types, and never shows a value.
//
// A type's own Equal has no say, as it may overlook what a caller can see: time.Time's
// ignores the offset, and a decimal's the scale.
package diff

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/shape"
)

const (
	// maxDepth is past what the built-in codecs take, and well within a stack.
	maxDepth = 1 << 16
	// After this many references that no encoder has followed, they may be shared, or in a cycle.
	fewReferences = 1000
)

var (
	errValue   = errors.New("it comes back with another value")
	errNil     = errors.New("it comes back nil")
	errNotNil  = errors.New("it is nil, and does not come back so")
	errLength  = errors.New("it comes back with another length")
	errKey     = errors.New("it comes back without one of its keys")
	errZone    = errors.New("it comes back in another time zone")
	errKeyZone = errors.New("it has a key whose time comes back with another *time.Location, so look-ups would miss it")
	errLocked  = errors.New("it is locked, so it cannot be compared")
	errTooDeep = errors.New("it is nested too deep to compare")
)

// An Excuse is a struct in an interface that came back as another type, as the Rules allow.
type Excuse struct {
	Type reflect.Type
	*Finding
}

// Compare returns the first difference between what sent and got point to, as a *Finding.
// If there is none, it returns an Excuse for each type that needed one.
func (r *Rules) Compare(sent, got any) ([]Excuse, error) {
	c := comparison{rules: r}
	if err := c.compare("", reflect.ValueOf(sent).Elem(), reflect.ValueOf(got).Elem(), place{}); err != nil {
		return nil, err
	}
	return c.excuses, nil
}

type comparison struct {
	rules      *Rules
	excuses    []Excuse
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
	inKey  bool // part of what a map compares with ==
}

// compare compares two addressable values of one type, which are a step further in than at.
func (c *comparison) compare(step string, a, b reflect.Value, at place) error {
	if at.depth++; at.depth > maxDepth {
		return In(step, errTooDeep)
	}
	before := len(c.excuses)
	err := c.compareHere(a, b, at)
	for i := before; i < len(c.excuses); i++ {
		c.excuses[i].Finding = in(step, c.excuses[i].Finding)
	}
	return In(step, err)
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
			return compareZones(a.Interface().(*time.Location), b.Interface().(*time.Location))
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
		if v.length = a.Len(); v.length != b.Len() {
			return false
		}
	}
	if v.a == v.b || c.visited[v] {
		return true
	}
	if !c.seesAll(at) {
		return false
	}
	if c.references++; c.references > fewReferences {
		if c.visited == nil {
			c.visited = make(map[visit]bool)
		}
		c.visited[v], c.order = true, append(c.order, v)
	}
	return false
}

// seesAll reports whether the comparison reads fields that an encoder may not have.
func (c *comparison) seesAll(at place) bool { return at.opaque || c.rules.Format == nil }

func (c *comparison) compareHeld(a, b reflect.Value, at place) error {
	if a.Type() == b.Type() {
		return c.compare("", shape.Addressable(a), shape.Addressable(b), at)
	}
	err := fmt.Errorf("the %v in this interface comes back as a %v", a.Type(), b.Type())
	if record := reflect.Indirect(a); at.opaque || !record.IsValid() || !c.rules.planOf(record.Type()).loosened {
		return err
	}
	if !slices.ContainsFunc(c.excuses, func(e Excuse) bool { return e.Type == a.Type() }) {
		c.excuses = append(c.excuses, Excuse{a.Type(), in("", err)})
	}
	return nil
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
	case shape.Time:
		return compareTimes(*(*time.Time)(x), *(*time.Time)(y), at)
	case shape.BigInt:
		return unless((*big.Int)(x).Cmp((*big.Int)(y)) == 0, errValue)
	case shape.BigRat:
		return unless((*big.Rat)(x).Cmp((*big.Rat)(y)) == 0, errValue)
	case shape.BigFloat:
		f, g := (*big.Float)(x), (*big.Float)(y)
		return unless(f.Cmp(g) == 0 && f.Prec() == g.Prec() && f.Mode() == g.Mode() && f.Signbit() == g.Signbit(), errValue)
	}
	if c.seesAll(at) {
		for _, i := range p.locks {
			unlock, ok := tryLock(shape.Opened(a.Field(i)))
			if !ok {
				return errLocked
			}
			defer unlock()
		}
	}
	for _, f := range p.fields {
		if f.leftOut && !at.opaque {
			continue
		}
		if err := c.compare(f.step, shape.Opened(a.Field(f.index)), shape.Opened(b.Field(f.index)), at); err != nil {
			return err
		}
	}
	return nil
}

func compareZones(a, b *time.Location) error {
	t := time.Now()
	return cmp.Or(unless(a.String() == b.String(), errZone), compareTimes(t.In(a), t.In(b), place{}))
}

func compareTimes(a, b time.Time, at place) error {
	_, offsetA := a.Zone()
	_, offsetB := b.Zone()
	if !a.Round(0).Equal(b.Round(0)) {
		return errValue
	}
	if at.inKey && offsetA == offsetB && a.Location() != b.Location() {
		return errKeyZone
	}
	return unless(offsetA == offsetB && (a.Location() != time.UTC || b.Location() == time.UTC), errZone)
}
