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
	terms := trip.Terms{Codec: c, Rules: msgpackRules, Exact: report.Exact, Faithful: true}
	if !report.Exact {
		c.Unchecked = true
		terms.ForUnchecked = c
	}
	if report.UnusualText { // The last release could not read such entries, so it must keep its own.
		terms.Schema = "text"
	}
	return terms, err
}

var msgpackRules = &diff.Rules{
	Format:    shape.Msgpack,
	ZoneNames: true,
	Opaque: func(t reflect.Type) bool {
		form := shape.FormOf(t)
		return form != shape.ByKind && form != shape.ByFields
	},
}
