// Package codec turns values into bytes and back, for a cache's L2.
//
// The default is Snappy(Msgpack()). The codecs here treat their input as untrusted:
// forged lengths, deep nesting, cyclic values, truncated or trailing bytes and a panic in
// a type's own marshaler are errors. [Limits] makes the same codecs with other limits.
//
// A codec of your own needs the two methods of [Codec]. If its format has versions, give it a
// String method that names the version: a cache treats entries written under another name as
// misses. Without that method, a codec's name is its Go type. The example of [Codec] uses
// encoding/gob.
//
// # What Msgpack keeps
//
// The repository's docs/values.md lists the types that come back equal, the exceptions, and
// the order in which marshalers are chosen. These are the finer points.
//
// An L1 hit decodes nothing, and an L2 hit decodes once. A load encodes and decodes once, and
// compares the two values if the type has an any, a marshaler, an unexported field, a named scalar
// or a map with composite keys. A value that differs is kept in L1 alone. The log names each field
// that differs once, as in shop.Order.Lines[].Extra[], and up to 100 fields for a cache.
//
// Structs may be embedded or recursive. Nil and empty stay distinct, even under omitempty. A type
// defined from time.Time is treated like time.Time, and UTC stays UTC. A process shares up to 4,096
// time zones among decoded times. Further zones are decoded as fixed offsets.
//
// An any keeps the type of its value for Go's basic types, the types that encoding/json decodes
// into, time.Time, time.Duration, big.Int, net.IP, netip.Addr and netip.Prefix, and for pointers,
// slices, maps and arrays of those. An array may take up to 256 bytes. A value with a larger array,
// a decimal or a UUID in an any stays in L1. A process decodes up to 4,096 such types, and an entry
// with a further type is a miss.
//
// A map compares the zones of its time.Time keys by address. So a key in a zone of your own is
// decoded with the *time.Location that this cache last stored such a key with, in this process.
// Until the cache has stored one, the entry is a miss. An entry with keys in time.Local is also a
// miss if the reader's zone differs from the writer's. A map with two Locations for one zone stays
// in L1.
//
// # Marshalers
//
// Among msgpack, binary and text marshalers, those with value receivers come first. A generic
// struct with no exported field, such as GORM's JSONType[T], is written by its unexported fields
// if they can be encoded with nothing left out, and its layout is then part of an entry's
// fingerprint. The fields are written only if the struct's MarshalJSON or Value shows them
// unchanged. Otherwise its GobEncode or MarshalJSON is used. If it has only Value, the value stays
// in L1. So does a struct that has MarshalText without UnmarshalText.
//
// The comparison reads unexported fields, under the struct's mutex if it has one. It does not
// call a type's Equal method, which may overlook a loss.
//
// An EncodeMsgpack method must write exactly one value: put several in an array. A registered
// extension's body must not be empty, and its decoder must read all of the body, as the
// decoder of msgpack.RegisterExt does.
//
// # What cache.New refuses
//
// With Msgpack, cache.New refuses a type that has any of these, and names the field:
//
//   - A func, channel, complex number, uintptr or unsafe.Pointer. Tag it `msgpack:"-"`.
//   - An interface with methods, error included. Use a concrete type, or a code and a message.
//   - A connection in an exported field, such as a *sql.DB. Tag it, or unexport it.
//   - An embedded unexported type that is not a plain struct, a struct that embeds itself, and an
//     inherited EncodeMsgpack beside other fields. Give the embedded field a name.
//   - Two fields with one msgpack name, or the intern option. Change the tag.
//   - Half of a pair of marshalers. Add the other method.
//
// # Formats
//
// The codecs' names are msgpack, json, raw and snappy(inner). Snappy writes 0x00 and inner's
// bytes, or 0x01 and one Snappy block of them.
//
// Msgpack writes a struct as a map keyed by field name. It writes a marshaler's output as bin,
// except that the output of GobEncode, of MarshalJSON, and of the MarshalText of a struct with
// exported fields is str. A time is extension -67, whose format is in internal/value/timezone. If
// MessagePack's own types do not determine the Go type of a value in an any, the value is the
// second element of an array. The first is extension -68, which holds the type's name.
//
// Msgpack also reads everything that the msgpack library writes. When it is called directly, or
// from a codec of your own, it writes a time in time.Local as a plain timestamp, which is decoded
// in the reader's zone.
package codec
