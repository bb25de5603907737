package keytext_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/keys/keytext"
)

func encoder[K comparable](t *testing.T, keyFunc func(K) string) keytext.Encoder[K] {
	t.Helper()
	e, err := keytext.New(keyFunc)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// checkText checks key's text, and that making it allocates nothing.
func checkText[K comparable](t *testing.T, key K, want string) {
	t.Helper()
	e := encoder[K](t, nil)
	if got := textOf(&e, nil, key); got != want {
		t.Errorf("%T: got %q, want %q", key, got, want)
	}
	if e.IsInteger() && keyid.OfInteger(e.Integer(key)) != keyid.Of(want) {
		t.Errorf("%T: %s has another ID as an integer than as text", key, want)
	}
	if n := testing.AllocsPerRun(100, func() {
		var buf [128]byte
		if textOf(&e, buf[:0], key) != want {
			t.Errorf("%T: another text in a buffer", key)
		}
	}); n != 0 {
		t.Errorf("%T: %v allocations", key, n)
	}
}

// The text is part of the keys in Redis, and must never change.
func TestText(t *testing.T) {
	type (
		name string
		id   int32
		uuid [16]byte
	)
	type padded struct {
		Small  int8
		Tenant name
		_      int64
		wide   uint64
		id
		UUID uuid
	}
	checkText(t, "", "")
	checkText(t, "a:b\\{c}\x00\xff", "a:b\\{c}\x00\xff")
	checkText(t, name("a:b"), "a:b")
	checkText(t, -42, "-42")
	checkText(t, int8(math.MinInt8), "-128")
	checkText(t, int16(math.MinInt16), "-32768")
	checkText(t, id(math.MinInt32), "-2147483648")
	checkText(t, int64(math.MinInt64), "-9223372036854775808")
	checkText(t, int64(math.MaxInt64), "9223372036854775807")
	checkText(t, uint(0), "0")
	checkText(t, uintptr(42), "42")
	checkText(t, uint8(math.MaxUint8), "255")
	checkText(t, uint16(math.MaxUint16), "65535")
	checkText(t, uint32(math.MaxUint32), "4294967295")
	checkText(t, uint64(math.MaxUint64), "18446744073709551615")
	checkText(t, uuid{0: 0xab, 15: 1}, "ab000000000000000000000000000001")
	checkText(t, struct{}{}, "")
	checkText(t, padded{Small: -1, Tenant: `a:b\c`, wide: 2, id: 3, UUID: uuid{4}}, `-1:a\:b\\c:2:3:04000000000000000000000000000000`)
}

func TestTextOutgrowsItsBuffer(t *testing.T) {
	type key struct{ A, B string }
	e, long := encoder[key](t, nil), strings.Repeat("a", 500)
	if got := textOf(&e, make([]byte, 0, 8), key{long, "b"}); got != long+":b" {
		t.Errorf("got %q", got)
	}
}

func TestNoTwoKeysShareAText(t *testing.T) {
	type key struct {
		A, B string
		N    int8
	}
	words := []string{""}
	// Build every word of up to three of these characters.
	for i := 0; len(words[i]) < 3; i++ {
		for _, letter := range `:\1-` {
			words = append(words, words[i]+string(letter))
		}
	}
	e, seen := encoder[key](t, nil), make(map[string]key)
	for _, a := range words {
		for _, b := range words {
			for _, n := range []int8{-1, 1, 11} {
				k := key{a, b, n}
				text := textOf(&e, nil, k)
				if other, ok := seen[text]; ok {
					t.Fatalf("%#v and %#v are both %q", k, other, text)
				}
				seen[text] = k
			}
		}
	}
}

func TestKeyFuncTakesPrecedence(t *testing.T) {
	upper := encoder(t, strings.ToUpper)
	day := encoder(t, func(k time.Time) string { return k.Format(time.DateOnly) })
	if got := textOf(&upper, nil, "a") + " " + textOf(&day, nil, time.Time{}); got != "A 0001-01-01" {
		t.Errorf("got %q", got)
	}
}

func checkRefused[K comparable](t *testing.T, want string) {
	t.Helper()
	if _, err := keytext.New[K](nil); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestOtherKindsAreRefused(t *testing.T) {
	checkRefused[float64](t, "float64")
	checkRefused[bool](t, "bool")
	checkRefused[*int](t, "*int")
	checkRefused[any](t, "interface")
	checkRefused[[15]byte](t, "[15]uint8")
	checkRefused[[16]int8](t, "[16]int8")
	checkRefused[time.Time](t, "time.Time")
	checkRefused[struct{ Inner struct{ ID int } }](t, "field Inner")
}

func textOf[K comparable](e *keytext.Encoder[K], buf []byte, key K) string {
	text, err := e.Text(buf, key)
	if err != nil {
		return err.Error()
	}
	return text
}
