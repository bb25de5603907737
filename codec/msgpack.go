package codec

import (
	"reflect"

	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/msgpack"
	"github.com/corral/corral/internal/value/roundtrip"
	"github.com/corral/corral/internal/value/timezone"
	"github.com/corral/corral/internal/value/typeinfo"
)

type msgpackCodec struct{ msgpack.Codec }

func (msgpackCodec) String() string { return "msgpack" }

func (c msgpackCodec) Terms(cache string, t reflect.Type) (roundtrip.Guarantees, error) {
	report, err := typeinfo.Check(t)
	c.Cache = timezone.Scope(cache)
	terms := roundtrip.Guarantees{Codec: c, Schema: report.Schema, Rules: msgpackRules, Exact: report.Exact, Faithful: true}
	if !report.Exact {
		c.Unchecked = true
		terms.ForUnchecked = c
	}
	return terms, err
}

var msgpackRules = &diff.Rules{Format: typeinfo.Msgpack, Opaque: typeinfo.EncodesItself, ZoneNames: true}
