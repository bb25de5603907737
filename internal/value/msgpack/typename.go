package msgpack

import (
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
)

// reflect never frees a type that it has made, and a byte of data can stand for a whole zero array.
const (
	maxTypeName  = 128
	maxTypes     = 4096
	maxArraySize = 256
)

var errTypeName = errors.New("codec: the data names a type that is unknown, or one type too many")

// leafTypes are those that every program has. A name is one of theirs, or made from those
// as in Go: "[]int", "*string", "[16]uint8", "map[string][]any".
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

type namedType struct {
	reflect.Type
	coder *coder
	pair  []byte
}

var (
	byName = xsync.NewMap[string, *namedType]()
	byType = xsync.NewMap[reflect.Type, *namedType]() // nil for a type with no name
)

// nameType returns nil if a reader could not make t from a name.
func nameType(t reflect.Type) *namedType {
	named, known := byType.Load(t)
	if !known {
		if name := nameOf(t); parseType(name) == t {
			named = newNamedType(name, t)
		}
		byType.Store(t, named)
	}
	return named
}

// typeNamed does not keep name.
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
	named := &namedType{t, basicCoders[t], typePair(name)}
	if named.coder == nil {
		named.coder = coderOf(t)
	}
	byName.Store(name, named)
	return named
}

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

// parseType returns nil for what is no name. It makes no type before it knows that it is one.
func parseType(name string) reflect.Type {
	if len(name) > maxTypeName {
		return nil
	}
	var rest string
	var around func(elem reflect.Type) reflect.Type
	switch inside, after, closed := strings.Cut(name, "]"); {
	case strings.HasPrefix(name, "*"):
		rest, around = name[1:], reflect.PointerTo
	case !closed:
		return leafTypes[name]
	case inside == "[":
		rest, around = after, reflect.SliceOf
	case strings.HasPrefix(inside, "map["):
		key := leafTypes[inside[len("map["):]]
		if key == nil || !key.Comparable() {
			return nil
		}
		rest = after
		around = func(elem reflect.Type) reflect.Type { return reflect.MapOf(key, elem) }
	default: // an array, of a leaf only
		length, isArray := strings.CutPrefix(inside, "[")
		n, err := strconv.Atoi(length)
		elem := leafTypes[after]
		if !isArray || err != nil || elem == nil || n < 0 || n > maxArraySize/int(elem.Size()) {
			return nil
		}
		return reflect.ArrayOf(n, elem)
	}
	if elem := parseType(rest); elem != nil {
		return around(elem)
	}
	return nil
}
