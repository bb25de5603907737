// Package untyped shows an encoded value as JSON without knowing its Go type, for corral get. An
// entry does not name its codec, so Decode guesses it from the bytes. Each format has a method that
// feeds tokens to a builder (builder.go), which writes the JSON and bounds its size.
package untyped

import (
	"encoding/json"
	"unicode"
	"unicode/utf8"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/internal/value/msgpack"
)

// A Decoding is truncated, with "…", at either of these bounds.
const (
	maxBytes = 1 << 20 // maxBytes is roughly the size of the JSON once it is indented.
	maxDepth = 100
)

// msgpackLimits accepts whatever any cache could have stored.
var msgpackLimits = msgpack.Limits{MaxBytes: 1 << 30, MaxDepth: 10_000}

// A Decoding is what some bytes mean if Codec wrote them. Binary data becomes a string of "0x" and
// hex digits, a map key that is not a string becomes its own JSON, and a protobuf field is named by
// its number.
type Decoding struct {
	Codec     string          `json:"codec"`
	Value     json.RawMessage `json:"value"`
	Truncated bool            `json:"cut,omitempty"`
}

// Decode returns at least one Decoding of data, the likeliest first. There can be several: the byte
// '5' is 5 in JSON and 53 in MessagePack.
func Decode(data []byte) (decodings []Decoding) {
	var inner []byte
	if codec.Snappy(codec.Raw()).Decode(data, &inner) == nil && len(inner) > 0 {
		decodings = decodeStructured(inner)
		// The Snappy codec marks uncompressed bytes with a 0, which is weak evidence by itself.
		if len(decodings) == 0 && (isText(inner) || data[0] != 0) {
			decodings = append(decodings, decodeAs("raw", inner, (*builder).bytes))
		}
		for i := range decodings {
			decodings[i].Codec = "snappy(" + decodings[i].Codec + ")"
		}
	}

	decodings = append(decodings, decodeStructured(data)...)
	oneCharacter := len(data) == 1 && isText(data)
	if len(decodings) == 0 || oneCharacter {
		decodings = append(decodings, decodeAs("raw", data, (*builder).bytes))
	}
	return decodings
}

func decodeStructured(data []byte) (decodings []Decoding) {
	if msgpackLimits.Check(data) == nil {
		decodings = append(decodings, decodeAs("msgpack", data, (*builder).msgpack))
	}
	if utf8.Valid(data) && json.Valid(data) {
		decodings = append(decodings, decodeAs("json", data, (*builder).json))
	}
	if len(decodings) > 0 || len(data) <= schemaDigestSize || isText(data) {
		return decodings
	}
	if message := data[schemaDigestSize:]; isMessage(message) {
		decodings = append(decodings, decodeAs("protobuf", message, (*builder).message))
	}
	return decodings
}

func decodeAs(codecName string, data []byte, write func(*builder, []byte)) Decoding {
	b := builder{bytesLeft: maxBytes}
	write(&b, data)
	value := b.finish()
	return Decoding{codecName, value, b.truncated}
}

// isText reports whether data is UTF-8 with no control characters other than white space.
func isText(data []byte) bool {
	for _, r := range string(data) {
		if r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r) {
			return false
		}
	}
	return true
}
