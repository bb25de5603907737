package msgpack

import (
	"errors"
	"net/url"
	"reflect"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/timezone"
	"github.com/corral/corral/internal/value/typeinfo"
)

// standardCoder returns the coder for t, a result of typeinfo.Standard. The coder also takes the
// types that are defined from t.
func standardCoder(t reflect.Type) coder {
	c := libraryCoder
	switch t {
	case typeinfo.Time:
		return coder{writeTime, readTime}
	case typeinfo.IP: // Its text would turn a 4-byte address into a 16-byte one.
		return coder{writeIP, readIP}
	case typeinfo.BigFloat: // Its text would lose the precision.
		c = gobCoder
	case typeinfo.Userinfo:
		c = stringCoder(marshalUserinfo, unmarshalUserinfo)
	}
	return guardMarshaler(t, coder{
		func(e *encoder, v reflect.Value) error { return c.write(e, viewAs(t, v)) },
		func(d *decoder, v reflect.Value) error { return c.read(d, viewAs(t, v)) },
	})
}

// viewAs returns v's own memory as a t, which is the type that v's type is defined from.
func viewAs(t reflect.Type, v reflect.Value) reflect.Value {
	return reflect.NewAt(t, v.Addr().UnsafePointer()).Elem()
}

var errUnknownKeyZone = errors.New(
	"codec: a map's key is a time in a zone that this instance has not stored a key in yet, so look-ups would miss it")

func writeTime(e *encoder, v reflect.Value) error {
	t := *(*time.Time)(v.Addr().UnsafePointer())

	// A MessagePack timestamp has no zone. It is decoded in UTC if it is zero, and otherwise in the
	// reader's time.Local.
	cache := e.codec.Cache
	isZeroUTC := t.IsZero() && t.Location() == time.UTC
	mayUseReadersZone := !t.IsZero() && t.Location() == time.Local && cache == ""
	if isZeroUTC || mayUseReadersZone {
		return e.EncodeTime(t)
	}

	if cache != "" && e.inKey {
		cache.Remember(t)
	}
	body := timezone.Append(nil, t)
	if err := e.EncodeExtHeader(ExtTime, len(body)); err != nil {
		return err
	}
	return e.writeRaw(body)
}

func readTime(d *decoder, v reflect.Value) (err error) {
	const extTimestamp = -1
	t := (*time.Time)(v.Addr().UnsafePointer())
	body, end := d.peekExtension(ExtTime)
	if body == nil {
		if timestamp, _ := d.peekExtension(extTimestamp); timestamp == nil {
			return d.DecodeValue(v)
		}
		*t, err = d.DecodeTime()
		return err
	}

	d.in.pos = end
	if *t, err = timezone.Parse(body); err != nil || d.cache == "" {
		return err
	}
	var known bool
	if *t, known = d.cache.Restore(*t); d.inKey && !known {
		return errUnknownKeyZone
	}
	return nil
}

func writeIP(e *encoder, v reflect.Value) error {
	if v.IsNil() {
		return e.EncodeNil()
	}
	return e.EncodeString(string(v.Bytes()))
}

func readIP(d *decoder, v reflect.Value) error {
	if !msgpcode.IsString(d.peek()) {
		return d.DecodeValue(v)
	}
	ip, err := d.DecodeBytes()
	v.SetBytes(ip)
	return err
}

func marshalUserinfo(u *url.Userinfo) ([]byte, error) { return []byte(u.String()), nil }

func unmarshalUserinfo(u *url.Userinfo, text []byte) error {
	name, password, hasPassword := strings.Cut(string(text), ":")
	name, badName := url.PathUnescape(name)
	password, badPassword := url.PathUnescape(password)
	if badName != nil || badPassword != nil {
		// The errors of PathUnescape would quote part of the password.
		return errors.New("codec: the data has a malformed url.Userinfo")
	}
	*u = *url.User(name)
	if hasPassword {
		*u = *url.UserPassword(name, password)
	}
	return nil
}
