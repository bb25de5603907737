package follow

import (
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/keys/keytext"
)

// A keyReader builds the keys of a Keys rule from rows. It reads one column for each part of K.
type keyReader[K comparable] struct {
	parts   []reflect.StructField // The parts are the fields of a struct, or else K itself.
	columns []source.KeyColumn
}

func newKeyReader[K comparable](columns []string) (r keyReader[K], _ error) {
	t := reflect.TypeFor[K]()
	r.parts = []reflect.StructField{{Type: t}}
	if t.Kind() == reflect.Struct {
		r.parts = keytext.Fields(t)
	}

	for _, part := range r.parts {
		if kindOf(part.Type) == source.Other {
			return r, fmt.Errorf("a column cannot be read into %v, in a key of type %v: use KeysFunc", part.Type, t)
		}
	}
	if len(columns) != len(r.parts) {
		return r, fmt.Errorf("it names %d columns, and a key of type %v takes %d", len(columns), t, len(r.parts))
	}
	for i, part := range r.parts {
		column := source.KeyColumn{Name: columns[i], Kind: kindOf(part.Type), GoType: part.Type.String()}
		r.columns = append(r.columns, column)
	}
	return r, nil
}

func kindOf(t reflect.Type) source.Kind {
	switch zero := reflect.Zero(t); {
	case zero.CanInt() || zero.CanUint():
		return source.Integer
	case t.Kind() == reflect.String:
		return source.Text
	case t.Kind() == reflect.Bool:
		return source.Bool
	case t.Kind() == reflect.Array && t.Len() == 16 && t.Elem().Kind() == reflect.Uint8:
		return source.UUID
	}
	return source.Other
}

// read returns a row's key. A char(n) column is padded with spaces, and a query finds it with or
// without them, so a key with trailing spaces is also returned without them.
func (r keyReader[K]) read(row Row) ([]K, error) {
	keys := make([]K, 2)
	for i, column := range r.columns {
		value, part := row.value(column.Name), r.parts[i]
		if value.Null || !value.Known {
			continue
		}
		if column.Kind == source.Text {
			// Row.Text records an inexact column. Only the string parts of a key have variants.
			value.Text = row.Text(column.Name)
		}
		for k, text := range [...]string{value.Text, strings.TrimRight(value.Text, " ")} {
			// Reach the field by its address, since it may be unexported.
			address := unsafe.Add(unsafe.Pointer(&keys[k]), part.Offset)
			if !parse(reflect.NewAt(part.Type, address).Elem(), text) {
				return nil, fmt.Errorf("a value of column %q does not fit %v", column.Name, part.Type)
			}
		}
	}
	return slices.Compact(keys), nil
}

// parse sets one part of a key from a column's text, and reports whether the text was valid.
func parse(into reflect.Value, text string) bool {
	switch {
	case into.Kind() == reflect.String:
		into.SetString(text)
		return true
	case into.CanInt():
		n, err := strconv.ParseInt(text, 10, into.Type().Bits())
		into.SetInt(n)
		return err == nil
	case into.CanUint():
		n, err := strconv.ParseUint(text, 10, into.Type().Bits())
		into.SetUint(n)
		return err == nil
	case into.Kind() == reflect.Bool:
		b, err := strconv.ParseBool(text)
		into.SetBool(b)
		return err == nil
	}

	// The part is a [16]byte, whose text is a UUID or hexadecimal bytes.
	bytes, err := hex.DecodeString(strings.ReplaceAll(strings.TrimPrefix(text, `\x`), "-", ""))
	copy(into.Bytes(), bytes)
	return err == nil && len(bytes) == into.Len()
}
