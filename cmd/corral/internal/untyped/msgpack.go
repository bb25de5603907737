package untyped

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"

	vmsgpack "github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/msgpack"
	"github.com/corral/corral/internal/value/timezone"
)

// An unpacker reads MessagePack that has been validated, so it ignores errors.
type unpacker struct {
	*vmsgpack.Decoder
	data []byte
	in   *bytes.Reader
}

func (b *builder) msgpack(data []byte) {
	in := bytes.NewReader(data)
	unpacker{vmsgpack.NewDecoder(in), data, in}.value(b)
}

func (u unpacker) rest() []byte { return u.data[len(u.data)-u.in.Len():] }

func (u unpacker) value(b *builder) {
	for u.atTypePair() {
		_, _ = u.DecodeArrayLen()
		_ = u.Skip() // The type name is not shown.
	}
	first := u.rest()[0]
	switch {
	case msgpcode.IsFixedMap(first) || first == msgpcode.Map16 || first == msgpcode.Map32:
		n, _ := u.DecodeMapLen()
		b.begin('{', '}')
		for ; n > 0 && !b.truncated; n-- {
			u.key(b)
			if !b.truncated {
				u.value(b)
			}
		}
		b.end()
	case msgpcode.IsFixedArray(first) || first == msgpcode.Array16 || first == msgpcode.Array32:
		n, _ := u.DecodeArrayLen()
		b.begin('[', ']')
		for ; n > 0 && !b.truncated; n-- {
			u.value(b)
		}
		b.end()
	case msgpcode.IsString(first):
		if text, _ := u.DecodeString(); utf8.ValidString(text) {
			b.scalar(text)
		} else {
			b.hex([]byte(text))
		}
	case msgpcode.IsBin(first):
		data, _ := u.DecodeBytes()
		b.bytes(data)
	case msgpcode.IsExt(first):
		u.extension(b)
	default:
		v, _ := u.DecodeInterface()
		b.scalar(v)
	}
}

// atTypePair reports whether the next value is a pair of a Go type's name and a value, which is how
// the codec writes an interface. The name is an extension: Ext8, its length, and then ExtType.
func (u unpacker) atTypePair() bool {
	next := u.rest()
	return next[0] == msgpcode.FixedArrayLow|2 && next[1] == msgpcode.Ext8 && int8(next[3]) == msgpack.ExtType
}

// key writes a map key of any type as a string, since JSON allows no other keys.
func (u unpacker) key(b *builder) {
	key := builder{baseDepth: b.depth(), bytesLeft: b.bytesLeft}
	u.value(&key)
	keyJSON := key.finish()
	text := string(keyJSON)
	if keyJSON[0] == '"' {
		_ = json.Unmarshal(keyJSON, &text)
	}
	b.scalar(text)
	b.truncated = b.truncated || key.truncated
}

// extension writes a time as RFC 3339 text, and any other extension as its number and bytes.
func (u unpacker) extension(b *builder) {
	const extTimestamp = -1
	start := u.rest()
	id, size, _ := u.DecodeExtHeader()
	body := make([]byte, size)
	_ = u.ReadFull(body)
	var t time.Time
	switch {
	case id == extTimestamp && vmsgpack.Unmarshal(start, &t) == nil:
		b.scalar(t.UTC().Format(time.RFC3339Nano))
		return
	case id == msgpack.ExtTime:
		if t, err := timezone.Parse(body); err == nil {
			b.scalar(t.Format(time.RFC3339Nano))
			return
		}
	}
	b.begin('{', '}')
	b.scalar(fmt.Sprint("extension ", id))
	b.bytes(body)
	b.end()
}
