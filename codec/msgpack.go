package codec

import (
	"reflect"

	"github.com/corral/corral/internal/diff"
	"github.com/corral/corral/internal/pack"
	"github.com/corral/corral/internal/shape"
	"github.com/corral/corral/internal/trip"
	"github.com/corral/corral/internal/zone"
)

type msgpackCodec struct{ pack.Codec }

func (msgpackCodec) String() string { return "msgpack" }

func (c msgpackCodec) Terms(cache string, t reflect.Type) (trip.Terms, error) {
	report, err := shape.Check(t)
	c.Cache = zone.Scope(cache)
	terms := trip.Terms{Codec: c, Schema: report.Schema, Rules: msgpackRules, Exact: report.Exact, Faithful: true}
	if !report.Exact {
		c.Unchecked = true
		terms.ForUnchecked = c
	}
	return terms, err
}

var msgpackRules = &diff.Rules{Format: shape.Msgpack, Opaque: shape.EncodesItself, ZoneNames: true}
