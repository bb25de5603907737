package diff

import (
	"errors"
	"reflect"
	"sync"

	"github.com/corral/corral/internal/value/typeinfo"
)

// Rules say which differences a codec is allowed to make. The zero value allows the fewest. Fields
// tagged `msgpack:"-"`, unexported handles and monotonic clock readings are never compared.
type Rules struct {
	// Library says which fields the codec skips. It is nil for an unknown codec.
	Library *typeinfo.Library
	// AllowSkipped means that skipped fields are not compared, except inside a type that encodes
	// itself, whose marshaler must restore all of it.
	AllowSkipped bool
	// EncodesItself reports whether the codec may use a marshaler for a type. It may be nil.
	EncodesItself func(reflect.Type) bool
	// ZoneNames means that a time must keep its named zone, and not just its offset.
	ZoneNames bool

	fields typeinfo.Memo[reflect.Type, []field]
}

// A field is a part of a struct's data.
type field struct {
	reflect.StructField
	skipped bool // The codec does not write the field.
}

func (r *Rules) fieldsOf(t reflect.Type) []field {
	return r.fields.Get(t, func(t reflect.Type) (fields []field) {
		for f := range t.Fields() {
			isSync := typeinfo.IsLock(f.Type) || f.Type == reflect.TypeFor[sync.Once]()
			if isSync || typeinfo.Ignored(f) || typeinfo.IsMessageBookkeeping(t, f) {
				continue
			}
			written := f.IsExported()
			if r.Library != nil {
				written = r.Library.Writes(f)
			}
			fields = append(fields, field{f, !written})
		}
		return fields
	})
}

func (r *Rules) encodesItself(t reflect.Type) bool {
	return r.EncodesItself != nil && r.EncodesItself(t)
}

// A Difference is the error that a comparison returns. Its Path leads to the part that differs.
type Difference = typeinfo.PathError

// These are the reasons for a Difference.
var (
	errValue      = errors.New("it comes back with another value")
	errNil        = errors.New("it comes back nil")
	errNotNil     = errors.New("it is nil, and does not come back so")
	errLength     = errors.New("it comes back with another length")
	errKey        = errors.New("it comes back without one of its keys")
	errZone       = errors.New("it comes back in another time zone")
	errKeyZone    = errors.New("it has a key whose time comes back with another *time.Location, so look-ups would miss it")
	errKeyPointer = errors.New("it has a key with a pointer, which comes back as another, so look-ups would miss it")
	errOtherType  = errors.New("in this interface comes back as")
	errLocked     = errors.New("it is locked, so it cannot be compared")
	errTooDeep    = errors.New("it is nested too deep to compare")
	errUnexported = errors.New("it is unexported, and may be a secret")
	errInMessage  = errors.New("it is an unexported field of a protobuf message")
)

// Remedy returns advice for the log, on how to change the part of a value that err is about so that
// the Msgpack codec can store it.
func Remedy(err error) string {
	const orDrop = ", or tag the field `msgpack:\"-\"` if it may be dropped"
	switch {
	case errors.Is(err, errOtherType):
		return "declare it with its own type in place of the interface, or register that type with msgpack.RegisterExt"
	case errors.Is(err, errUnexported):
		return "export the field, give its struct MarshalBinary and UnmarshalBinary" + orDrop
	case errors.Is(err, errInMessage):
		return "use the codec of package codec/protobuf"
	case errors.Is(err, errKeyZone), errors.Is(err, errKeyPointer), errors.Is(err, errKey):
		return "key the map by plain values, with times in UTC"
	}
	return "give its type a MarshalBinary and an UnmarshalBinary that keep all of it" + orDrop
}
