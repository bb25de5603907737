package roundtrip_test

import (
	"errors"
	"flag"
	"math/rand/v2"
	"reflect"
	"testing"

	vmsgpack "github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/testenv/valuedump"
	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/roundtrip"
)

var seeds = flag.Uint64("seeds", 1500, "how many random types each property is tried on")

// eachValue calls try with a pointer to each of some random values, and the CheckedCodec of its
// type.
func eachValue(t *testing.T, lossy bool, try func(seed uint64, checked *roundtrip.CheckedCodec, v any)) {
	for seed := range *seeds {
		g := generator{rand.New(rand.NewPCG(seed, 9)), lossy}
		typ := g.newType(4, false)
		checked, err := roundtrip.New(codec.Snappy(codec.Msgpack()), "c", typ, 8<<20, func(message string, args ...any) {
			t.Errorf("seed %d: %s %v", seed, message, args)
		})
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for range 4 {
			v := reflect.New(typ)
			g.fill(v.Elem(), 7)
			try(seed, checked, v.Interface())
			if t.Failed() {
				t.FailNow()
			}
		}
	}
}

func newLike(v any) any { return reflect.New(reflect.TypeOf(v).Elem()).Interface() }

func TestRandomValuesAreCachedAndEqual(t *testing.T) {
	eachValue(t, false, func(seed uint64, checked *roundtrip.CheckedCodec, v any) {
		want := valuedump.Of(v)
		loaded := newLike(v)
		fetched := newLike(v)
		data, _, err := checked.Encode(nil, v, loaded)
		if err == nil {
			err = checked.Decode(data, true, fetched)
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
	eachValue(t, true, func(seed uint64, checked *roundtrip.CheckedCodec, v any) {
		decoded := newLike(v)
		_, _, err := checked.Encode(nil, v, decoded)
		if err == nil {
			kept++
		} else {
			refused++
			if _, hasPath := errors.AsType[*diff.Difference](err); !hasPath {
				t.Errorf("seed %d: no path in %v", seed, err)
			}
		}
		got, want := valuedump.Of(decoded), valuedump.Of(v)
		if (got == want) != (err == nil) {
			t.Errorf("seed %d, %T: %v\ngot  %s\nwant %s", seed, v, err, got, want)
		}
	})
	t.Logf("%d kept, %d refused", kept, refused)
	if refused < kept/50 {
		t.Error("too few values were lossy to show anything")
	}
}

// Entries in format 1 hold what the msgpack library wrote, and must decode as the library would.
func TestRandomValuesOfTheLibraryReadAsItReadsThem(t *testing.T) {
	compared := 0
	byLibrary := func(v, decoded any) (data []byte, err error) {
		defer safecall.Recover(&err)
		if data, err = vmsgpack.Marshal(v); err == nil {
			err = vmsgpack.Unmarshal(data, decoded)
		}
		return data, err
	}
	eachValue(t, true, func(seed uint64, checked *roundtrip.CheckedCodec, v any) {
		got, want := newLike(v), newLike(v)
		data, err := byLibrary(v, want)
		if err != nil {
			return
		}
		compared++
		if err := checked.Decode(append([]byte{0}, data...), true, got); err != nil || valuedump.Of(got) != valuedump.Of(want) {
			t.Errorf("seed %d, %T: %v\ngot  %s\nwant %s", seed, v, err, valuedump.Of(got), valuedump.Of(want))
		}
	})
	if compared < int(*seeds) {
		t.Errorf("the library took only %d values", compared)
	}
}
