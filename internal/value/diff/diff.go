// Package diff finds the first difference between two values. Package roundtrip uses it to compare
// a decoded value with the original. Its errors name paths and types, and never show a value. Read
// this file first; rules.go says which differences each codec is allowed.
//
// A type's own Equal method is not used, because it may overlook what a caller can see: that of
// time.Time ignores the offset, and that of a decimal ignores the scale.
package diff

import (
	"bytes"
	"math"
	"math/big"
	"reflect"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

const (
	// maxDepth is deeper than the built-in codecs accept, and well within a stack.
	maxDepth = 1 << 16
	// maxUntracked is how many references a comparison follows before it starts to record them, in
	// case they are shared or form a cycle. Only references that the encoder may not have followed
	// count, since the encoder has finished with all the others.
	maxUntracked = 1000
)

// CheckRoundTrip takes pointers to a value and to its decoded encoding, and returns their first
// difference as a *Difference. lostHandles means that the original has unexported handles that the
// decoded value lacks, which is not a difference.
func (r *Rules) CheckRoundTrip(original, decoded any) (lostHandles bool, err error) {
	c := comparison{rules: r, isRoundTrip: true}
	err = c.compare("", reflect.ValueOf(original).Elem(), reflect.ValueOf(decoded).Elem(), nesting{})
	return c.lostHandles, err
}

// Compare returns the first difference between what a and b point to, as a *Difference.
func (r *Rules) Compare(a, b any) error {
	c := comparison{rules: r}
	return c.compare("", reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem(), nesting{})
}

// A comparison holds the state of one CheckRoundTrip or Compare.
type comparison struct {
	rules       *Rules
	isRoundTrip bool
	lostHandles bool
	references  int // references counts toward maxUntracked.
	visited     map[visit]bool
	visitOrder  []visit // visitOrder lets match undo the visits of a candidate that failed.
}

// A visit is a pair of pointers, slices or maps that have been compared, or are being compared.
type visit struct {
	a, b   unsafe.Pointer
	length int
	t      reflect.Type
}

// A nesting describes what encloses the values that are being compared.
type nesting struct {
	depth       int
	inMarshaler bool // The values are inside a type that encodes itself.
	inSkipped   bool // The values are inside a field that the codec does not write.
	inKey       bool // The values are in a part of a map key that the map compares with ==.
}

// compare compares two addressable values of one type. It adds step to the path of a difference.
func (c *comparison) compare(step string, a, b reflect.Value, at nesting) error {
	at.depth++
	if at.depth > maxDepth {
		return typeinfo.PrefixPath(step, errTooDeep)
	}
	return typeinfo.PrefixPath(step, c.compareByKind(a, b, at))
}

func (c *comparison) compareByKind(a, b reflect.Value, at nesting) error {
	switch a.Kind() {
	case reflect.Float32, reflect.Float64:
		return errUnless(sameFloat(a.Float(), b.Float()), errValue)
	case reflect.Complex64, reflect.Complex128:
		x, y := a.Complex(), b.Complex()
		return errUnless(sameFloat(real(x), real(y)) && sameFloat(imag(x), imag(y)), errValue)
	case reflect.Func:
		return errUnless(a.Pointer() == b.Pointer(), errValue)
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		switch {
		case a.IsNil():
			return errUnless(b.IsNil(), errNotNil)
		case b.IsNil():
			return errNil
		case a.Kind() != reflect.Interface && c.seen(a, b, at):
			return nil
		}
	case reflect.Struct, reflect.Array:
	default:
		return errUnless(a.Equal(b), errValue)
	}

	p := c.rules.planOf(a.Type())
	at.inMarshaler = at.inMarshaler || p.encodesItself
	switch a.Kind() {
	case reflect.Pointer:
		if a.Type() == reflect.TypeFor[*time.Location]() { // Its fields depend on when it was loaded.
			return c.compareZones(a.Interface().(*time.Location), b.Interface().(*time.Location))
		}
		if at.inKey && c.isRoundTrip {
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

func errUnless(same bool, err error) error {
	if same {
		return nil
	}
	return err
}

func sameFloat(a, b float64) bool {
	bothNaN := math.IsNaN(a) && math.IsNaN(b)
	return bothNaN || math.Float64bits(a) == math.Float64bits(b)
}

// seen reports whether two pointers, slices or maps are identical, or have been visited before.
func (c *comparison) seen(a, b reflect.Value, at nesting) bool {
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

	if !c.beyondEncoder(at) {
		return false
	}
	c.references++
	if c.references > maxUntracked {
		if c.visited == nil {
			c.visited = make(map[visit]bool)
		}
		c.visited[v] = true
		c.visitOrder = append(c.visitOrder, v)
	}
	return false
}

// beyondEncoder reports whether the comparison is in a part that the encoder may not have read.
func (c *comparison) beyondEncoder(at nesting) bool {
	return at.inMarshaler || at.inSkipped || c.rules.Library == nil
}

func (c *comparison) compareHeld(a, b reflect.Value, at nesting) error {
	if a.Type() == b.Type() {
		return c.compare("", typeinfo.Addressable(a), typeinfo.Addressable(b), at)
	}
	return typeChange{a.Type(), b.Type()}
}

func (c *comparison) compareLists(a, b reflect.Value, at nesting) error {
	if a.Len() != b.Len() {
		return errLength
	}
	if a.Type().Elem().Kind() == reflect.Uint8 {
		return errUnless(bytes.Equal(a.Bytes(), b.Bytes()), errValue)
	}
	for i := range a.Len() {
		if err := c.compare("[]", a.Index(i), b.Index(i), at); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) compareStructs(a, b reflect.Value, p *plan, at nesting) error {
	x, y := a.Addr().UnsafePointer(), b.Addr().UnsafePointer()
	switch p.standard {
	case typeinfo.Time:
		return c.compareTimes(*(*time.Time)(x), *(*time.Time)(y), at)
	case typeinfo.BigInt:
		return errUnless((*big.Int)(x).Cmp((*big.Int)(y)) == 0, errValue)
	case typeinfo.BigRat:
		return errUnless((*big.Rat)(x).Cmp((*big.Rat)(y)) == 0, errValue)
	case typeinfo.BigFloat:
		f, g := (*big.Float)(x), (*big.Float)(y)
		sameNumber := f.Cmp(g) == 0 && f.Signbit() == g.Signbit()
		return errUnless(sameNumber && f.Prec() == g.Prec() && f.Mode() == g.Mode(), errValue)
	}

	// Other goroutines may be changing a, so its unencoded parts are read under its mutexes.
	for _, i := range p.locks {
		if lock := a.Field(i); lock.Kind() == reflect.Pointer && !lock.IsNil() && b.Field(i).IsNil() {
			c.lostHandles = true
		}
		if !c.beyondEncoder(at) {
			continue
		}
		unlock, ok := typeinfo.TryLock(typeinfo.MutexIn(a.Field(i)))
		if !ok {
			return errLocked
		}
		defer unlock()
	}

	for _, f := range p.fields {
		fieldA := typeinfo.Accessible(a.Field(f.index))
		fieldB := typeinfo.Accessible(b.Field(f.index))
		if err := c.compareFields(f, fieldA, fieldB, at); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) compareFields(f field, a, b reflect.Value, at nesting) error {
	if f.mayBeDropped && !at.inMarshaler {
		return nil
	}
	if !f.skipped && !at.inSkipped {
		return c.compare(f.pathStep, a, b, at)
	}
	if holdsHandle(a) {
		if !a.IsZero() && b.IsZero() {
			c.lostHandles = true
		}
		return nil
	}

	// If the codec is known to have skipped this field, that explains any difference in it.
	knownSkipped := !c.beyondEncoder(at)
	at.inSkipped = true
	err := c.compare(f.pathStep, a, b, at)
	if err != nil && knownSkipped {
		return typeinfo.PrefixPath(f.pathStep, f.errSkipped)
	}
	return err
}

// holdsHandle reports whether v is a handle, or an interface with one in it.
func holdsHandle(v reflect.Value) bool {
	if v.Kind() == reflect.Interface && !v.IsNil() && typeinfo.IsHandle(v.Elem().Type()) {
		return true
	}
	return typeinfo.IsHandle(v.Type())
}

func (c *comparison) compareZones(a, b *time.Location) error {
	if a.String() != b.String() {
		return errZone
	}
	now := time.Now()
	return c.compareTimes(now.In(a), now.In(b), nesting{})
}

func (c *comparison) compareTimes(a, b time.Time, at nesting) error {
	_, offsetA := a.Zone()
	_, offsetB := b.Zone()
	if !a.Round(0).Equal(b.Round(0)) {
		return errValue
	}
	if at.inKey && offsetA == offsetB && a.Location() != b.Location() {
		return errKeyZone
	}
	return errUnless(offsetA == offsetB && c.keepsZone(a.Location(), b.Location()), errZone)
}

// keepsZone reports whether a time in zone a may come back in zone b, given equal offsets. A zone's
// name matters because its rules determine the offset at other dates.
func (c *comparison) keepsZone(a, b *time.Location) bool {
	switch {
	case a == time.UTC:
		return b == time.UTC
	case !c.rules.ZoneNames, a == time.Local, a.String() == "":
		return true
	}
	return a.String() == b.String()
}
