package msgpack

// This file has the coders for structs whose marshaler loses details that their fields keep, such
// as NULL apart from "", a decimal's scale or a time's zone. Writing the fields is safe only if the
// marshaler does not encrypt or mask them, which showsPlainly checks for each value.

import (
	"database/sql/driver"
	"encoding"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/typeinfo"
)

var (
	errWriteOnly   = errors.New("codec: its type has MarshalText, which may mask its fields, but no UnmarshalText")
	errMayBeMasked = errors.New("codec: its fields are unexported, and its marshaler may encrypt or mask them")
)

// textStructCoder returns the coder of a struct with a MarshalText. It writes the fields if the
// text shows them plainly, and otherwise the text.
func (b builder) textStructCoder(t reflect.Type) coder {
	var fields coder
	if typeinfo.Standard(t) == typeinfo.Time {
		fields = standardCoder(typeinfo.Time)
	} else {
		fields = b.structCoder(t)
	}
	canReadText := reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())

	write := func(e *encoder, v reflect.Value) error {
		switch {
		case showsPlainly(v, typeinfo.ByText):
			return fields.write(e, v)
		case !canReadText:
			return errWriteOnly
		}
		return textCoder.write(e, v)
	}
	read := func(d *decoder, v reflect.Value) error {
		first := d.peek()
		if msgpcode.IsString(first) && canReadText && !d.unchecked {
			return textCoder.read(d, v)
		}
		if err := fields.read(d, v); err != nil {
			return err
		}
		if d.unchecked && (msgpcode.IsBin(first) || !showsPlainly(v, typeinfo.ByText)) {
			return ErrUnchecked
		}
		return nil
	}
	return guardMarshaler(t, coder{write, read})
}

// wrapperMarshalers can be written in place of a wrapper's fields, because they write a string. A
// driver.Valuer cannot: its result is written as an array, which a reader would take for fields.
var wrapperMarshalers = map[typeinfo.Encoding]coder{typeinfo.ByGob: gobCoder, typeinfo.ByJSON: jsonCoder}

// wrapperCoder returns the coder of a generic struct whose fields are all unexported. It writes the
// fields as an array if the struct's marshaler shows them plainly, and else uses the marshaler.
func (b builder) wrapperCoder(t reflect.Type) coder {
	fallback := typeinfo.FallbackEncoding(t)
	marshaler, canUseMarshaler := wrapperMarshalers[fallback]
	marshaler = guardMarshaler(t, marshaler)
	mayBeMasked := func(v reflect.Value) bool { return !isZero(v) && !showsPlainly(v, fallback) }

	plan := structPlan{asArray: true}
	for _, f := range dataFields(t) {
		planned := &field{Field: typeinfo.Field{Index: f.Index}, coder: b.coder(f.Type), pathStep: "." + f.Name, unexported: true}
		plan.fields = append(plan.fields, planned)
	}

	write := func(e *encoder, v reflect.Value) error {
		switch {
		case !mayBeMasked(v):
			return plan.write(e, v)
		case canUseMarshaler:
			return marshaler.write(e, v)
		}
		return errMayBeMasked
	}
	read := func(d *decoder, v reflect.Value) error {
		if canUseMarshaler && !d.unchecked && msgpcode.IsString(d.peek()) {
			return marshaler.read(d, v)
		}
		err := plan.readArray(d, v)
		if err == nil && d.unchecked && mayBeMasked(v) {
			return ErrUnchecked
		}
		return err
	}
	return coder{write, read}
}

func dataFields(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(slices.Collect(t.Fields()), typeinfo.Ignored)
}

// showsPlainly reports whether the given marshaler of struct v shows all of v's data unchanged. It
// can tell only for a wrapper around one payload, such as a nullable or optional value.
func showsPlainly(v reflect.Value, marshaler typeinfo.Encoding) bool {
	payload, isWrapper := payloadOf(v)
	if !isWrapper {
		return false
	}
	if isZero(payload) {
		return true
	}

	receiver := v.Addr().Interface()
	switch marshaler {
	case typeinfo.ByText:
		text, err := receiver.(encoding.TextMarshaler).MarshalText()
		return err == nil && isTextOf(payload, string(text))
	case typeinfo.ByJSON:
		text, err := json.Marshal(receiver)
		return err == nil && isJSONOf(payload, string(text))
	case typeinfo.BySQL:
		column, err := receiver.(driver.Valuer).Value()
		return err == nil && column != nil && isColumnOf(payload, column)
	}
	return false
}

// payloadOf returns the one field that holds all of struct v's data. The struct may also have a
// flag that says whether the payload is set.
func payloadOf(v reflect.Value) (payload reflect.Value, ok bool) {
	if typeinfo.Standard(v.Type()) == typeinfo.Time {
		return viewAs(typeinfo.Time, v), true
	}
	fields := dataFields(v.Type())
	if flag := slices.IndexFunc(fields, isFlag); flag >= 0 && len(fields) == 2 {
		fields = slices.Delete(fields, flag, flag+1)
	}
	if len(fields) != 1 {
		return payload, false
	}

	payload = typeinfo.Accessible(v.Field(fields[0].Index[0]))
	_, hasText := payload.Addr().Interface().(encoding.TextMarshaler)
	if fields[0].Anonymous && payload.Kind() == reflect.Struct && !hasText {
		return payloadOf(payload) // An embedded struct such as sql.NullString is itself a wrapper.
	}
	return payload, true
}

func isFlag(f reflect.StructField) bool {
	return f.Type == reflect.TypeFor[bool]() && (f.Name == "Valid" || !f.IsExported())
}

// isTextOf reports whether text is v written plainly. It does not call v's String method, which may
// itself mask v.
func isTextOf(v reflect.Value, text string) bool {
	if marshaler, ok := v.Addr().Interface().(encoding.TextMarshaler); ok {
		plain, err := marshaler.MarshalText()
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

// isColumnOf reports whether column, the result of a driver.Valuer, is v itself or v's JSON.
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
