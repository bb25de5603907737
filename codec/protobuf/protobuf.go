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
	maxDepth    = 1000 // maxDepth limits the nesting of messages.
	maxAnyDepth = 20   // maxAnyDepth limits the nesting of Anys, since each one is parsed again.
	digestSize  = 8
)

var (
	errTooDeep     = fmt.Errorf("codec/protobuf: the message is cyclic, or nested deeper than %d", maxDepth)
	errOtherSchema = errors.New("codec/protobuf: the data was written with another schema")
)

// Codec returns a codec for a V that is a pointer to a generated message. A value comes
// back equal by proto.Equal, with its unknown fields, and nil comes back nil.
//
// Data that was written with any other schema does not decode, so a cache treats it as a
// miss. Wrap the codec in codec.Snappy to compress large messages.
//
// Messages may nest 1000 deep, and an Any counts as 50 levels.
func Codec() codec.Codec { return protobufCodec{} }

// protobufCodec writes no bytes for nil. Otherwise it writes a digest of the schema and then the
// message's wire format. The digest also covers the schema of each Any or extension in the message.
type protobufCodec struct{}

func (protobufCodec) String() string { return "protobuf" }

func (c protobufCodec) Guarantees(_ string, t reflect.Type) (roundtrip.Guarantees, error) {
	descriptor := descriptorOf(t)
	if descriptor == nil {
		return roundtrip.Guarantees{}, fmt.Errorf("codec/protobuf: %v is not a pointer to a generated message", t)
	}
	return roundtrip.Guarantees{Codec: c, Schema: fmt.Sprintf("%016x", schemaOf(descriptor).digest), Exact: true}, nil
}

// descriptorOf returns the descriptor that all messages of type t have. It returns nil if t is not
// a pointer to a message, is a dynamic message, or only embeds a message.
func descriptorOf(t reflect.Type) protoreflect.MessageDescriptor {
	defer safecall.Recover(new(error)) // A t that is not a message panics below.
	m := reflect.New(t.Elem()).Interface().(proto.Message)
	if reflect.TypeOf(m) != t || reflect.TypeOf(m.ProtoReflect().Interface()) != t {
		return nil
	}
	return m.ProtoReflect().Descriptor()
}

// messageAt returns the message pointer that v points to.
func messageAt(v any) (reflect.Value, error) {
	if pointer := reflect.ValueOf(v); pointer.Kind() == reflect.Pointer && !pointer.IsNil() {
		message := pointer.Elem()
		if message.Kind() == reflect.Pointer && message.Type().Implements(reflect.TypeFor[proto.Message]()) {
			return message, nil
		}
	}
	return reflect.Value{}, fmt.Errorf("codec/protobuf: a %T does not point to a pointer to a generated message", v)
}

func (protobufCodec) Append(dst []byte, v any) (_ []byte, err error) {
	defer safecall.Recover(&err)
	message, err := messageAt(v)
	if err != nil || message.IsNil() {
		return dst, err
	}
	m := message.Interface().(proto.Message)
	digest, err := digestOf(m.ProtoReflect(), true)
	if err != nil {
		return nil, err
	}
	dst = binary.BigEndian.AppendUint64(dst, digest)
	return proto.MarshalOptions{AllowPartial: true}.MarshalAppend(dst, m)
}

// unmarshal allows twice maxDepth, because protobuf counts a map entry as a level of its own.
var unmarshal = proto.UnmarshalOptions{AllowPartial: true, RecursionLimit: 2*maxDepth + 1}.Unmarshal

func (protobufCodec) Decode(data []byte, v any) (err error) {
	defer safecall.Recover(&err)
	message, err := messageAt(v)
	if err != nil || len(data) == 0 {
		return err
	}
	if len(data) < digestSize {
		return errOtherSchema
	}

	decoded := reflect.New(message.Type().Elem())
	m := decoded.Interface().(proto.Message)
	if err := unmarshal(data[digestSize:], m); err != nil {
		return err
	}
	if digest, err := digestOf(m.ProtoReflect(), false); err != nil || digest != binary.BigEndian.Uint64(data) {
		return errOtherSchema
	}
	message.Set(decoded)
	return nil
}
