package typeinfo

import (
	"bytes"
	"io"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/base/safecall"
)

// registered reports whether the program has given the msgpack library an encoder for
// t. The library does not tell, but it shows in how the zero value's encoding begins.
func registered(t reflect.Type) bool {
	if t.PkgPath() == "" || t.Kind() == reflect.Interface || t.Kind() == reflect.Pointer || Msgpack.Endless(t) {
		return false
	}
	var l Layout
	if t.Kind() == reflect.Struct {
		if l = LayoutOf(t); l.shadows {
			return false
		}
	}
	var start opening
	_ = start.write(t) // it is cut short
	d := msgpack.NewDecoder(&start.Buffer)
	first, err := d.PeekCode()
	switch {
	case marshalsItself(t):
		return msgpcode.IsExt(first)
	case err != nil:
		return true
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Map:
		return first != msgpcode.Nil
	case msgpcode.IsFixedArray(first) || first == msgpcode.Array16 || first == msgpcode.Array32:
		return t.Kind() != reflect.Array && !l.wantsArray
	case t.Kind() == reflect.Array || !msgpcode.IsFixedMap(first) && first != msgpcode.Map16:
		return true
	}
	n, _ := d.DecodeMapLen()
	key, err := d.DecodeString()
	return n > len(l.inlined) || err == nil && !hasKey(l.inlined, key)
}

// An opening stops the encoder after its first run of bytes, which for a struct is the
// first key.
type opening struct{ bytes.Buffer }

func (o *opening) Write(p []byte) (int, error) {
	n, _ := o.Buffer.Write(p)
	return n, io.ErrShortBuffer
}

func (o *opening) write(t reflect.Type) (err error) {
	defer safecall.Recover(&err)
	return msgpack.NewEncoder(o).EncodeValue(reflect.New(t).Elem())
}
