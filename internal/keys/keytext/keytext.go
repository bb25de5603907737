// Package keytext turns cache keys into the text that names them in Redis. Unless a KeyFunc makes
// the text, different keys of one type always have different texts.
//
// Start with [Encoder], which every cache has. format.go describes key types so that programs can
// compare them, results.go matches a batch loader's results to keys by text, and strings.go finds
// the strings in a key for package follow.
package keytext

import (
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"unsafe"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/deepcopy"
)

// A part is a whole key, or one field of a struct key. A part is read by its offset and not through
// reflect, which keeps the key off the heap.
type part struct {
	kind   reflect.Kind // The kind is String, Int64, Uint64 or Array, whatever the size.
	size   uintptr
	offset uintptr
}

// An Encoder turns keys of type K into text.
type Encoder[K comparable] struct {
	keyFunc  func(K) string
	isString bool
	integer  part // The size of integer is 0 unless the whole key is an integer.
	parts    []part
}

// New returns an Encoder that calls keyFunc or, if keyFunc is nil, writes the key's own fields.
func New[K comparable](keyFunc func(K) string) (Encoder[K], error) {
	t := reflect.TypeFor[K]()
	e := Encoder[K]{keyFunc: keyFunc}
	switch whole, ok := partOf(t, 0); {
	case keyFunc != nil:
	case whole.kind == reflect.String:
		e.isString = true
	case ok:
		e.parts = []part{whole}
		if whole.kind != reflect.Array {
			e.integer = whole
		}
	case t.Kind() != reflect.Struct:
		return e, fmt.Errorf("key type %v is not a string, an integer, [16]byte or a flat struct of those", t)
	default:
		for _, field := range Fields(t) {
			p, ok := partOf(field.Type, field.Offset)
			if !ok {
				return e, fmt.Errorf("field %s of key type %v is a %v, not a string, an integer or [16]byte", field.Name, t, field.Type)
			}
			e.parts = append(e.parts, p)
		}
	}
	return e, nil
}

// Fields returns the fields of a struct type that are part of a key, which are all but the blank.
func Fields(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool { return f.Name == "_" })
}

// partOf describes a value of type t, and reports whether an Encoder can write it.
func partOf(t reflect.Type, offset uintptr) (p part, ok bool) {
	p = part{t.Kind(), t.Size(), offset}
	switch zero := reflect.Zero(t); {
	case zero.CanInt():
		p.kind = reflect.Int64
	case zero.CanUint():
		p.kind = reflect.Uint64
	case p.kind == reflect.Array:
		return p, t.Len() == 16 && t.Elem().Kind() == reflect.Uint8
	default:
		return p, p.kind == reflect.String
	}
	return p, true
}

// IsInteger reports whether a key's text is one integer.
func (e *Encoder[K]) IsInteger() bool { return e.integer.size > 0 }

// Integer returns an integer key in two's complement. IsInteger must be true.
func (e *Encoder[K]) Integer(key K) uint64 { return e.integer.widen(unsafe.Pointer(&key)) }

// Text returns key's text. The text may be built in buf, and is then valid only until buf is used
// again. Text fails only if the KeyFunc panics.
func (e *Encoder[K]) Text(buf []byte, key K) (string, error) {
	switch {
	case e.isString:
		return *(*string)(unsafe.Pointer(&key)), nil
	case e.keyFunc != nil:
		return e.callKeyFunc(key)
	}
	for i, p := range e.parts {
		if i > 0 {
			buf = append(buf, ':')
		}
		at := unsafe.Add(unsafe.Pointer(&key), p.offset)
		switch p.kind {
		case reflect.Int64:
			buf = strconv.AppendInt(buf, int64(p.widen(at)), 10)
		case reflect.Uint64:
			buf = strconv.AppendUint(buf, p.widen(at), 10)
		case reflect.Array:
			buf = hex.AppendEncode(buf, (*[16]byte)(at)[:])
		default:
			buf = appendEscaped(buf, *(*string)(at))
		}
	}
	return unsafe.String(unsafe.SliceData(buf), len(buf)), nil
}

func (e *Encoder[K]) callKeyFunc(key K) (_ string, err error) {
	defer safecall.Recover(&err)
	return e.keyFunc(key), nil
}

// Detach returns a key that shares no memory with the given one, for work that may outlast its
// caller. A web framework's strings can point into a buffer that the next request overwrites.
// text is a copy of the key's text, which a string key can use as it is.
func (e *Encoder[K]) Detach(key K, text string) K {
	switch {
	case e.isString:
		return *(*K)(unsafe.Pointer(&text))
	case e.IsInteger():
		return key
	}
	key, _ = deepcopy.With(deepcopy.Detached, key)
	return key
}

// widen reads the integer at a part's address as 64 bits.
func (p part) widen(at unsafe.Pointer) (n uint64) {
	switch p.size {
	case 8:
		return *(*uint64)(at)
	case 4:
		n = uint64(*(*uint32)(at))
	case 2:
		n = uint64(*(*uint16)(at))
	default:
		n = uint64(*(*uint8)(at))
	}
	if p.kind == reflect.Int64 { // Extend the sign.
		unused := 64 - 8*p.size
		return uint64(int64(n<<unused) >> unused)
	}
	return n
}

// appendEscaped appends s with its colons escaped, so that they are not taken for separators.
func appendEscaped(buf []byte, s string) []byte {
	for i := range len(s) {
		if s[i] == ':' || s[i] == '\\' {
			buf = append(buf, '\\')
		}
		buf = append(buf, s[i])
	}
	return buf
}
