package codec

import (
	"reflect"

	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/msgpack"
	"github.com/corral/corral/internal/value/roundtrip"
	"github.com/corral/corral/internal/value/timezone"
	"github.com/corral/corral/internal/value/typeinfo"
)

// msgpackCodec adds a name and guarantees to the codec of the internal msgpack package.
type msgpackCodec struct{ msgpack.Codec }

func (msgpackCodec) String() string { return "msgpack" }

func (c msgpackCodec) Guarantees(cache string, t reflect.Type) (roundtrip.Guarantees, error) {
	report, err := typeinfo.Check(t)
	c.Cache = timezone.Scope(cache)
	g := roundtrip.Guarantees{Codec: c, Schema: report.Schema, Rules: msgpackRules, Exact: report.Exact, Lossless: true}
	if !report.Exact { // A writer that made no round-trip check may have changed such a value.
		c.Unchecked = true
		g.ForUnchecked = c
	}
	return g, err
}

var msgpackRules = &diff.Rules{Library: typeinfo.Msgpack, EncodesItself: typeinfo.EncodesItself, ZoneNames: true}
