// Package untyped shows a codec's bytes as JSON, without their Go type. An entry does not name its
// codec, so that is told from the bytes.
package untyped

import (
	"encoding/json"
	"unicode"
	"unicode/utf8"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/internal/value/msgpack"
)

// A Reading ends early, with "…", at either bound.
const (
	MaxBytes = 1 << 20 // about, were it indented
	MaxDepth = 100
)

var widest = msgpack.Limits{MaxBytes: 1 << 30, MaxDepth: 10_000}

// A Reading is what bytes mean if Codec wrote them. Binary data becomes a string of "0x" and hex,
// a map's key that is no string becomes its JSON, and a protobuf field goes by its number.
type Reading struct {
	Codec string          `json:"codec"`
	Value json.RawMessage `json:"value"`
	Cut   bool            `json:"cut,omitempty"`
}

// Read returns one Reading or more, the likeliest first: the byte '5' is 5 in JSON and 53 in
// MessagePack.
func Read(data []byte) (readings []Reading) {
	var inner []byte
	if codec.Snappy(codec.Raw()).Decode(data, &inner) == nil && len(inner) > 0 {
		readings = readStructured(inner, "snappy(", ")")
		if len(readings) == 0 && (isText(inner) || data[0] != 0) {
			readings = append(readings, read("snappy(raw)", inner, (*builder).bytes))
		}
	}
	if readings = append(readings, readStructured(data, "", "")...); len(readings) == 0 || len(data) == 1 && isText(data) {
		readings = append(readings, read("raw", data, (*builder).bytes))
	}
	return readings
}

func readStructured(data []byte, before, after string) (readings []Reading) {
	if widest.Check(data) == nil {
		readings = append(readings, read(before+"msgpack"+after, data, (*builder).msgpack))
	}
	if utf8.Valid(data) && json.Valid(data) {
		readings = append(readings, read(before+"json"+after, data, (*builder).json))
	}
	if len(readings) == 0 && len(data) > digestSize && !isText(data) && isMessage(data[digestSize:]) {
		readings = append(readings, read(before+"protobuf"+after, data[digestSize:], (*builder).message))
	}
	return readings
}

func read(name string, data []byte, format func(*builder, []byte)) Reading {
	b := builder{room: MaxBytes}
	format(&b, data)
	return Reading{name, b.finish(), b.cut}
}

func isText(data []byte) bool {
	for _, r := range string(data) {
		if r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r) {
			return false
		}
	}
	return true
}
