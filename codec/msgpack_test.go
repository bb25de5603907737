package codec_test

import (
	"encoding/binary"
	"encoding/hex"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/codec"
)

func TestMsgpackBytes(t *testing.T) {
	v := struct {
		ID     int
		Name   string `msgpack:"n" json:"name"`
		Secret bool   `json:"-"`
		Local  int    `msgpack:"-"`
		At     time.Time
	}{300, "ab", true, 1, time.Unix(1, 0)}
	const want = "84" + "a24944" + "cd012c" + "a16e" + "a26162" + "a6536563726574" + "c3" + "a24174" + "d6ff00000001"
	if got := hex.EncodeToString(encode(t, codec.Msgpack(), &v)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// The same for what the msgpack library has no form for.
func TestMsgpackBytesOfFormat2(t *testing.T) {
	type Base struct{ ID int }
	at := time.Unix(1, 2)
	const instant = "0000000000000001" + "00000002"
	for want, v := range map[string]any{
		"c70dbd" + "00" + instant:                              at.UTC(),
		"c714bd" + "02" + "b0b502" + "03" + "495354" + instant: at.In(time.FixedZone("IST", 19800)),
		"91" + "92" + "c703bc" + "696e74" + "cd012c":           []any{300},
		"91" + "92" + "c701bc2a" + "c0":                        []*[]int{new([]int)},
		"81" + "a442617365" + "c0":                             struct{ *Base }{},
		"a4" + "c0000201":                                      net.IP{192, 0, 2, 1},
	} {
		data := encode(t, codec.Msgpack(), v)
		got := reflect.New(reflect.TypeOf(v))
		err := codec.Msgpack().Decode(data, got.Interface())
		if hex.EncodeToString(data) != want || err != nil || !reflect.DeepEqual(got.Elem().Interface(), v) {
			t.Errorf("a %T is %x, not %s, and comes back as %v, %v", v, data, want, got.Elem(), err)
		}
	}
}

// Between them, these hold every first byte that MessagePack has but 0xc1.
var everyForm = []string{
	"\x00", "\x7f", "\xe0", "\xff", "\xc0", "\xc2", "\xc3", "\x80", "\x81\x01\x02", "\x90", "\x92\x01\x02", "\xa0", "\xa2ab",
	"\xc4\x01a", "\xc5\x00\x01a", "\xc6\x00\x00\x00\x01a", "\xd9\x01a", "\xda\x00\x01a", "\xdb\x00\x00\x00\x01a",
	"\xc7\x01Ta", "\xc8\x00\x01Ta", "\xc9\x00\x00\x00\x01Ta",
	"\xd4T1", "\xd5T12", "\xd6T1234", "\xd7T12345678", "\xd8T1234567812345678",
	"\xca1234", "\xcb12345678", "\xcc1", "\xcd12", "\xce1234", "\xcf12345678", "\xd01", "\xd112", "\xd21234", "\xd312345678",
	"\xdc\x00\x01\x01", "\xdd\x00\x00\x00\x01\x01", "\xde\x00\x01\x01\x02", "\xdf\x00\x00\x00\x01\x01\x02",
}

// A RawMessage is written as it is, so Append's verdict is that of the walk alone.
func TestMsgpackKnowsTheEndOfEveryForm(t *testing.T) {
	c := codec.Msgpack()
	for _, form := range everyForm {
		keeps(t, c, []msgpack.RawMessage{msgpack.RawMessage("\x92" + form + form)})
		for n := range len(form) {
			_, err := c.Append(nil, msgpack.RawMessage(form[:n]))
			wantError(t, hex.EncodeToString([]byte(form[:n])), err, "ends before")
		}
		_, err := c.Append(nil, msgpack.RawMessage(form+"\x00"))
		wantError(t, hex.EncodeToString([]byte(form)), err, "goes on after")
	}
}

func TestMsgpackForgedLengths(t *testing.T) {
	forged := []string{
		"\xc6\x0f\xff\xff\xff", "\xdb\x0f\xff\xff\xff", "\xc9\x0f\xff\xff\xff\xff", "\xdd\x00\xff\xff\xff", "\xdf\x00\x1f\xff\xff",
		"\xdd\xff\xff\xff\xff", "\xdf\xff\xff\xff\xff",
		// The library looks for a map's length inside an extension, even a time.
		"\xd7\xff\xdf\x00\x1f\xff\xff\x00\x00\x00",
		"\xc7\x05\x01\xdf\x00\x1f\xff\xff",
	}
	for _, data := range forged {
		for _, target := range []any{
			new([]byte), new(string), new([]int64), new([]string),
			new(map[string]any), new(map[string]string), new(map[string]map[int]int),
		} {
			var err error
			n := allocated(func() { err = codec.Msgpack().Decode([]byte(data), target) })
			if err == nil || n > 1<<20 {
				t.Errorf("%x into a %T: allocated %d bytes, error %v", data, target, n, err)
			}
		}
	}
}

func TestMsgpackDeepData(t *testing.T) {
	type nest map[string]nest
	const depth = 100_000
	maps := strings.Repeat("\x81\xa1a", depth) + "\xc0"
	length := string(binary.BigEndian.AppendUint32(nil, uint32(len(maps))))
	count := string(binary.BigEndian.AppendUint32(nil, depth+1))
	for name, c := range map[string]struct {
		data   string
		target any
		want   string
	}{
		"arrays":              {strings.Repeat("\x91", depth) + "\xc0", new(any), "MaxDepth"},
		"maps":                {maps, new(nest), "MaxDepth"},
		"in an unknown field": {maps, new(address), "MaxDepth"},
		"in an extension":     {"\xc9" + length + "\x01" + maps, new(nest), "extension"},
		"one per extension":   {"\xdf" + count + strings.Repeat("\xa1a\xd4\x01\x81", depth) + "\xa1a\xc0", new(nest), "extension"},
		"after an empty one":  {"\x92\xc7\x00\x01\x80", new([]nest), "extension"},
	} {
		wantError(t, name, codec.Msgpack().Decode([]byte(c.data), c.target), c.want)
	}
}

// The first byte of a time can be any, that of a map included.
func TestMsgpackKeepsEveryTime(t *testing.T) {
	want := []time.Time{{}, time.Unix(-1, 1), time.Date(9999, 1, 1, 0, 0, 0, 1, time.FixedZone("", 3600))}
	for first := range int64(256) {
		want = append(want, time.Unix(first<<24, 0), time.Unix(1, first<<22))
	}
	for i, got := range trip(t, codec.Msgpack(), want) {
		if !got.Equal(want[i]) {
			t.Errorf("got %v, want %v", got, want[i])
		}
	}
}

// The library would recurse for ever on the type, whatever the value.
func TestMsgpackRefusesATypeThatEmbedsItself(t *testing.T) {
	type Scope struct {
		*Scope
		Name string
	}
	c := codec.Msgpack()
	for _, v := range []any{&Scope{}, []any{Scope{}}} {
		_, err := c.Append(nil, v)
		wantError(t, "Append", err, "cyclic")
	}
	wantError(t, "Decode", c.Decode([]byte("\x91\x80"), new([]Scope)), "embeds itself")
	keeps(t, codec.JSON(), Scope{Name: "root"})
}

func TestMsgpackForgedTypesAndTimes(t *testing.T) {
	pair := func(name string) string { return "\x92\xc7" + string([]byte{byte(len(name))}) + "\xbc" + name + "\xc0" }
	instant := strings.Repeat("\x00", 12)
	for _, data := range []string{
		pair("os.File"), pair("[1000000000]int"), pair("[-1]int"), pair("[16][16]int"), pair("map[[]int]int"), pair("map[net.IP]int"),
		pair("]"), pair(strings.Repeat("[]", 100) + "int"),
		"\xd4\xbd\x00", "\xc7\x0d\xbd\x09" + instant, "\xc7\x0d\xbd\x02" + instant, "\xc7\x0f\xbd\x03\x00\x7f" + instant,
	} {
		var got any
		if err := codec.Msgpack().Decode([]byte(data), &got); err == nil || strings.Contains(err.Error(), "panic") {
			t.Errorf("%x gives %v, %v", data, got, err)
		}
	}
}

func TestMsgpackUnhashableKey(t *testing.T) {
	wantError(t, "Decode", codec.Msgpack().Decode([]byte("\x81\x90\x01"), new(map[any]any)), "unhashable")
}

// These are the changes that docs/values.md lists.
func TestWhatChangesOnTheTrip(t *testing.T) {
	type Base struct{ ID int }
	type private struct{ Shown, hidden int }
	mp := codec.Msgpack()
	js := codec.JSON()
	now := time.Now()
	zoned := now.In(time.FixedZone("Far", 5400))
	shared := new(int)
	pointers := trip(t, mp, []*int{shared, shared})
	for name, c := range map[string]struct{ got, want any }{
		"monotonic":        {trip(t, mp, now), now.Round(0)},
		"zero time":        {trip(t, mp, time.Time{}), time.Time{}},
		"unexported":       {trip(t, mp, private{1, 2}), private{Shown: 1}},
		"struct in any":    {trip[any](t, mp, Base{1}), map[string]any{"ID": int8(1)}},
		"shared pointers":  {pointers[0] == pointers[1], false},
		"JSON offset":      {trip(t, js, zoned).Format("-0700 MST"), "+0130 +0130"},
		"JSON any":         {trip[any](t, js, 1), 1.0},
		"JSON broken text": {trip(t, js, "\xff"), "\ufffd"},
		"Raw nil":          {trip(t, codec.Raw(), []byte(nil)), []byte{}},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s: got %#v, want %#v", name, c.got, c.want)
		}
	}
}
