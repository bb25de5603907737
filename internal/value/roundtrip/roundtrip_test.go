package roundtrip_test

import (
	"errors"
	"flag"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/testenv/valuedump"
	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/roundtrip"
)

var seeds = flag.Uint64("seeds", 1500, "how many random types each property is tried on")

// eachValue calls try with a pointer to each of some random values, and the Route of their type.
func eachValue(t *testing.T, lossy bool, try func(seed uint64, route *roundtrip.CheckedCodec, v any)) {
	for seed := range *seeds {
		g := generator{rand.New(rand.NewPCG(seed, 9)), lossy}
		typ := g.newType(4, false)
		route, err := roundtrip.New(codec.Snappy(codec.Msgpack()), "c", typ, 8<<20, func(message string, args ...any) {
			t.Errorf("seed %d: %s %v", seed, message, args)
		})
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for range 4 {
			v := reflect.New(typ)
			g.fill(v.Elem(), 7)
			try(seed, route, v.Interface())
			if t.Failed() {
				t.FailNow()
			}
		}
	}
}

func another(v any) any { return reflect.New(reflect.TypeOf(v).Elem()).Interface() }

func TestRandomValuesAreCachedAndEqual(t *testing.T) {
	eachValue(t, false, func(seed uint64, route *roundtrip.CheckedCodec, v any) {
		want := valuedump.Of(v)
		loaded := another(v)
		fetched := another(v)
		data, _, err := route.Encode(nil, v, loaded)
		if err == nil {
			err = route.Decode(data, true, fetched)
		}
		for _, got := range []any{v, loaded, fetched} {
			if err != nil || valuedump.Of(got) != want {
				t.Errorf("seed %d, %T: %v\ngot  %s\nwant %s", seed, v, err, valuedump.Of(got), want)
			}
		}
	})
}

func TestRandomValuesAreRefusedIfAndOnlyIfTheyChange(t *testing.T) {
	var kept, refused int
	eachValue(t, true, func(seed uint64, route *roundtrip.CheckedCodec, v any) {
		back := another(v)
		_, _, err := route.Encode(nil, v, back)
		if _, located := errors.AsType[*diff.Difference](err); err == nil {
			kept++
		} else if refused++; !located {
			t.Errorf("seed %d: no path in %v", seed, err)
		}
		if got, want := valuedump.Of(back), valuedump.Of(v); (got == want) != (err == nil) {
			t.Errorf("seed %d, %T: %v\ngot  %s\nwant %s", seed, v, err, got, want)
		}
	})
	t.Logf("%d kept, %d refused", kept, refused)
	if refused < kept/50 {
		t.Error("too few values were lossy to show anything")
	}
}

// Format 1 entries hold the library's bytes, and mean what it reads in them.
func TestRandomValuesOfTheLibraryReadAsItReadsThem(t *testing.T) {
	compared := 0
	byLibrary := func(v, back any) (data []byte, err error) {
		defer safecall.Recover(&err)
		if data, err = msgpack.Marshal(v); err == nil {
			err = msgpack.Unmarshal(data, back)
		}
		return data, err
	}
	eachValue(t, true, func(seed uint64, route *roundtrip.CheckedCodec, v any) {
		got, want := another(v), another(v)
		data, err := byLibrary(v, want)
		if err != nil {
			return
		}
		compared++
		if err := route.Decode(append([]byte{0}, data...), true, got); err != nil || valuedump.Of(got) != valuedump.Of(want) {
			t.Errorf("seed %d, %T: %v\ngot  %s\nwant %s", seed, v, err, valuedump.Of(got), valuedump.Of(want))
		}
	})
	if compared < int(*seeds) {
		t.Errorf("the library took only %d values", compared)
	}
}
