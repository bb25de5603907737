package diff

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/corral/corral/internal/value/typeinfo"
)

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
	errLocked     = errors.New("it is locked, so it cannot be compared")
	errTooDeep    = errors.New("it is nested too deep to compare")
	errUnexported = errors.New("it is unexported, and may be a secret")
	errInMessage  = errors.New("it is an unexported field of a protobuf message")
)

// A typeChange is the error of an interface that comes back holding another type.
type typeChange struct{ original, decoded reflect.Type }

func (e typeChange) Error() string {
	return fmt.Sprintf("the %v in this interface comes back as a %v", e.original, e.decoded)
}

// Remedy returns advice for the log, on how to change the part of a value that err is about so that
// the Msgpack codec can store it.
func Remedy(err error) string {
	const orDrop = ", or tag the field `msgpack:\"-\"` if it may be dropped"
	_, changesType := errors.AsType[typeChange](err)
	switch {
	case changesType:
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
