package untyped

import (
	"bytes"
	"encoding/json"
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/codec/protobuf"
)

var standard = codec.Snappy(codec.Msgpack())

func encode[V any](t testing.TB, c codec.Codec, v V) []byte {
	data, err := c.Append(nil, &v)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestDecodings(t *testing.T) {
	type point struct{ Y, X int }
	noon := time.Date(2024, 5, 6, 12, 0, 0, 5, time.UTC)
	list := structpb.NewListValue(&structpb.ListValue{Values: []*structpb.Value{structpb.NewBoolValue(true)}})
	long := strings.Repeat("a", 2000)
	for _, c := range []struct {
		data         []byte
		codec, value string
	}{
		{encode(t, standard, point{1, -2}), "snappy(msgpack)", `{"Y":1,"X":-2}`},
		{encode(t, standard, long), "snappy(msgpack)", `"` + long + `"`},
		{encode(t, standard, 53), "snappy(msgpack)", `53`},
		{encode(t, standard, uint64(math.MaxUint64)), "snappy(msgpack)", `18446744073709551615`},
		{encode(t, standard, []time.Time{noon, noon.In(time.FixedZone("", 7200)), {}}), "snappy(msgpack)",
			`["2024-05-06T12:00:00.000000005Z","2024-05-06T14:00:00.000000005+02:00","0001-01-01T00:00:00Z"]`},
		{encode(t, standard, map[int]bool{7: true}), "snappy(msgpack)", `{"7":true}`},
		{encode(t, standard, map[point]*int{{1, 2}: nil}), "snappy(msgpack)", `{"{\"Y\":1,\"X\":2}":null}`},
		{encode(t, standard, map[time.Time]string{noon: "<"}), "snappy(msgpack)", `{"2024-05-06T12:00:00.000000005Z":"<"}`},
		{encode(t, standard, []any{5, []int{1}, math.NaN(), float32(0.1), []byte{0, 255}, "\xff", netip.MustParseAddr("1.2.3.4")}),
			"snappy(msgpack)", `[5,[1],"NaN",0.1,"0x00ff","0xff","0x01020304"]`},
		{encode(t, codec.Msgpack(), []string{"a"}), "msgpack", `["a"]`},
		{encode(t, codec.JSON(), point{1, 1 << 60}), "json", `{"Y":1,"X":1152921504606846976}`},
		{encode(t, codec.Snappy(codec.JSON()), []string{long}), "snappy(json)", `["` + long + `"]`},
		{encode(t, codec.Raw(), "plain text\n"), "raw", `"plain text\n"`},
		{encode(t, codec.Raw(), ""), "raw", `""`},
		{encode(t, codec.Snappy(codec.Raw()), long), "snappy(raw)", `"` + long + `"`},
		{encode(t, protobuf.Codec(), &fieldmaskpb.FieldMask{Paths: []string{"ab", "cd"}}), "protobuf", `{"1":["ab","cd"]}`},
		{encode(t, codec.Snappy(protobuf.Codec()), list), "snappy(protobuf)", `{"6":{"1":{"4":1}}}`},
		{[]byte{0xdd, 0xff, 0xff, 0xff, 0xff}, "raw", `"0xddffffffff"`}, // The length is forged.
	} {
		if got := Decode(c.data)[0]; got.Codec != c.codec || string(got.Value) != c.value || got.Truncated {
			t.Errorf("got %s %s, want %s %s", got.Codec, got.Value, c.codec, c.value)
		}
	}
}

func TestOneDigitHasSeveralDecodings(t *testing.T) {
	got, _ := json.Marshal(Decode([]byte("5")))
	if string(got) != `[{"codec":"msgpack","value":53},{"codec":"json","value":5},{"codec":"raw","value":"5"}]` {
		t.Error(string(got))
	}
}

func checkBounds(t *testing.T, r Decoding) {
	var indented bytes.Buffer
	if err := json.Indent(&indented, r.Value, "", "  "); err != nil || indented.Len() > 7*maxBytes { // An escape is six bytes.
		t.Errorf("%s: %d bytes, %v: %.200s", r.Codec, indented.Len(), err, r.Value)
	}
}

func TestLargeAndDeepValuesAreTruncated(t *testing.T) {
	nested := func(opener byte, n int) []byte { return append(bytes.Repeat([]byte{opener}, n), 1) }
	for name, data := range map[string][]byte{
		"a long string":    encode(t, standard, map[string]string{"k": strings.Repeat("é", maxBytes)}),
		"many numbers":     encode(t, standard, make([]int, maxBytes)),
		"deep arrays":      nested(0x91, 5000),
		"keys inside keys": append(nested(0x81, 90), bytes.Repeat([]byte{1}, 90)...),
		"deep JSON":        []byte(strings.Repeat(`{"a":`, 5000) + "1" + strings.Repeat("}", 5000)),
		"binary":           bytes.Repeat([]byte{0xc1}, maxBytes),
	} {
		r := Decode(data)[0]
		checkBounds(t, r)
		if !r.Truncated || !bytes.Contains(r.Value, []byte("…")) {
			t.Errorf("%s: not truncated", name)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(encode(f, standard, map[any]any{1: time.Unix(1, 0).UTC(), "a": []int{1}}))
	f.Add(encode(f, protobuf.Codec(), &fieldmaskpb.FieldMask{Paths: []string{"ab", "cd"}}))
	f.Add([]byte(`{"a":[1,null]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, r := range Decode(data) {
			checkBounds(t, r)
		}
	})
}
