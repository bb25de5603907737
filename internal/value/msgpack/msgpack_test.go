package msgpack_test

import (
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/valuedump"
	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/msgpack"
)

// standard has the default limits of package codec.
var standard = msgpack.Codec{Limits: msgpack.Limits{MaxBytes: 64 << 20, MaxDepth: 1000}}

func encode(t testing.TB, v any) []byte {
	t.Helper()
	data, err := standard.Append(nil, v)
	if err != nil {
		t.Fatalf("Append of a %T: %v", v, err)
	}
	return data
}

// wantRoundTrip checks that v decodes to an equal value, and returns its encoding.
func wantRoundTrip(t *testing.T, v any) []byte {
	t.Helper()
	original := reflect.New(reflect.TypeOf(v))
	decoded := reflect.New(reflect.TypeOf(v))
	original.Elem().Set(reflect.ValueOf(v))
	data := encode(t, original.Interface())
	err := standard.Decode(data, decoded.Interface())
	got := valuedump.Of(decoded.Interface())
	want := valuedump.Of(original.Interface())
	if err != nil || got != want {
		t.Errorf("%T: %v\ngot  %.200s\nwant %.200s", v, err, got, want)
	}
	return data
}

func wantError(t *testing.T, what string, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%s: got error %v, want one with %q", what, err, text)
	}
}

type (
	Base    struct{ ID int }
	address struct {
		Street, City string
		Zip          int
	}
	// nullable has a text that shows its payload plainly.
	nullable struct{ sql.NullString }
	// encrypted has a text that hides its field.
	encrypted struct{ Plain string }
	// wrapper has JSON that shows its unexported field plainly.
	wrapper[T any] struct{ data T }
	// byGob, byJSON and bySQL have only unexported data, and one pair of methods each.
	byGob  struct{ text string }
	byJSON struct{ n int }
	bySQL  struct{ n int64 }
)

func (n nullable) MarshalText() ([]byte, error) { return []byte(n.String), nil }
func (n *nullable) UnmarshalText(text []byte) error {
	n.NullString = sql.NullString{String: string(text), Valid: len(text) > 0}
	return nil
}

func (e encrypted) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, []byte(e.Plain)), nil }
func (e *encrypted) UnmarshalText(text []byte) error {
	plain, err := hex.DecodeString(string(text))
	e.Plain = string(plain)
	return err
}

func (w wrapper[T]) MarshalJSON() ([]byte, error)     { return json.Marshal(w.data) }
func (w *wrapper[T]) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &w.data) }

func (g byGob) GobEncode() ([]byte, error) { return []byte(g.text), nil }
func (g *byGob) GobDecode(data []byte) error {
	g.text = string(data)
	return nil
}

func (j byJSON) MarshalJSON() ([]byte, error)     { return json.Marshal(j.n) }
func (j *byJSON) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &j.n) }

func (s bySQL) Value() (driver.Value, error) { return s.n, nil }
func (s *bySQL) Scan(column any) error {
	s.n = column.(int64)
	return nil
}

