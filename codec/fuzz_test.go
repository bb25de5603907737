package codec_test

import (
	"bytes"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/codec"
)

// assorted has a field for each way that a decoder allocates or recurses.
type assorted struct {
	S []string
	B []byte
	I []int64
	M map[string]any
	N map[int]map[string]string
	A any
	T time.Time
	R *assorted
}

// heapBytes returns the bytes allocated so far. It is cheaper and less exact than allocated.
func heapBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// fuzzDecoder checks that no input kills the process, is changed, or allocates
// out of proportion to its size.
func fuzzDecoder(f *testing.F, c codec.Codec) {
	full := assorted{
		S: []string{"a"}, B: []byte{1}, I: []int64{1 << 40}, M: map[string]any{"k": []any{1.5}},
		N: map[int]map[string]string{1: {"a": "b"}}, A: "any", T: time.Unix(1, 1), R: &assorted{},
	}
	mixed := []any{nil, true, 1, time.Unix(1, 0).UTC(), map[int][]*string{1: {nil}}}
	for _, v := range []any{full, sampleUser(), chain(20), mixed, strings.Repeat("a", 600)} {
		f.Add(encode(f, c, v))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		original, before := bytes.Clone(data), heapBytes()
		for _, target := range []any{new(any), new(assorted), new(map[string]any), new(map[any]any), new([]user), new(string)} {
			_ = c.Decode(data, target)
		}
		if n := heapBytes() - before; n > 16<<20+10_000*uint64(len(data)) {
			t.Errorf("%d bytes of input allocated %d", len(data), n)
		}
		if !bytes.Equal(data, original) {
			t.Error("Decode changed its data")
		}
	})
}

func FuzzMsgpack(f *testing.F) { fuzzDecoder(f, codec.Msgpack()) }
func FuzzJSON(f *testing.F)    { fuzzDecoder(f, codec.JSON()) }
func FuzzSnappy(f *testing.F)  { fuzzDecoder(f, codec.Snappy(codec.Msgpack())) }

func FuzzRaw(f *testing.F) {
	f.Add([]byte("a"), uint8(1))
	f.Add([]byte("\x00\xff\x01"), uint8(200))
	f.Fuzz(func(t *testing.T, data []byte, times uint8) {
		for _, c := range []codec.Codec{codec.Raw(), codec.Snappy(codec.Raw())} {
			wantRoundTrip(t, c, strings.Repeat(string(data), int(times)))
		}
	})
}
