package codec_test

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/corral/corral/codec"
)

func TestSnappyBytes(t *testing.T) {
	c := codec.Snappy(codec.Raw())
	// A block is its length, here 512, the literal "a", and copies of 64 and 63 bytes from one byte
	// back.
	block := "\x80\x04" + "\x00a" + strings.Repeat("\xfe\x01\x00", 7) + "\xfa\x01\x00"
	mostlyNoise := string(noise(4000)) + strings.Repeat("a", 400)
	for name, tc := range map[string]struct{ value, data string }{
		"empty":             {"", "\x00"},
		"small":             {strings.Repeat("a", 511), "\x00" + strings.Repeat("a", 511)},
		"compressed":        {strings.Repeat("a", 512), "\x01" + block},
		"too little saving": {mostlyNoise, "\x00" + mostlyNoise},
	} {
		if got := string(encode(t, c, &tc.value)); got != tc.data {
			t.Errorf("%s: Append gave %.40x, want %.40x", name, got, tc.data)
		}
		var got string
		if err := c.Decode([]byte(tc.data), &got); err != nil || got != tc.value {
			t.Errorf("%s: Decode gave %.40q, %v", name, got, err)
		}
	}
}

func TestSnappyTakesItsBestRatio(t *testing.T) {
	wantRoundTrip(t, codec.Snappy(codec.Raw()), strings.Repeat("\x00", 3<<20))
}

func TestSnappyRefusesForeignData(t *testing.T) {
	claim := func(size uint64) string { return string(binary.AppendUvarint([]byte{1}, size)) }
	for _, data := range []string{"", "\x02a", "\x01", claim(32 << 20), claim(1<<32 - 1), claim(1 << 40), claim(5) + "\x00a"} {
		var err error
		if n := allocated(func() { err = codec.Snappy(codec.Raw()).Decode([]byte(data), new(string)) }); n > 1<<20 {
			t.Errorf("%x: allocated %d bytes", data, n)
		}
		wantError(t, "Decode", err, "not made by the Snappy codec")
	}
}

func TestSnappyHasItsOwnMaxBytes(t *testing.T) {
	c := codec.Limits{MaxBytes: 1000}.Snappy(codec.Raw())
	large := strings.Repeat("a", 1001)
	_, err := c.Append(nil, large)
	wantError(t, "Append", err, "MaxBytes")
	wantError(t, "Decode", c.Decode(encode(t, codec.Snappy(codec.Raw()), large), new(string)), "MaxBytes")
}

func TestSnappyOfNil(t *testing.T) {
	_, err := codec.Snappy(nil).Append(nil, "a")
	wantError(t, "Append", err, "nil codec")
	wantError(t, "Decode", codec.Snappy(nil).Decode([]byte{0}, new(string)), "nil codec")
}
