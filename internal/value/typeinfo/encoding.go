package typeinfo

import (
	"bytes"
	"database/sql"
	"database/sql/driver"
	"encoding/gob"
	"encoding/json"
	"io"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	vmsgpack "github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/base/safecall"
)

// An Encoding is the way in which the Msgpack codec writes the values of a type. Stored entries
// depend on it, so a type's Encoding must never change.
type Encoding uint8

// The last four encodings are fallbacks, for a struct that has no exported field and no marshaler
// that the library knows.
const (
	ByKind     Encoding = iota // The type is a predeclared scalar, a pointer, an interface or a container.
	ByFields                   // The struct's fields are written as LayoutOf says.
	ByLibrary                  // The library writes the value, by a marshaler or registered encoder if it has one.
	AsStandard                 // The value is written as the type that Standard returns.
	ByText                     // MarshalText writes the struct, unless its text only shows the fields as they are.

	ByUnexported // The struct is a generic wrapper, and its unexported fields are written.
	ByGob        // GobEncode writes the struct.
	ByJSON       // MarshalJSON writes the struct.
	BySQL        // The Value method of driver.Valuer writes the struct.
)

// These types of the standard library need special handling, mostly because their state is
// unexported.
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

// Standard returns the specially handled standard library type that t is, or nil. It also matches a
// struct that is defined from one, as in "type Day time.Time", and so lacks its methods.
func Standard(t reflect.Type) reflect.Type {
	if t == IP {
		return t
	}
	if i := slices.IndexFunc(standardStructs, t.ConvertibleTo); i >= 0 && t.Kind() == reflect.Struct {
		return standardStructs[i]
	}
	return nil
}

var encodings Memo[reflect.Type, Encoding]

// EncodingOf returns t's Encoding. Every type has one, even if Check refuses the type.
func EncodingOf(t reflect.Type) Encoding { return encodings.Get(t, chooseEncoding) }

// EncodesItself reports whether the Msgpack codec may use a marshaler or other special code for a
// t, in place of just writing its fields or elements.
func EncodesItself(t reflect.Type) bool {
	encoding := EncodingOf(t)
	return encoding != ByKind && encoding != ByFields
}

func chooseEncoding(t reflect.Type) Encoding {
	marshal, unmarshal := marshalerOf(t), unmarshalerOf(t)
	standard := Standard(t)
	isNamedScalar := t.PkgPath() != "" && !hasParts(t)

	encoding := ByKind
	switch {
	case standard == t:
		return AsStandard
	case marshal.in(msgpackFamily) || unmarshal.in(msgpackFamily):
		return ByLibrary
	case standard != nil && marshal == nil:
		encoding = AsStandard
	case standard == Time && marshal.in(textFamily):
		encoding = ByText
	case t.Kind() == reflect.Struct:
		encoding = structEncoding(t, marshal, unmarshal)
	case marshal != nil, unmarshal != nil, isBytes(t), isNamedScalar:
		return ByLibrary
	}
	if encoding != ByLibrary && hasRegisteredEncoder(t) {
		return ByLibrary
	}
	return encoding
}

func structEncoding(t reflect.Type, marshal, unmarshal *method) Encoding {
	switch {
	case marshal == nil && unmarshal == nil:
		return plainStructEncoding(t)
	case marshal.inheritedBy(t) && unmarshal.inheritedBy(t):
		// Inherited marshalers would write only the embedded field, so they are not used.
		if marshalText.declaredBy(t) {
			return ByText
		}
		return ByFields
	case t == reflect.TypeFor[url.URL]():
		return ByFields
	case marshal.in(textFamily) && fieldsCanReplaceText(t):
		return ByText
	}
	return ByLibrary
}

// plainStructEncoding returns the Encoding of a struct with no marshaler that the library knows.
func plainStructEncoding(t reflect.Type) Encoding {
	isInterned := func(f reflect.StructField) bool { return Msgpack.Writes(f) && msgpackTag(f.Tag).HasOption("intern") }
	if anyField(t, isInterned) {
		return ByLibrary
	}
	encoding := FallbackEncoding(t)
	isGeneric := strings.Contains(t.Name(), "[")
	if encoding != ByFields && isGeneric && canEncodeUnexported(t) {
		return ByUnexported // JSON would lose details of a wrapped decimal, time or any.
	}
	return encoding
}

// FallbackEncoding returns ByGob, ByJSON or BySQL if all the data of struct t is unexported and t
// has the matching pair of methods. Otherwise it returns ByFields.
func FallbackEncoding(t reflect.Type) Encoding {
	hasFields := anyField(t, func(f reflect.StructField) bool { return !Ignored(f) })
	switch {
	case !hasFields, anyField(t, Msgpack.Writes):
		return ByFields
	case implements[gob.GobEncoder](t) && implements[gob.GobDecoder](t):
		return ByGob
	case implements[json.Marshaler](t) && implements[json.Unmarshaler](t):
		return ByJSON
	case implements[driver.Valuer](t) && implements[sql.Scanner](t):
		return BySQL
	}
	return ByFields
}

// hasAnyMarshaler reports whether t has any of the methods by which the Msgpack codec can write it.
func hasAnyMarshaler(t reflect.Type) bool {
	hasFallback := implements[gob.GobEncoder](t) || implements[json.Marshaler](t) || implements[driver.Valuer](t)
	return hasFallback || hasLibraryMarshaler(t)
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

// hasRegisteredEncoder reports whether the program has registered an encoder for t with the
// library. The library has no way to ask, so this has it encode t's zero value, and checks whether
// the first bytes differ from what its default encoder writes.
func hasRegisteredEncoder(t reflect.Type) bool {
	kind := t.Kind()
	if t.PkgPath() == "" || kind == reflect.Interface || kind == reflect.Pointer || Msgpack.Endless(t) {
		return false
	}
	var layout Layout
	if kind == reflect.Struct {
		if layout = LayoutOf(t); layout.hasShadowed {
			return false // The library would log a warning if it were given t.
		}
	}

	var prefix prefixWriter
	_ = prefix.encodeZero(t) // The writer fails on purpose.
	d := vmsgpack.NewDecoder(&prefix.Buffer)
	first, err := d.PeekCode()
	switch {
	case hasLibraryMarshaler(t):
		return msgpcode.IsExt(first)
	case err != nil:
		return true
	case kind == reflect.Slice || kind == reflect.Map:
		return first != msgpcode.Nil
	case msgpcode.IsFixedArray(first) || first == msgpcode.Array16 || first == msgpcode.Array32:
		return kind != reflect.Array && !layout.taggedAsArray
	case kind == reflect.Array, !msgpcode.IsFixedMap(first) && first != msgpcode.Map16:
		return true
	}

	// The default encoder writes a struct as a map of its fields.
	count, _ := d.DecodeMapLen()
	key, err := d.DecodeString()
	unknownKey := err == nil && !hasKey(layout.libraryFields, key)
	return count > len(layout.libraryFields) || unknownKey
}

// A prefixWriter stops an encoder after its first Write, which for a struct is the first key.
type prefixWriter struct{ bytes.Buffer }

func (w *prefixWriter) Write(p []byte) (int, error) {
	n, _ := w.Buffer.Write(p)
	return n, io.ErrShortBuffer
}

func (w *prefixWriter) encodeZero(t reflect.Type) (err error) {
	defer safecall.Recover(&err)
	return vmsgpack.NewEncoder(w).EncodeValue(reflect.New(t).Elem())
}
