package msgpack_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"runtime"
	"strings"
	"testing"

	vmsgpack "github.com/vmihailenco/msgpack/v5"
)

// allocated returns the bytes that fn allocates.
func allocated(fn func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fn()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// everyFirstByte has a value for every first byte that MessagePack defines, with the ends of each
// range.
var everyFirstByte = []string{
	"\x00", "\x7f", "\xe0", "\xff", "\xc0", "\xc2", "\xc3", "\x80", "\x81\x01\x02", "\x90", "\x92\x01\x02", "\xa0", "\xa2ab",
	"\xc4\x01a", "\xc5\x00\x01a", "\xc6\x00\x00\x00\x01a", "\xd9\x01a", "\xda\x00\x01a", "\xdb\x00\x00\x00\x01a",
	"\xc7\x01Ta", "\xc8\x00\x01Ta", "\xc9\x00\x00\x00\x01Ta",
	"\xd4T1", "\xd5T12", "\xd6T1234", "\xd7T12345678", "\xd8T1234567812345678",
	"\xca1234", "\xcb12345678", "\xcc1", "\xcd12", "\xce1234", "\xcf12345678", "\xd01", "\xd112", "\xd21234", "\xd312345678",
	"\xdc\x00\x01\x01", "\xdd\x00\x00\x00\x01\x01", "\xde\x00\x01\x01\x02", "\xdf\x00\x00\x00\x01\x01\x02",
}

// A RawMessage is written as it is, so only the scan decides whether Append succeeds.
func TestScanFindsTheEndOfEveryValue(t *testing.T) {
	for _, value := range everyFirstByte {
		wantRoundTrip(t, []vmsgpack.RawMessage{vmsgpack.RawMessage("\x92" + value + value)})
		for n := range len(value) {
			_, err := standard.Append(nil, vmsgpack.RawMessage(value[:n]))
			wantError(t, hex.EncodeToString([]byte(value[:n])), err, "ends before")
		}
		_, err := standard.Append(nil, vmsgpack.RawMessage(value+"\x00"))
		wantError(t, hex.EncodeToString([]byte(value)), err, "goes on after")
	}
}

func TestForgedLengths(t *testing.T) {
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
			n := allocated(func() { err = standard.Decode([]byte(data), target) })
			if err == nil || n > 1<<20 {
				t.Errorf("%x into a %T: allocated %d bytes, error %v", data, target, n, err)
			}
		}
	}
}

func TestDeepData(t *testing.T) {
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
		wantError(t, name, standard.Decode([]byte(c.data), c.target), c.want)
	}
}

func TestForgedTypesAndTimes(t *testing.T) {
	typed := func(name string) string { return "\x92\xc7" + string([]byte{byte(len(name))}) + "\xbc" + name + "\xc0" }
	instant := strings.Repeat("\x00", 12)
	for _, data := range []string{
		typed("os.File"), typed("[1000000000]int"), typed("[-1]int"), typed("[16][16]int"), typed("map[[]int]int"), typed("map[net.IP]int"),
		typed("]"), typed(strings.Repeat("[]", 100) + "int"),
		"\xd4\xbd\x00", "\xc7\x0d\xbd\x09" + instant, "\xc7\x0d\xbd\x02" + instant, "\xc7\x0f\xbd\x03\x00\x7f" + instant,
	} {
		var got any
		if err := standard.Decode([]byte(data), &got); err == nil || strings.Contains(err.Error(), "panic") {
			t.Errorf("%x gives %v, %v", data, got, err)
		}
	}
}

func TestUnhashableKey(t *testing.T) {
	wantError(t, "Decode", standard.Decode([]byte("\x81\x90\x01"), new(map[any]any)), "unhashable")
}

func TestDataOfTheWrongLength(t *testing.T) {
	wantError(t, "array", standard.Decode(encode(t, []int{1, 2}), new([1]int)), "more elements")
	wantError(t, "wrapper", standard.Decode(encode(t, []int{1, 2}), new(wrapper[int])), "another number of fields")
}

// FuzzDecode checks that no input is changed, allocates out of proportion to its size, or decodes
// although Check refuses it.
func FuzzDecode(f *testing.F) {
	for _, value := range everyFirstByte {
		f.Add([]byte(value))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		original := bytes.Clone(data)
		n := allocated(func() {
			for _, target := range []any{new(any), new(varied), new(map[string]any), new(map[any]any), new([]address), new(string)} {
				if standard.Decode(data, target) == nil && standard.Check(data) != nil {
					t.Errorf("invalid data decoded into a %T", target)
				}
			}
		})
		if n > 16<<20+10_000*uint64(len(data)) {
			t.Errorf("%d bytes of input allocated %d", len(data), n)
		}
		if !bytes.Equal(data, original) {
			t.Error("Decode changed its data")
		}
	})
}
