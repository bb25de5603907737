package protobuf

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/corral/corral/internal/value/typeinfo"
)

const anyName = "google.protobuf.Any"

// A schema summarizes a message type and all the types that it refers to. Stored data carries the
// digest, so the text that is digested must never change.
type schema struct {
	digest uint64
	open   bool // A message may hold an Any or an extension, whose type the schema does not name.
}

var schemas typeinfo.Memo[protoreflect.Descriptor, schema]

// schemaOf returns the schema of a message or of an extension.
func schemaOf(d protoreflect.Descriptor) schema { return schemas.Get(d, newSchema) }

func newSchema(d protoreflect.Descriptor) schema {
	w := schemaWriter{text: xxhash.New(), seen: make(map[protoreflect.FullName]bool)}
	if message, ok := d.(protoreflect.MessageDescriptor); ok {
		w.message(message)
	} else {
		w.field(d.(protoreflect.FieldDescriptor))
	}
	w.digest = w.text.Sum64()
	return w.schema
}

type schemaWriter struct {
	schema
	text *xxhash.Digest
	seen map[protoreflect.FullName]bool
}

func (w *schemaWriter) message(d protoreflect.MessageDescriptor) {
	fmt.Fprintf(w.text, " %s", d.FullName())
	if w.seen[d.FullName()] {
		return
	}
	w.seen[d.FullName()] = true
	w.open = w.open || d.FullName() == anyName || d.ExtensionRanges().Len() > 0

	fields := make([]protoreflect.FieldDescriptor, d.Fields().Len())
	for i := range fields {
		fields[i] = d.Fields().Get(i)
	}
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	fmt.Fprint(w.text, "{")
	for _, field := range fields {
		w.field(field)
	}
	fmt.Fprint(w.text, "}")
}

func (w *schemaWriter) field(d protoreflect.FieldDescriptor) {
	fmt.Fprintf(w.text, "%d %s %d %d %t", d.Number(), d.Name(), d.Kind(), d.Cardinality(), d.HasPresence())
	if oneof := d.ContainingOneof(); oneof != nil {
		fmt.Fprintf(w.text, " in %s", oneof.Name())
	}
	if d.HasDefault() {
		fmt.Fprintf(w.text, " default %q", d.Default().String())
	}
	if enum := d.Enum(); enum != nil {
		for i := range enum.Values().Len() {
			fmt.Fprintf(w.text, " %s=%d", enum.Values().Get(i).Name(), enum.Values().Get(i).Number())
		}
	}
	if message := d.Message(); message != nil {
		w.message(message)
	}
	fmt.Fprint(w.text, ";")
}

// digestOf returns the digest of m's schema, plus those of the Anys and extensions that m holds. If
// mayCycle is set, it also refuses a cycle, on which the encoder would overflow the stack. A
// message that was just decoded cannot have one.
func digestOf(m protoreflect.Message, mayCycle bool) (uint64, error) {
	s := schemaOf(m.Descriptor())
	w := walk{sum: s.digest}
	if s.open || mayCycle {
		w.message(m, maxDepth)
	}
	return w.sum, w.err
}

// A walk visits the messages inside a message. It combines digests by addition, since fields are
// visited in no fixed order. Its methods return false once err is set.
type walk struct {
	sum uint64
	err error
}

func (w *walk) message(m protoreflect.Message, depth int) bool {
	depth--
	if depth < 0 {
		w.err = errTooDeep
		return false
	}
	if m.Descriptor().FullName() == anyName {
		return w.anyMessage(m, depth)
	}
	m.Range(func(field protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		if extension, ok := field.(protoreflect.ExtensionTypeDescriptor); ok {
			w.sum += schemaOf(extension.Descriptor()).digest
		}
		switch {
		case field.Message() == nil, field.IsMap() && field.MapValue().Message() == nil:
		case field.IsMap():
			v.Map().Range(func(_ protoreflect.MapKey, v protoreflect.Value) bool { return w.message(v.Message(), depth) })
		case field.IsList():
			for i := 0; i < v.List().Len() && w.err == nil; i++ {
				w.message(v.List().Get(i).Message(), depth)
			}
		default:
			w.message(v.Message(), depth)
		}
		return w.err == nil
	})
	return w.err == nil
}

// anyMessage adds the digest of the type in m, which is an Any. A type that this program lacks is
// never decoded, so its schema does not matter.
func (w *walk) anyMessage(m protoreflect.Message, depth int) bool {
	const typeURLField, valueField = 1, 2
	fields := m.Descriptor().Fields()
	t, err := protoregistry.GlobalTypes.FindMessageByURL(m.Get(fields.ByNumber(typeURLField)).String())
	if err != nil {
		return true
	}
	s := schemaOf(t.Descriptor())
	w.sum += s.digest
	if !s.open {
		return true
	}

	inner := t.New()
	if unmarshal(m.Get(fields.ByNumber(valueField)).Bytes(), inner.Interface()) != nil {
		return true // Bytes that do not parse are stored as they are.
	}
	return w.message(inner, depth-maxDepth/maxAnyDepth)
}
