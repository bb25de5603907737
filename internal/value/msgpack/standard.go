package msgpack

import (
	"errors"
	"net"
	"net/url"
	"reflect"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/timezone"
	"github.com/corral/corral/internal/value/typeinfo"
)

// ofStandard returns the coder of one of shape.Standard's types, and of those defined from it.
func ofStandard(t reflect.Type) coder {
	var c coder
	switch t {
	case typeinfo.Time:
		return coder{writeTime, readTime}
	case typeinfo.IP: // its text makes 16 bytes of 4
		return ipCoder
	case typeinfo.BigFloat: // its text has no precision
		c = gobCoder
	case typeinfo.Userinfo:
		c = asString(marshalUserinfo, unmarshalUserinfo)
	default:
		c = libraryCoder
	}
	return byMethods(t, coder{
		func(e *encoder, v reflect.Value) error { return c.write(e, as(t, v)) },
		func(d *decoder, v reflect.Value) error { return c.read(d, as(t, v)) },
	})
}

// as returns v's own memory as a t, from which v's type is defined.
func as(t reflect.Type, v reflect.Value) reflect.Value {
	return reflect.NewAt(t, v.Addr().UnsafePointer()).Elem()
}

var errStrangeZone = errors.New("codec: a map's key is a time in a zone that this instance has yet to load one in, so look-ups would miss it")

func writeTime(e *encoder, v reflect.Value) error {
	t := *(*time.Time)(v.Addr().UnsafePointer())
	// A timestamp is read in UTC if it is zero, and else in time.Local.
	if loc := t.Location(); t.IsZero() && loc == time.UTC || !t.IsZero() && loc == time.Local && e.cache == "" {
		return e.EncodeTime(t)
	}
	if e.cache != "" && e.inKey {
		e.cache.Adopt(t)
	}
	e.scratch = timezone.Append(e.scratch[:0], t)
	return e.extension(extTime, e.scratch)
}

func readTime(d *decoder, v reflect.Value) (err error) {
	t := (*time.Time)(v.Addr().UnsafePointer())
	body, zoned := d.extension(extTime)
	switch {
	case zoned:
		if *t, err = timezone.Parse(body); err != nil || d.cache == "" {
			break
		}
		var known bool
		if *t, known = d.cache.Own(*t); d.inKey && !known {
			return errStrangeZone
		}
	case d.atTimestamp():
		*t, err = d.DecodeTime()
	default:
		err = d.DecodeValue(v)
	}
	return err
}

// atTimestamp reports whether the next value is MessagePack's own form of a time.
func (d *decoder) atTimestamp() bool {
	const timestamp = 0xff // the extension's type
	switch next := d.in.rest(); next[0] {
	case msgpcode.FixExt4, msgpcode.FixExt8:
		return next[1] == timestamp
	case msgpcode.Ext8:
		return next[2] == timestamp
	}
	return false
}

var ipCoder = func() coder {
	c := asString(func(ip *net.IP) ([]byte, error) { return *ip, nil }, func(ip *net.IP, data []byte) error {
		*ip = data
		return nil
	})
	return coder{func(e *encoder, v reflect.Value) error {
		if v.IsNil() {
			return e.EncodeNil()
		}
		return c.write(e, v)
	}, c.read}
}()

func marshalUserinfo(u *url.Userinfo) ([]byte, error) { return []byte(u.String()), nil }

func unmarshalUserinfo(u *url.Userinfo, text []byte) error {
	name, password, hasPassword := strings.Cut(string(text), ":")
	name, badName := url.PathUnescape(name)
	password, badPassword := url.PathUnescape(password)
	if badName != nil || badPassword != nil {
		return errors.New("codec: the data has a malformed url.Userinfo") // theirs would quote it
	}
	*u = *url.User(name)
	if hasPassword {
		*u = *url.UserPassword(name, password)
	}
	return nil
}
