package typeinfo

import (
	"database/sql"
	"database/sql/driver"
	"encoding/gob"
	"encoding/json"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Form is the way in which the Msgpack codec carries the values of a type.
type Form uint8

// The forms. Stored entries depend on which a type has.
const (
	ByKind     Form = iota // a predeclared scalar, or a pointer, interface, slice, array or map
	ByFields               // a struct, as LayoutOf says
	ByLibrary              // as the msgpack library would, which finds marshalers and registered encoders
	AsStandard             // as the type that Standard returns
	ByText                 // by its MarshalText, or by its fields where that text shows them as they are

	// These are for structs that show no field, and have methods that msgpack does not know.
	ByContents // a generic wrapper of the program's own types: its unexported fields
	ByGob
	ByJSON
	BySQL // driver.Valuer and sql.Scanner
)

// Types of the standard library that keep their state hidden.
var (
	Time     = reflect.TypeFor[time.Time]()
	Userinfo = reflect.TypeFor[url.Userinfo]()
	BigInt   = reflect.TypeFor[big.Int]()
	BigRat   = reflect.TypeFor[big.Rat]()
	BigFloat = reflect.TypeFor[big.Float]()
	IP       = reflect.TypeFor[net.IP]()

	standardStructs = []reflect.Type{
		Time, Userinfo, BigInt, BigRat, BigFloat,
		reflect.TypeFor[netip.Addr](), reflect.TypeFor[netip.AddrPort](), reflect.TypeFor[netip.Prefix](),
	}
)

// Standard returns the one of those types that t is, or is defined from, or else nil.
// A defined type has the fields but not the methods.
func Standard(t reflect.Type) reflect.Type {
	if t == IP {
		return t
	}
	if i := slices.IndexFunc(standardStructs, t.ConvertibleTo); i >= 0 && t.Kind() == reflect.Struct {
		return standardStructs[i]
	}
	return nil
}

// lastResorts are the pairs of methods that msgpack does not know, best first.
var lastResorts = []struct {
	form        Form
	write, read reflect.Type
}{
	{ByGob, reflect.TypeFor[gob.GobEncoder](), reflect.TypeFor[gob.GobDecoder]()},
	{ByJSON, reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler]()},
	{BySQL, reflect.TypeFor[driver.Valuer](), reflect.TypeFor[sql.Scanner]()},
}

var forms sync.Map // reflect.Type to Form

// FormOf returns t's form. Every type has one, even if Check refuses it.
func FormOf(t reflect.Type) Form {
	known, ok := forms.Load(t)
	if !ok {
		known, _ = forms.LoadOrStore(t, chooseForm(t))
	}
	return known.(Form)
}

func chooseForm(t reflect.Type) Form {
	marshal := choose(t, marshalers)
	unmarshal := choose(t, unmarshalers)
	var form Form
	switch standard := Standard(t); {
	case standard == t:
		return AsStandard
	case marshal.is(formMsgpack) || unmarshal.is(formMsgpack):
		return ByLibrary
	case standard != nil && marshal == nil:
		form = AsStandard
	case standard == Time && marshal.is(formText):
		form = ByText
	case t.Kind() == reflect.Struct:
		form = structForm(t, marshal, unmarshal)
	case marshal != nil || unmarshal != nil || isBytes(t) || t.PkgPath() != "" && !hasParts(t):
		return ByLibrary
	}
	if form != ByLibrary && registered(t) {
		return ByLibrary
	}
	return form
}

func structForm(t reflect.Type, marshal, unmarshal *method) Form {
	switch {
	case marshal == nil && unmarshal == nil:
	case marshal.inherited(t) && unmarshal.inherited(t): // they would stand for one field alone
		if declaresText(t) {
			return ByText
		}
		return ByFields
	case t == reflect.TypeFor[url.URL]():
		return ByFields
	case marshal.is(formText) && showsAll(t):
		return ByText
	default:
		return ByLibrary
	}
	for field := range t.Fields() {
		if Msgpack.Writes(field) && msgpackTag(field.Tag).HasOption("intern") {
			return ByLibrary
		}
	}
	form := LastResort(t)
	if form != ByFields && strings.Contains(t.Name(), "[") && wrapsPlainly(t) {
		return ByContents // JSON would lose what a decimal, a time or an any in it holds
	}
	return form
}

// LastResort returns the form of a struct that has no methods which msgpack knows.
func LastResort(t reflect.Type) Form {
	hidden := false
	for field := range t.Fields() {
		if Msgpack.Writes(field) {
			return ByFields
		}
		hidden = hidden || !Ignored(field)
	}
	for _, pair := range lastResorts {
		if p := reflect.PointerTo(t); hidden && p.Implements(pair.write) && p.Implements(pair.read) {
			return pair.form
		}
	}
	return ByFields
}

// EncodesItself reports whether the Msgpack codec may write a t other than by its parts.
func EncodesItself(t reflect.Type) bool {
	form := FormOf(t)
	return form != ByKind && form != ByFields
}

// hasMarshaler reports whether t has a method that encodes it, in any of the ways that the
// Msgpack codec can use.
func hasMarshaler(t reflect.Type) bool {
	for _, pair := range lastResorts {
		if reflect.PointerTo(t).Implements(pair.write) {
			return true
		}
	}
	return marshalsItself(t)
}

func isBytes(t reflect.Type) bool {
	return (t.Kind() == reflect.Slice || t.Kind() == reflect.Array) && t.Elem().Kind() == reflect.Uint8
}

func hasParts(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Array, reflect.Map, reflect.Struct:
		return true
	}
	return false
}
