package msgpack

import (
	"database/sql/driver"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"

	"github.com/corral/corral/internal/value/typeinfo"
)

// hidesNothing reports whether the marshaler of struct v, which is the one of the given form,
// shows all of v's data as it is. Only then may the codec write v's fields in its place. That can
// be known only of a wrapper around one payload, such as a nullable or an optional value.
func hidesNothing(v reflect.Value, form typeinfo.Form) bool {
	payload, isWrapper := payloadOf(v)
	if !isWrapper {
		return false
	}
	if isZero(payload) {
		return true
	}
	switch self := v.Addr().Interface(); form {
	case typeinfo.ByText:
		text, err := self.(encoding.TextMarshaler).MarshalText()
		return err == nil && isTextOf(payload, string(text))
	case typeinfo.ByJSON:
		text, err := json.Marshal(self)
		return err == nil && isJSONOf(payload, string(text))
	case typeinfo.BySQL:
		column, err := self.(driver.Valuer).Value()
		return err == nil && column != nil && isColumnOf(payload, column)
	}
	return false
}

// payloadOf returns the field that holds all of v's data, if v has no other but a flag for whether
// it is set.
func payloadOf(v reflect.Value) (payload reflect.Value, ok bool) {
	if typeinfo.Standard(v.Type()) == typeinfo.Time {
		return as(typeinfo.Time, v), true
	}
	fields := slices.DeleteFunc(slices.Collect(v.Type().Fields()), typeinfo.Ignored)
	if flag := slices.IndexFunc(fields, isFlag); flag >= 0 && len(fields) == 2 {
		fields = slices.Delete(fields, flag, flag+1)
	}
	if len(fields) != 1 {
		return payload, false
	}
	payload = typeinfo.Opened(v.Field(fields[0].Index[0]))
	if _, hasText := payload.Addr().Interface().(encoding.TextMarshaler); !hasText && fields[0].Anonymous && payload.Kind() == reflect.Struct {
		return payloadOf(payload)
	}
	return payload, true
}

func isFlag(f reflect.StructField) bool {
	return f.Type == reflect.TypeFor[bool]() && (f.Name == "Valid" || !f.IsExported())
}

// isTextOf reports whether text is the plain spelling of v. It does not ask a String method, which
// may be what masks v.
func isTextOf(v reflect.Value, text string) bool {
	if own, ok := v.Addr().Interface().(encoding.TextMarshaler); ok {
		plain, err := own.MarshalText()
		return err == nil && text == string(plain)
	}
	switch {
	case v.Kind() == reflect.Pointer:
		return !v.IsNil() && isTextOf(v.Elem(), text)
	case v.Kind() == reflect.String:
		return text == v.String()
	case v.Kind() == reflect.Bool:
		return text == strconv.FormatBool(v.Bool())
	case v.CanInt():
		return text == strconv.FormatInt(v.Int(), 10)
	case v.CanUint():
		return text == strconv.FormatUint(v.Uint(), 10)
	case v.CanFloat():
		number, err := strconv.ParseFloat(text, v.Type().Bits())
		return err == nil && number == v.Float()
	}
	return false
}

func isJSONOf(v reflect.Value, text string) bool {
	plain, err := json.Marshal(v.Interface())
	return err == nil && text == string(plain)
}

// isColumnOf reports whether column, which a driver.Valuer has returned, is v as it is.
func isColumnOf(v reflect.Value, column driver.Value) bool {
	if data, ok := column.([]byte); ok && isJSONOf(v, string(data)) {
		return true
	}
	if text, ok := column.(string); ok && isJSONOf(v, text) {
		return true
	}
	plain, err := driver.DefaultParameterConverter.ConvertValue(v.Interface())
	return err == nil && reflect.DeepEqual(plain, column)
}
