package protobuf

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

const anyMessage = "google.protobuf.Any"

// A schema sums up a message type and all those that it leads to. Stored data carries its
// digest, so the text behind that must never change.
type schema struct {
	digest    uint64
	recursive bool // so a message may have a cycle
	open      bool // a message may hold types that the schema does not name: an Any, or an extension
}

var schemas sync.Map // protoreflect.Descriptor to schema

// schemaOf takes the descriptor of a message or of an extension.
func schemaOf(d protoreflect.Descriptor) schema {
	if known, ok := schemas.Load(d); ok {
		return known.(schema)
	}
	w := schemaWriter{text: xxhash.New(), within: make(map[protoreflect.FullName]bool)}
	if message, ok := d.(protoreflect.MessageDescriptor); ok {
		w.message(message)
	} else {
		w.field(d.(protoreflect.FieldDescriptor))
	}
	w.digest = w.text.Sum64()
	schemas.Store(d, w.schema)
	return w.schema
}

type schemaWriter struct {
	schema
	text   *xxhash.Digest
	within map[protoreflect.FullName]bool // the messages seen, and true for those being written
}

func (w *schemaWriter) message(d protoreflect.MessageDescriptor) {
	fmt.Fprintf(w.text, " %s", d.FullName())
	if within, seen := w.within[d.FullName()]; seen {
		w.recursive = w.recursive || within
		return
	}
	w.within[d.FullName()] = true
	w.open = w.open || d.FullName() == anyMessage || d.ExtensionRanges().Len() > 0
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
	w.within[d.FullName()] = false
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

// digestOf digests m's schema, and those of the types that it holds beyond that. Unless m
// was decoded it may have a cycle, on which the encoder would overflow the stack.
func digestOf(m protoreflect.Message, mayCycle bool) (uint64, error) {
	s := schemaOf(m.Descriptor())
	w := walk{sum: s.digest}
	if s.open || s.recursive && mayCycle {
		w.message(m, maxDepth)
	}
	return w.sum, w.err
}

// A walk adds up digests, since fields are visited in no fixed order.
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
	if m.Descriptor().FullName() == anyMessage {
		return w.packed(m, depth)
	}
	m.Range(func(field protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		if extension, ok := field.(protoreflect.ExtensionTypeDescriptor); ok {
			w.sum += schemaOf(extension.Descriptor()).digest
		}
		switch {
		case field.Message() == nil || field.IsMap() && field.MapValue().Message() == nil:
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

// packed digests the type in an Any. One that this program lacks stays bytes, which no schema
// changes.
func (w *walk) packed(m protoreflect.Message, depth int) bool {
	const typeURL, value = 1, 2
	fields := m.Descriptor().Fields()
	t, err := protoregistry.GlobalTypes.FindMessageByURL(m.Get(fields.ByNumber(typeURL)).String())
	if err != nil {
		return true
	}
	s := schemaOf(t.Descriptor())
	w.sum += s.digest
	inner := t.New()
	depth -= maxDepth / maxPacked
	return !s.open || unmarshal(m.Get(fields.ByNumber(value)).Bytes(), inner.Interface()) != nil || w.message(inner, depth)
}
