// Package diff finds the first difference between two values. Package roundtrip uses it to compare
// a decoded value with the original. Its errors name paths and types, and never show a value. Read
// this file first; rules.go says which differences a codec is allowed, and how others are reported.
//
// A type's own Equal method is not used, because it may overlook what a caller can see: that of
// time.Time ignores the offset, and that of a decimal ignores the scale.
package diff

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strings"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

// maxDepth is deeper than the built-in codecs accept, and well within a stack.
const maxDepth = 1 << 16

// CheckRoundTrip takes pointers to a value and to its decoded encoding, and returns their first
// difference as a *Difference. lostHandles means that the original has unexported handles that the
// decoded value lacks, which is not a difference.
func (r *Rules) CheckRoundTrip(original, decoded any) (lostHandles bool, err error) {
	c := comparison{rules: r, isRoundTrip: true, visited: make(map[visit]bool)}
	err = c.compare("", reflect.ValueOf(original).Elem(), reflect.ValueOf(decoded).Elem(), nesting{})
	return c.lostHandles, err
}

// Compare returns the first difference between what a and b point to, as a *Difference.
func (r *Rules) Compare(a, b any) error {
	c := comparison{rules: r, visited: make(map[visit]bool)}
	return c.compare("", reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem(), nesting{})
}

// A comparison holds the state of one CheckRoundTrip or Compare.
type comparison struct {
	rules       *Rules
	isRoundTrip bool
	lostHandles bool
	depth       int
	visited     map[visit]bool
	visitOrder  []visit // visitOrder lets match undo the visits of a candidate that failed.
}

// A visit is a pair of pointers, slices or maps that have been compared, or are being compared.
type visit struct {
	a, b   unsafe.Pointer
	length int
	t      reflect.Type
	at     nesting
}

// A nesting describes what encloses the values that are being compared.
type nesting struct {
	inMarshaler bool // The values are inside a type that encodes itself.
	inSkipped   bool // The values are inside a field that the codec does not write.
	inKey       bool // The values are in a part of a map key that the map compares with ==.
}

// compare compares two addressable values of one type. It adds step to the path of a difference.
func (c *comparison) compare(step string, a, b reflect.Value, at nesting) error {
	if c.depth == maxDepth {
		return typeinfo.PrefixPath(step, errTooDeep)
	}
	c.depth++
	err := c.compareByKind(a, b, at)
	c.depth--
	return typeinfo.PrefixPath(step, err)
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

	at.inMarshaler = at.inMarshaler || c.rules.encodesItself(a.Type())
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
		if a.Elem().Type() != b.Elem().Type() {
			return fmt.Errorf("the %v %w a %v", a.Elem().Type(), errOtherType, b.Elem().Type())
		}
		return c.compare("", typeinfo.Addressable(a.Elem()), typeinfo.Addressable(b.Elem()), at)
	case reflect.Map:
		return c.compareMaps(a, b, at)
	case reflect.Struct:
		return c.compareStructs(a, b, at)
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
	v := visit{a: a.UnsafePointer(), b: b.UnsafePointer(), t: a.Type(), at: at}
	if a.Kind() == reflect.Slice {
		v.length = a.Len()
		if v.length != b.Len() {
			return false
		}
	}
	if v.a == v.b || c.visited[v] {
		return true
	}
	if c.beyondEncoder(at) { // The parts that the encoder has finished cannot have a cycle.
		c.visited[v] = true
		c.visitOrder = append(c.visitOrder, v)
	}
	return false
}

// beyondEncoder reports whether the comparison is in a part that the encoder may not have read.
func (c *comparison) beyondEncoder(at nesting) bool {
	return at.inMarshaler || at.inSkipped || c.rules.Library == nil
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

func (c *comparison) compareStructs(a, b reflect.Value, at nesting) error {
	x, y := a.Addr().UnsafePointer(), b.Addr().UnsafePointer()
	switch typeinfo.Standard(a.Type()) {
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
	for i := range a.NumField() {
		lock := a.Field(i)
		if !typeinfo.IsLock(lock.Type()) {
			continue
		}
		if lock.Kind() == reflect.Pointer && !lock.IsNil() && b.Field(i).IsNil() {
			c.lostHandles = true
		}
		if !c.beyondEncoder(at) {
			continue
		}
		unlock, ok := typeinfo.TryLock(typeinfo.MutexIn(lock))
		if !ok {
			return errLocked
		}
		defer unlock()
	}

	for _, f := range c.rules.fieldsOf(a.Type()) {
		if err := c.compareField(f, a, b, at); err != nil {
			return typeinfo.PrefixPath("."+f.Name, err)
		}
	}
	return nil
}

func (c *comparison) compareField(f field, structA, structB reflect.Value, at nesting) error {
	// A message that uses protobuf's opaque API keeps all its data in fields with this prefix.
	isMessageData := strings.HasPrefix(f.Name, "xxx_hidden_")
	if f.skipped && c.rules.AllowSkipped && !at.inMarshaler && !isMessageData {
		return nil
	}
	a := typeinfo.Accessible(structA.Field(f.Index[0]))
	b := typeinfo.Accessible(structB.Field(f.Index[0]))
	if !f.skipped && !at.inSkipped {
		return c.compare("", a, b, at)
	}
	if holdsHandle(a) {
		c.lostHandles = c.lostHandles || !a.IsZero() && b.IsZero()
		return nil
	}

	// If the codec is known to have skipped this field, that explains any difference in it.
	knownSkipped := !c.beyondEncoder(at)
	at.inSkipped = true
	if err := c.compare("", a, b, at); err == nil || !knownSkipped {
		return err
	}
	if typeinfo.IsMessage(structA.Type()) {
		return errInMessage
	}
	return errUnexported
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