func TestEveryKindRoundTrips(t *testing.T) {
	type (
		level int16
		day   time.Time
	)
	india := time.Unix(1, 2).In(time.FixedZone("IST", 19800))
	for name, values := range map[string][]any{
		"integers":   {math.MinInt64, int8(-1), int16(300), int32(-1), int64(1), uint(1), uint8(255), uint64(math.MaxUint64), level(1)},
		"floats":     {float32(0.1), 0.1, math.Inf(-1), math.NaN(), math.Copysign(0, -1)},
		"strings":    {"", "\xff", strings.Repeat("a", 31), strings.Repeat("a", 32), strings.Repeat("a", 255), strings.Repeat("a", 256)},
		"pointers":   {(*int)(nil), new(0), new((*int)(nil)), new(new((*int)(nil))), new([]int)},
		"lists":      {[]bool(nil), []bool{}, []bool{true}, [2]string{"a"}, []byte(nil), []byte{}, [2]byte{1}},
		"maps":       {map[int]int(nil), map[int]int{}, map[Base][]int{{1}: {2}, {2}: nil}},
		"interfaces": {[]any{nil, 1, int8(1), uintptr(1), 1i, india, []string{}, map[int]*string{1: nil}, [2]int{1}, []any(nil)}},
		"structs":    {struct{}{}, struct{ Base }{Base{1}}, struct{ *Base }{}, struct{ *Base }{&Base{}}},
		"standard": {
			india, day(india), time.Time{}, net.IP(nil), net.IP{}, net.IP{192, 0, 2, 1}, netip.MustParseAddr("fe80::1%eth0"),
			big.NewInt(-1), new(big.Float).SetPrec(200).SetInt64(3), url.URL{Host: "example.com", User: url.UserPassword("a:b", "")},
		},
		"marshalers": {nullable{sql.NullString{Valid: true}}, encrypted{"a"}, wrapper[time.Time]{india}, byGob{"a"}, byJSON{1}, bySQL{1}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, v := range values {
				wantRoundTrip(t, v)
			}
		})
	}
}

