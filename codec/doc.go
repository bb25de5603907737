// Package codec turns values into bytes and back, for a cache's L2.
//
// The default is Snappy(Msgpack()). The codecs here treat their input as untrusted:
// forged lengths, deep nesting, cyclic values, truncated or trailing bytes and a panic in
// a type's own marshaler are errors. [Limits] makes the same codecs with other limits.
//
// A codec of your own needs the two methods of [Codec]. Give it a String method too
// if its format has versions: a cache takes entries of another name for misses.
// Without one, its name is its Go type. The example of [Codec] is one over encoding/gob.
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
// Structs may be embedded or recursive. Nil and empty stay apart under omitempty too. A type
// defined from time.Time is kept as that is, and UTC stays UTC. A process shares 4,096 time
// zones, and further ones are fixed offsets.
//
// An any keeps the type of Go's basic types, of what encoding/json decodes into, of time.Time,
// time.Duration, big.Int, net.IP, netip.Addr and netip.Prefix, and of pointers, slices, maps
// and arrays of those. An array may take 256 bytes, and a larger one stays in L1. So does a
// decimal or a UUID in an any. A process knows 4,096 such types, and further ones are misses.
//
// A map finds a time.Time key by the address of its zone. A key in a zone of your own comes
// back with the *time.Location that this cache last stored such a key with, in this process;
// until it has, the entry is a miss. So is an entry with keys in time.Local, where that differs
// from the writer's. A map with two Locations for one zone stays in L1.
//
// # Marshalers
//
// Among msgpack, binary and text marshalers, those with value receivers come first. A generic
// struct with no exported field, such as GORM's JSONType[T], is written by its unexported fields
// where they can be encoded whole, and its layout is part of an entry's fingerprint. That is done
// only if its MarshalJSON or Value shows its contents as they are. Otherwise its GobEncode or
// MarshalJSON is used. If it has only Value, it stays in L1, as does a struct that has MarshalText
// without UnmarshalText.
//
// The comparison reads unexported fields, under the struct's mutex if it has one. It does not
// ask a type's Equal, which may overlook a loss.
//
// An EncodeMsgpack method must write exactly one value: put several in an array. A registered
// extension's body must not be empty, and its decoder must read it whole, as that of
// msgpack.RegisterExt does.
//
// # What cache.New refuses
//
// With Msgpack, it refuses these, and names the field:
//
//   - A func, channel, complex number, uintptr or unsafe.Pointer. Tag it `msgpack:"-"`.
//   - An interface with methods, error included. Use a concrete type, or a code and a message.
//   - A connection in an exported field, such as a *sql.DB. Tag it, or unexport it.
//   - An embedded unexported type that is not a plain struct, a struct that embeds itself, and an
//     inherited EncodeMsgpack beside other fields. Name the field.
//   - Two fields with one msgpack name, or the intern option. Change the tag.
//   - Half of a pair of marshalers. Add the other method.
//
// # Formats
//
// The codecs' names are msgpack, json, raw and snappy(inner). Snappy writes 0x00 and inner's
// bytes, or 0x01 and one Snappy block of them.
//
// Msgpack writes a struct as a map from field names, what a marshaler gives as bin, and what
// gob, JSON or the MarshalText of a struct with exported fields gives as str. A time is extension
// -67, whose format is in internal/value/timezone. A value in an any whose type MessagePack does
// not tell is an array of extension -68, which holds the type's name, and the value. It also reads
// all that the msgpack library writes. Called directly, or from a codec of your own, it writes a
// time in time.Local as a plain timestamp, which takes its reader's zone.
package codec
