package protobuf

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/corral/corral/internal/testenv/redistest"
)

const shop = `name: "shop.proto" package: "shop"
	message_type { name: "Order"
		field { name: "buyer" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL }
		field { name: "seller" number: 2 type: TYPE_INT64 label: LABEL_OPTIONAL default_value: "5" }
		field { name: "lines" number: 3 type: TYPE_MESSAGE type_name: ".shop.Line" label: LABEL_REPEATED }
		field { name: "card" number: 4 type: TYPE_STRING label: LABEL_OPTIONAL oneof_index: 0 }
		field { name: "coupon" number: 5 type: TYPE_STRING label: LABEL_OPTIONAL }
		oneof_decl { name: "payment" }
		extension_range { start: 100 end: 200 } }
	message_type { name: "Line"
		field { name: "cents" number: 1 type: TYPE_SINT32 label: LABEL_OPTIONAL }
		field { name: "state" number: 2 type: TYPE_ENUM type_name: ".shop.State" label: LABEL_OPTIONAL } }
	enum_type { name: "State" value { name: "OPEN" number: 0 } value { name: "PAID" number: 1 } }
	extension { name: "gift" number: 100 type: TYPE_BOOL label: LABEL_OPTIONAL extendee: ".shop.Order" }`

func compile(t *testing.T, changes ...string) protoreflect.FileDescriptor {
	var file descriptorpb.FileDescriptorProto
	redistest.Must(t, prototext.Unmarshal([]byte(strings.NewReplacer(changes...).Replace(shop)), &file))
	compiled, err := protodesc.NewFile(&file, nil)
	redistest.Must(t, err)
	return compiled
}

// digestOfOrder digests an Order that has its extension.
func digestOfOrder(t *testing.T, file protoreflect.FileDescriptor) uint64 {
	order := dynamicpb.NewMessage(file.Messages().Get(0))
	order.Set(dynamicpb.NewExtensionType(file.Extensions().Get(0)).TypeDescriptor(), protoreflect.ValueOf(true))
	digest, err := digestOf(order, true)
	redistest.Must(t, err)
	return digest
}

func TestEveryChangeOfSchemaChangesTheDigest(t *testing.T) {
	same := digestOfOrder(t, compile(t))
	redistest.Equal(t, "in another file", digestOfOrder(t, compile(t, "shop.proto", "store.proto")), same)
	for name, changes := range map[string][]string{
		"swapped numbers":    {`"buyer" number: 1`, `"buyer" number: 2`, `"seller" number: 2`, `"seller" number: 1`},
		"a new meaning":      {"cents", "dollars"},
		"a nested encoding":  {"TYPE_SINT32", "TYPE_INT32"},
		"a list no more":     {"LABEL_REPEATED", "LABEL_OPTIONAL"},
		"a default":          {`"5"`, `"6"`},
		"a renumbered enum":  {`"PAID" number: 1`, `"PAID" number: 2`},
		"a move to a oneof":  {`number: 5`, `number: 5 oneof_index: 0`},
		"one more field":     {`oneof_decl`, `field { name: "tax" number: 6 type: TYPE_BOOL label: LABEL_OPTIONAL } oneof_decl`},
		"a reused extension": {"gift", "urgent"},
	} {
		if digestOfOrder(t, compile(t, changes...)) == same {
			t.Errorf("%s goes unnoticed", name)
		}
	}
}

func TestAChangeInsideAnAnyIsNoticed(t *testing.T) {
	defer func(types *protoregistry.Types) { protoregistry.GlobalTypes = types }(protoregistry.GlobalTypes)
	deploy := func(changes ...string) {
		protoregistry.GlobalTypes = new(protoregistry.Types)
		redistest.Must(t, protoregistry.GlobalTypes.RegisterMessage(dynamicpb.NewMessageType(compile(t, changes...).Messages().Get(1))))
	}
	deploy()
	data, err := Codec().Append(nil, new(&anypb.Any{TypeUrl: "example.com/shop.Line", Value: []byte{8, 2}}))
	redistest.Must(t, err)
	redistest.Must(t, Codec().Decode(data, new(*anypb.Any)))
	deploy("TYPE_SINT32", "TYPE_INT32")
	redistest.Equal(t, "error", Codec().Decode(data, new(*anypb.Any)), errOtherSchema)
}