// Redis holds these bytes, so they must never change.
func TestStoredBytesOfAStruct(t *testing.T) {
	v := struct {
		ID     int
		Name   string `msgpack:"n" json:"name"`
		Secret bool   `json:"-"`
		Local  int    `msgpack:"-"`
		At     time.Time
	}{300, "ab", true, 1, time.Unix(1, 0)}
	const want = "84" + "a24944" + "cd012c" + "a16e" + "a26162" + "a6536563726574" + "c3" + "a24174" + "d6ff00000001"
	if got := hex.EncodeToString(encode(t, &v)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// Redis holds these bytes too. Most are encodings that the library lacks.
func TestStoredBytesOfEachEncoding(t *testing.T) {
	type asArray struct {
		_msgpack struct{} `msgpack:",as_array"` //nolint:unused // The codec reads this field's tag.
		A, B     bool
	}
	type sparse struct {
		A []int `msgpack:",omitempty"`
		B []int `msgpack:",omitempty"`
	}
	at := time.Unix(1, 2)
	const instant = "0000000000000001" + "00000002"
	for want, v := range map[string]any{
		"c70dbd" + "00" + instant:                              at.UTC(),
		"c714bd" + "02" + "b0b502" + "03" + "495354" + instant: at.In(time.FixedZone("IST", 19800)),

		"91" + "92" + "c703bc" + "696e74" + "cd012c": []any{300},
		"91" + "92" + "c701bc2a" + "c0":              []*[]int{new([]int)},
		"81" + "a442617365" + "c0":                   struct{ *Base }{},
		"81" + "a24944" + "01":                       struct{ Base }{Base{1}},
		"92" + "c3" + "c2":                           asArray{A: true},
		"81" + "a142" + "90":                         sparse{B: []int{}},
		"a4" + "c0000201":                            net.IP{192, 0, 2, 1},
		"a2" + "3631":                                encrypted{"a"},
		"91" + "07":                                  wrapper[int]{7},
		"a1" + "61":                                  byGob{"a"},
		"a1" + "37":                                  byJSON{7},
		"91" + "d30000000000000007":                  bySQL{7},
		"c0":                                         byJSON{},

		"82" + "a6537472696e67" + "a0" + "a556616c6964" + "c3": nullable{sql.NullString{Valid: true}},
	} {
		data := wantRoundTrip(t, v)
		got := reflect.New(reflect.TypeOf(v))
		err := standard.Decode(data, got.Interface())
		if hex.EncodeToString(data) != want || err != nil || !reflect.DeepEqual(got.Elem().Interface(), v) {
			t.Errorf("a %T is %x, want %s, and comes back as %v, %v", v, data, want, got.Elem(), err)
		}
	}
}

// The first byte of a time's body can have any value, including that of a map's first byte.
func TestEveryTimestampRoundTrips(t *testing.T) {
	want := []time.Time{{}, time.Unix(-1, 1), time.Date(9999, 1, 1, 0, 0, 0, 1, time.FixedZone("", 3600))}
	for first := range int64(256) {
		want = append(want, time.Unix(first<<24, 0), time.Unix(1, first<<22))
	}
	wantRoundTrip(t, want)
}

func TestACachesLocalTimeCarriesItsOffset(t *testing.T) {
	forCache := standard
	forCache.Cache = "c"
	data, err := forCache.Append(nil, time.Unix(1, 0))
	const idPos = 2 // The ID follows the first byte and the length.
	if err != nil || int8(data[idPos]) != msgpack.ExtTime {
		t.Errorf("got %x, %v", data, err)
	}
}

func TestLimitsAreExact(t *testing.T) {
	v := [][]string{{"abc"}} // This takes 6 bytes and 2 levels.
	for limits, want := range map[msgpack.Limits]string{
		{MaxBytes: 6, MaxDepth: 2}: "",
		{MaxBytes: 5, MaxDepth: 2}: "MaxBytes, 5",
		{MaxBytes: 6, MaxDepth: 1}: "MaxDepth, 1",
	} {
		c := msgpack.Codec{Limits: limits}
		_, appendErr := c.Append([]byte("not counted"), v)
		decodeErr := c.Decode(encode(t, v), new([][]string))
		if want != "" {
			wantError(t, "Append", appendErr, want)
			wantError(t, "Decode", decodeErr, want)
		} else if err := errors.Join(appendErr, decodeErr); err != nil {
			t.Error(err)
		}
	}
}

func TestACycleThroughLargePartsIsReportedAsACycle(t *testing.T) {
	type node struct {
		Text string
		Next *node
	}
	v := &node{Text: strings.Repeat("a", 1000)}
	v.Next = v
	_, err := msgpack.Codec{Limits: msgpack.Limits{MaxBytes: 10_000, MaxDepth: 1000}}.Append(nil, v)
	wantError(t, "Append", err, "cyclic")
}

// The library would recurse forever on the type, whatever the value.
func TestATypeThatEmbedsItselfIsRefused(t *testing.T) {
	type Scope struct {
		*Scope
		Name string
	}
	for _, v := range []any{&Scope{}, []any{Scope{}}} {
		_, err := standard.Append(nil, v)
		wantError(t, "Append", err, "cyclic")
	}
	wantError(t, "Decode", standard.Decode([]byte("\x91\x80"), new([]Scope)), "embeds itself")
}

func TestAnErrorHasAPathWithoutKeys(t *testing.T) {
	type lines[T any] struct {
		ByName map[string][]struct{ Total T }
	}
	data := encode(t, lines[string]{map[string][]struct{ Total string }{"a secret": {{"text"}}}})
	err := standard.Decode(data, new(lines[int]))
	if got, ok := errors.AsType[*diff.Difference](err); !ok || got.Path != ".ByName[][].Total" {
		t.Errorf("got %v", err)
	}
}

func TestUncheckedRefusesWhatItsWriterMayHaveChanged(t *testing.T) {
	type withUnexported struct{ ID, cents int }
	unchecked := standard
	unchecked.Unchecked = true
	for name, c := range map[string]struct {
		written, target any
		want            error
	}{
		"plain struct":     {Base{1}, new(Base), nil},
		"typed in an any":  {[]any{1, []int{1}}, new([]any), nil},
		"unmasked fields":  {nullable{sql.NullString{String: "a"}}, new(nullable), nil},
		"unexported data":  {withUnexported{1, 2}, new(withUnexported), msgpack.ErrUnchecked},
		"struct in an any": {[]any{Base{1}}, new([]any), msgpack.ErrUnchecked},
		"masked fields":    {struct{ Plain string }{"a"}, new(encrypted), msgpack.ErrUnchecked},
	} {
		if err := unchecked.Decode(encode(t, c.written), c.target); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
