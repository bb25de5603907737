package codec_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/corral/corral/codec"
)

// The Msgpack codec refuses this type.
func TestJSONTakesATypeThatEmbedsItself(t *testing.T) {
	type Scope struct {
		*Scope
		Name string
	}
	wantRoundTrip(t, codec.JSON(), Scope{Name: "root"})
}

// These are the changes that docs/values.md lists.
func TestWhatARoundTripChanges(t *testing.T) {
	type Base struct{ ID int }
	type private struct{ Shown, hidden int }
	mp := codec.Msgpack()
	js := codec.JSON()
	now := time.Now()
	zoned := now.In(time.FixedZone("Far", 5400))
	shared := new(int)
	pointers := roundTrip(t, mp, []*int{shared, shared})
	for name, c := range map[string]struct{ got, want any }{
		"monotonic":        {roundTrip(t, mp, now), now.Round(0)},
		"zero time":        {roundTrip(t, mp, time.Time{}), time.Time{}},
		"unexported":       {roundTrip(t, mp, private{1, 2}), private{Shown: 1}},
		"struct in any":    {roundTrip[any](t, mp, Base{1}), map[string]any{"ID": int8(1)}},
		"shared pointers":  {pointers[0] == pointers[1], false},
		"JSON offset":      {roundTrip(t, js, zoned).Format("-0700 MST"), "+0130 +0130"},
		"JSON any":         {roundTrip[any](t, js, 1), 1.0},
		"JSON broken text": {roundTrip(t, js, "\xff"), "\ufffd"},
		"Raw nil":          {roundTrip(t, codec.Raw(), []byte(nil)), []byte{}},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s: got %#v, want %#v", name, c.got, c.want)
		}
	}
}
