// Package keytext turns cache keys into the text that names them in Redis.
// Different keys of one type always give different text.
package keytext

import (
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
	"unsafe"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/deepcopy"
)

// A part is a key, or one field of it. Reading it by offset, and not through
// reflect, keeps the key off the heap.
type part struct {
	kind   reflect.Kind // String, Int64, Uint64 or Array
	size   uintptr
	offset uintptr
}

// An Encoder writes keys of type K.
type Encoder[K comparable] struct {
	custom   func(K) string
	isString bool
	integer  part // the whole key, if it is one
	parts    []part
}

// New returns an Encoder that uses custom or, if that is nil, K's own layout.
func New[K comparable](custom func(K) string) (Encoder[K], error) {
	t := reflect.TypeFor[K]()
	if custom != nil || t.Kind() == reflect.String {
		return Encoder[K]{custom: custom, isString: custom == nil}, nil
	}
	if p, ok := partOf(t, 0); ok {
		e := Encoder[K]{parts: []part{p}}
		if p.kind != reflect.Array {
			e.integer = p
		}
		return e, nil
	}
	if t.Kind() != reflect.Struct {
		return Encoder[K]{}, fmt.Errorf("key type %v is not a string, an integer, [16]byte or a flat struct of those", t)
	}
	var e Encoder[K]
	for field := range t.Fields() {
		if field.Name == "_" {
			continue
		}
		p, ok := partOf(field.Type, field.Offset)
		if !ok {
			return Encoder[K]{}, fmt.Errorf("field %s of key type %v is a %v, not a string, an integer or [16]byte", field.Name, t, field.Type)
		}
		e.parts = append(e.parts, p)
	}
	return e, nil
}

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

// Integer returns that integer, in two's complement.
func (e *Encoder[K]) Integer(key K) uint64 { return e.integer.widen(unsafe.Pointer(&key)) }

// Text returns key's text. It may be built in buf, and is then valid only until
// buf is used again. It fails only if the custom function panics.
func (e *Encoder[K]) Text(buf []byte, key K) (string, error) {
	switch {
	case e.isString:
		return *(*string)(unsafe.Pointer(&key)), nil
	case e.custom != nil:
		return e.customText(key)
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

func (e *Encoder[K]) customText(key K) (_ string, err error) {
	defer safecall.Recover(&err)
	return e.custom(key), nil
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
	if unused := 64 - 8*p.size; p.kind == reflect.Int64 {
		return uint64(int64(n<<unused) >> unused)
	}
	return n
}

// appendEscaped keeps a field's own colons from passing for separators.
func appendEscaped(buf []byte, s string) []byte {
	for i := range len(s) {
		if s[i] == ':' || s[i] == '\\' {
			buf = append(buf, '\\')
		}
		buf = append(buf, s[i])
	}
	return buf
}
