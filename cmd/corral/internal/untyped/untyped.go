// Package untyped shows an encoded value as JSON without knowing its Go type, for corral get. An
// entry does not name its codec, so Decode guesses it from the bytes. Each format has a method that
// feeds tokens to a builder, which writes the JSON and bounds its size.
package untyped

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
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

// A builder writes JSON from a stream of tokens. Inside an object, keys and values alternate. Once
// the output reaches a bound, the builder is truncated, and ignores further tokens.
type builder struct {
	out       bytes.Buffer
	open      []container
	baseDepth int // baseDepth is not 0 if the builder writes a map key for another builder.
	bytesLeft int
	truncated bool
}

// A container is an array or object that has not been closed.
type container struct {
	closer byte
	tokens int
}

func (c *container) awaitsValue() bool { return c.closer == '}' && c.tokens%2 == 1 }

func (b *builder) depth() int { return b.baseDepth + len(b.open) }

// startToken writes what precedes a token, and reports false if the token must be left out.
func (b *builder) startToken() bool {
	b.truncated = b.truncated || b.bytesLeft <= 0 || b.depth() > maxDepth
	if b.truncated {
		return false
	}
	b.writeSeparator()
	b.bytesLeft -= 2 + 2*b.depth() // Allow for the token's line break and indentation.
	return true
}

func (b *builder) writeSeparator() {
	if len(b.open) == 0 {
		return
	}
	c := &b.open[len(b.open)-1]
	if c.awaitsValue() {
		b.out.WriteByte(':')
	} else if c.tokens > 0 {
		b.out.WriteByte(',')
	}
	c.tokens++
}

func (b *builder) begin(opener, closer byte) {
	if b.startToken() {
		b.out.WriteByte(opener)
		b.open = append(b.open, container{closer: closer})
	}
}

func (b *builder) end() {
	if !b.truncated {
		b.pop()
	}
}

func (b *builder) pop() {
	b.out.WriteByte(b.open[len(b.open)-1].closer)
	b.open = b.open[:len(b.open)-1]
}

func (b *builder) scalar(v any) {
	if !b.startToken() {
		return
	}
	if number, ok := v.(json.Number); ok && len(number) > b.bytesLeft {
		v = string(number) // Only a string can be truncated.
	}
	if text, ok := v.(string); ok && len(text) > max(b.bytesLeft, 0) {
		v = text[:max(b.bytesLeft, 0)] + "…"
		b.truncated = true
	}
	start := b.out.Len()
	encoder := json.NewEncoder(&b.out)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(v) != nil { // JSON has no NaN or infinity.
		_ = encoder.Encode(fmt.Sprint(v))
	}
	b.out.Truncate(b.out.Len() - 1) // Encode has added a newline.
	b.bytesLeft -= b.out.Len() - start
}

func (b *builder) bytes(data []byte) {
	if isText(data) {
		b.scalar(string(data))
	} else {
		b.hex(data)
	}
}

func (b *builder) hex(data []byte) {
	b.scalar("0x" + hex.EncodeToString(data[:min(len(data), maxBytes)]))
}

// finish returns the JSON. If it was truncated, finish marks the place and closes the containers.
func (b *builder) finish() []byte {
	mark := func() {
		b.writeSeparator()
		b.out.WriteString(`"…"`)
	}
	if n := len(b.open); n > 0 {
		mark()
		if b.open[n-1].awaitsValue() {
			mark()
		}
	} else if b.out.Len() == 0 {
		mark()
	}
	for len(b.open) > 0 {
		b.pop()
	}
	return b.out.Bytes()
}

// json writes data, which must be valid JSON.
func (b *builder) json(data []byte) {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	for token, err := d.Token(); err == nil && !b.truncated; token, err = d.Token() {
		switch token {
		case json.Delim('['):
			b.begin('[', ']')
		case json.Delim('{'):
			b.begin('{', '}')
		case json.Delim(']'), json.Delim('}'):
			b.end()
		default:
			b.scalar(token)
		}
	}
}
