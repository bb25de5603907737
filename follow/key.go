package follow

import (
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unsafe"

	"github.com/corral/corral/follow/internal/source"
)

// A keyReader reads keys from rows, a column for each part of K.
type keyReader[K comparable] struct {
	parts   []reflect.StructField // K itself, unless that is a struct
	columns []source.KeyColumn
}

func newKeyReader[K comparable](columns []string) (r keyReader[K], _ error) {
	t := reflect.TypeFor[K]()
	if t.Kind() != reflect.Struct {
		r.parts = []reflect.StructField{{Type: t}}
	} else {
		for field := range t.Fields() {
			if field.Name != "_" {
				r.parts = append(r.parts, field)
			}
		}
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
		r.columns = append(r.columns, source.KeyColumn{Name: columns[i], Kind: kindOf(part.Type), GoType: part.Type.String()})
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

// read returns a row's key. char(n) is padded, and a query finds it either way, so a key with
// spaces at its end comes twice.
func (r keyReader[K]) read(row Row) ([]K, error) {
	keys := make([]K, 2)
	for i, column := range r.columns {
		value, part := row.value(column.Name), r.parts[i]
		if value.Null || !value.Known {
			continue
		}
		if column.Kind == source.Text {
			// Text notes an inexact column. Only a string needs that, as other parts have one
			// spelling.
			value.Text = row.Text(column.Name)
		}
		for k, text := range [...]string{value.Text, strings.TrimRight(value.Text, " ")} {
			// By address, as the field may be unexported.
			if !parse(reflect.NewAt(part.Type, unsafe.Add(unsafe.Pointer(&keys[k]), part.Offset)).Elem(), text) {
				return nil, fmt.Errorf("a value of column %q does not fit %v", column.Name, part.Type)
			}
		}
	}
	if keys[0] == keys[1] {
		return keys[:1], nil
	}
	return keys, nil
}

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
		is, err := strconv.ParseBool(text)
		into.SetBool(is)
		return err == nil
	}
	bytes, err := hex.DecodeString(strings.ReplaceAll(strings.TrimPrefix(text, `\x`), "-", ""))
	copy(into.Bytes(), bytes)
	return err == nil && len(bytes) == into.Len()
}
