package untyped

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"unicode/utf8"
)

// A builder writes JSON from a stream of tokens, until it is cut. In an object, every other token
// is a key.
type builder struct {
	out   bytes.Buffer
	open  []container
	outer int // the depth at which it starts
	room  int
	cut   bool
}

type container struct {
	closer byte
	tokens int
}

func (b *builder) depth() int { return b.outer + len(b.open) }

// next starts a token, and reports whether it is to be written.
func (b *builder) next() bool {
	b.cut = b.cut || b.room <= 0 || b.depth() > MaxDepth
	if b.cut {
		return false
	}
	b.separate()
	b.room -= 2 + 2*b.depth()
	return true
}

func (b *builder) separate() {
	if len(b.open) == 0 {
		return
	}
	c := &b.open[len(b.open)-1]
	if c.closer == '}' && c.tokens%2 == 1 {
		b.out.WriteByte(':')
	} else if c.tokens > 0 {
		b.out.WriteByte(',')
	}
	c.tokens++
}

func (b *builder) begin(opener, closer byte) {
	if b.next() {
		b.out.WriteByte(opener)
		b.open = append(b.open, container{closer: closer})
	}
}

func (b *builder) end() {
	if !b.cut {
		b.pop()
	}
}

func (b *builder) pop() {
	b.out.WriteByte(b.open[len(b.open)-1].closer)
	b.open = b.open[:len(b.open)-1]
}

func (b *builder) scalar(v any) {
	if !b.next() {
		return
	}
	if number, ok := v.(json.Number); ok && len(number) > b.room {
		v = string(number)
	}
	if text, ok := v.(string); ok && len(text) > max(b.room, 0) {
		v = text[:max(b.room, 0)] + "…"
		b.cut = true
	}
	start := b.out.Len()
	encoder := json.NewEncoder(&b.out)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(v) != nil { // NaN or an infinity
		_ = encoder.Encode(fmt.Sprint(v))
	}
	b.out.Truncate(b.out.Len() - 1) // its newline
	b.room -= b.out.Len() - start
}

func (b *builder) bytes(data []byte) {
	if isText(data) {
		b.scalar(string(data))
	} else {
		b.hex(data)
	}
}

func (b *builder) text(s string) {
	if utf8.ValidString(s) {
		b.scalar(s)
	} else {
		b.hex([]byte(s))
	}
}

func (b *builder) hex(data []byte) {
	b.scalar("0x" + hex.EncodeToString(data[:min(len(data), MaxBytes)]))
}

// finish marks where the value was cut, and closes what is open.
func (b *builder) finish() []byte {
	mark := func() {
		b.separate()
		b.out.WriteString(`"…"`)
	}
	if n := len(b.open); n > 0 {
		mark()
		if b.open[n-1].closer == '}' && b.open[n-1].tokens%2 == 1 {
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

// json copies valid JSON.
func (b *builder) json(data []byte) {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	for token, err := d.Token(); err == nil && !b.cut; token, err = d.Token() {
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
