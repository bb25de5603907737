package msgpack

import (
	"cmp"
	"encoding/json"
	"errors"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/corral/corral/internal/value/typeinfo"
)

// These limit the types that data can name. Package reflect never frees a type that it has made,
// and one byte of data can stand for an entire zero array.
const (
	maxTypeName   = 128
	maxTypes      = 4096
	maxArrayBytes = 256
)

var errTypeName = errors.New("codec: the data names a type that is unknown, or one type too many")

// leafTypes are the types that every program has. A portable name is the name of a leaf, or is
// composed from those as in Go: "[]int", "*string", "[16]uint8", "map[string][]any".
var leafTypes = map[string]reflect.Type{
	"any": reflect.TypeFor[any](), "bool": reflect.TypeFor[bool](), "string": reflect.TypeFor[string](),
	"int": reflect.TypeFor[int](), "int8": reflect.TypeFor[int8](), "int16": reflect.TypeFor[int16](),
	"int32": reflect.TypeFor[int32](), "int64": reflect.TypeFor[int64](),
	"uint": reflect.TypeFor[uint](), "uint8": reflect.TypeFor[uint8](), "uint16": reflect.TypeFor[uint16](),
	"uint32": reflect.TypeFor[uint32](), "uint64": reflect.TypeFor[uint64](), "uintptr": reflect.TypeFor[uintptr](),
	"float32": reflect.TypeFor[float32](), "float64": reflect.TypeFor[float64](),
	"complex64": reflect.TypeFor[complex64](), "complex128": reflect.TypeFor[complex128](),
	"time.Time": reflect.TypeFor[time.Time](), "time.Duration": reflect.TypeFor[time.Duration](),
	"json.Number": reflect.TypeFor[json.Number](), "json.RawMessage": reflect.TypeFor[json.RawMessage](),
	"big.Int": reflect.TypeFor[big.Int](), "net.IP": reflect.TypeFor[net.IP](),
	"netip.Addr": reflect.TypeFor[netip.Addr](), "netip.Prefix": reflect.TypeFor[netip.Prefix](),
}

// A namedType is a type that has a portable name.
type namedType struct {
	reflect.Type
	coder  *coder
	prefix []byte
}

var (
	byType typeinfo.Memo[reflect.Type, *namedType]
	byName = xsync.NewMap[string, *namedType]() // Data supplies these keys, so their number is limited.
)

// nameType returns t with its portable name, or nil if a reader could not rebuild t from a name.
func nameType(t reflect.Type) *namedType {
	return byType.Get(t, func(t reflect.Type) *namedType {
		if name := nameOf(t); parseType(name) == t {
			return newNamedType(name, t)
		}
		return nil
	})
}

// typeNamed returns the type with a portable name. It does not retain name.
func typeNamed(name []byte) (*namedType, error) {
	if named, known := byName.Load(unsafe.String(unsafe.SliceData(name), len(name))); known {
		return named, nil
	}
	if byName.Size() < maxTypes {
		if t := parseType(string(name)); t != nil {
			return newNamedType(string(name), t), nil
		}
	}
	return nil, errTypeName
}

func newNamedType(name string, t reflect.Type) *namedType {
	named := &namedType{Type: t, coder: cmp.Or(interfaceOnlyCoders[t], coderOf(t)), prefix: typePrefix(name)}
	byName.Store(name, named)
	return named
}

// nameOf returns t's portable name, with "?" in place of any part that has none.
func nameOf(t reflect.Type) string {
	for name, leaf := range leafTypes {
		if t == leaf {
			return name
		}
	}
	if t.Name() == "" {
		switch t.Kind() {
		case reflect.Pointer:
			return "*" + nameOf(t.Elem())
		case reflect.Slice:
			return "[]" + nameOf(t.Elem())
		case reflect.Array:
			return "[" + strconv.Itoa(t.Len()) + "]" + nameOf(t.Elem())
		case reflect.Map:
			return "map[" + nameOf(t.Key()) + "]" + nameOf(t.Elem())
		}
	}
	return "?"
}

// parseType returns the type with a portable name, or nil if the name is invalid. It makes no type
// until it has validated the entire name.
func parseType(name string) reflect.Type {
	if len(name) > maxTypeName {
		return nil
	}

	var wrap func(elem reflect.Type) reflect.Type
	head, elemName, hasBracket := strings.Cut(name, "]")
	switch {
	case strings.HasPrefix(name, "*"):
		elemName, wrap = name[1:], reflect.PointerTo
	case !hasBracket:
		return leafTypes[name]
	case head == "[":
		wrap = reflect.SliceOf
	case strings.HasPrefix(head, "map["):
		key := leafTypes[head[len("map["):]]
		if key == nil || !key.Comparable() {
			return nil
		}
		wrap = func(elem reflect.Type) reflect.Type { return reflect.MapOf(key, elem) }
	default: // Only an array is left, and its element must be a leaf.
		length, isArray := strings.CutPrefix(head, "[")
		n, err := strconv.Atoi(length)
		elem := leafTypes[elemName]
		isValid := isArray && err == nil && elem != nil
		if !isValid || n < 0 || n > maxArrayBytes/int(elem.Size()) {
			return nil
		}
		return reflect.ArrayOf(n, elem)
	}

	if elem := parseType(elemName); elem != nil {
		return wrap(elem)
	}
	return nil
}
