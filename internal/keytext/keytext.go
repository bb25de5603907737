// Package keytext turns cache keys into the text that names them in Redis.
// Different keys of one type always give different text.
package keytext

import (
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
	"unsafe"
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
	parts    []part
}

// New returns an Encoder that uses custom or, if that is nil, K's own layout.
func New[K comparable](custom func(K) string) (Encoder[K], error) {
	t := reflect.TypeFor[K]()
	if custom != nil || t.Kind() == reflect.String {
		return Encoder[K]{custom: custom, isString: custom == nil}, nil
	}
	if p, ok := partOf(t, 0); ok {
		return Encoder[K]{parts: []part{p}}, nil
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

// Text returns key's text. It may be built in buf, and is then valid only until
// buf is used again.
func (e *Encoder[K]) Text(buf []byte, key K) string {
	switch {
	case e.isString:
		return *(*string)(unsafe.Pointer(&key))
	case e.custom != nil:
		return e.custom(key)
	}
	for i, p := range e.parts {
		if i > 0 {
			buf = append(buf, ':')
		}
		at := unsafe.Add(unsafe.Pointer(&key), p.offset)
		switch p.kind {
		case reflect.Int64:
			unused := 64 - 8*p.size
			buf = strconv.AppendInt(buf, int64(bits(at, p.size)<<unused)>>unused, 10)
		case reflect.Uint64:
			buf = strconv.AppendUint(buf, bits(at, p.size), 10)
		case reflect.Array:
			buf = hex.AppendEncode(buf, (*[16]byte)(at)[:])
		default:
			buf = appendEscaped(buf, *(*string)(at))
		}
	}
	return unsafe.String(unsafe.SliceData(buf), len(buf))
}

func bits(at unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 8:
		return *(*uint64)(at)
	case 4:
		return uint64(*(*uint32)(at))
	case 2:
		return uint64(*(*uint16)(at))
	}
	return uint64(*(*uint8)(at))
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
