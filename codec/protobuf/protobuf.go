// Package protobuf is a codec for caches of generated protobuf messages, such as those
// with a oneof, which the default codec refuses.
//
// It is a package of its own, so that only the programs that import it link protobuf.
package protobuf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/roundtrip"
)

const (
	maxDepth   = 1000 // of messages in messages
	maxPacked  = 20   // of those, how many may be Anys, each of which is parsed again
	digestSize = 8
)

var (
	errTooDeep     = fmt.Errorf("codec/protobuf: the message is cyclic, or nested deeper than %d", maxDepth)
	errOtherSchema = errors.New("codec/protobuf: the data was written with another schema")
)

// Codec returns a codec for a V that is a pointer to a generated message. A value comes
// back equal by proto.Equal, with its unknown fields, and nil comes back nil.
//
// Data that was written with any other schema does not decode, so a cache takes it for a
// miss. Wrap the codec in codec.Snappy to compress large messages.
//
// Messages may nest 1000 deep, and an Any counts as 50.
func Codec() codec.Codec { return protobufCodec{} }

// Its bytes are none for nil, and else a digest of the schema and the message's wire form.
// The digest takes 8 bytes, and covers the schemas of any Any or extension in the message.
type protobufCodec struct{}

func (protobufCodec) String() string { return "protobuf" }

func (c protobufCodec) Terms(_ string, t reflect.Type) (roundtrip.Guarantees, error) {
	descriptor, err := describe(t)
	if err != nil {
		return roundtrip.Guarantees{}, err
	}
	return roundtrip.Guarantees{Codec: c, Schema: fmt.Sprintf("%016x", schemaOf(descriptor).digest), Exact: true}, nil
}

// describe returns the descriptor that all messages of type t have.
func describe(t reflect.Type) (descriptor protoreflect.MessageDescriptor, err error) {
	if t != nil && t.Kind() == reflect.Pointer {
		if m, ok := reflect.New(t.Elem()).Interface().(proto.Message); ok && reflect.TypeOf(m) == t {
			descriptor = ownDescriptor(m)
		}
	}
	if descriptor == nil {
		return nil, fmt.Errorf("codec/protobuf: %v is not a pointer to a generated message", t)
	}
	return descriptor, nil
}

// ownDescriptor returns nil for a dynamic message, or a struct that only embeds a message.
func ownDescriptor(m proto.Message) protoreflect.MessageDescriptor {
	defer safecall.Recover(new(error))
	if reflection := m.ProtoReflect(); reflect.TypeOf(reflection.Interface()) == reflect.TypeOf(m) {
		return reflection.Descriptor()
	}
	return nil
}

// messageAt returns the message pointer that v points to.
func messageAt(v any) (reflect.Value, error) {
	place := reflect.ValueOf(v)
	if place.Kind() != reflect.Pointer || place.IsNil() || place.Elem().Kind() != reflect.Pointer ||
		!place.Type().Elem().Implements(reflect.TypeFor[proto.Message]()) {
		return place, fmt.Errorf("codec/protobuf: a %T does not point to a pointer to a generated message", v)
	}
	return place.Elem(), nil
}

func (protobufCodec) Append(dst []byte, v any) (_ []byte, err error) {
	defer safecall.Recover(&err)
	place, err := messageAt(v)
	if err != nil || place.IsNil() {
		return dst, err
	}
	m := place.Interface().(proto.Message)
	digest, err := digestOf(m.ProtoReflect(), true)
	if err != nil {
		return nil, err
	}
	return proto.MarshalOptions{AllowPartial: true}.MarshalAppend(binary.BigEndian.AppendUint64(dst, digest), m)
}

// A map's entry counts as a level of its own here.
var unmarshal = proto.UnmarshalOptions{AllowPartial: true, RecursionLimit: 2*maxDepth + 1}.Unmarshal

func (protobufCodec) Decode(data []byte, v any) (err error) {
	defer safecall.Recover(&err)
	place, err := messageAt(v)
	if err != nil || len(data) == 0 {
		return err
	}
	if len(data) < digestSize {
		return errOtherSchema
	}
	fresh := reflect.New(place.Type().Elem())
	m := fresh.Interface().(proto.Message)
	if err := unmarshal(data[digestSize:], m); err != nil {
		return err
	}
	if digest, err := digestOf(m.ProtoReflect(), false); err != nil || digest != binary.BigEndian.Uint64(data) {
		return errOtherSchema
	}
	place.Set(fresh)
	return nil
}
