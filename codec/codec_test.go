package codec_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/codec"
)

// A subject is a codec under the conformance suite.
type subject struct {
	name       string
	with       func(codec.Limits) codec.Codec
	structured bool // The codec takes more than strings and bytes.
}

var subjects = []subject{
	{"msgpack", codec.Limits.Msgpack, true},
	{"json", codec.Limits.JSON, true},
	{"raw", codec.Limits.Raw, false},
	{"snappy(msgpack)", func(l codec.Limits) codec.Codec { return l.Snappy(l.Msgpack()) }, true},
	{"snappy(json)", func(l codec.Limits) codec.Codec { return l.Snappy(l.JSON()) }, true},
	{"snappy(raw)", func(l codec.Limits) codec.Codec { return l.Snappy(l.Raw()) }, false},
}

func (s subject) withDefaults() codec.Codec { return s.with(codec.Limits{}) }

func TestConformance(t *testing.T) {
	type check struct {
		name string
		run  func(*testing.T, subject)
	}
	all := []check{
		{"has its name", hasItsName},
		{"keeps text and bytes", keepsTextAndBytes},
		{"appends", appends},
		{"neither keeps nor changes data", leavesDataAlone},
		{"obeys MaxBytes", obeysMaxBytes},
		{"refuses bad arguments", refusesBadArguments},
		{"is safe for concurrent use", isConcurrent},
	}
	structured := []check{
		{"keeps structured values", keepsStructuredValues},
		{"refuses truncated data", refusesTruncatedData},
		{"refuses trailing bytes", refusesTrailingBytes},
		{"obeys MaxDepth", obeysMaxDepth},
		{"refuses cycles", refusesCycles},
		{"ignores a cycle that it does not write", ignoresUnwrittenCycles},
		{"contains a marshaler's panic", containsPanics},
	}
	for _, s := range subjects {
		checks := all
		if s.structured {
			checks = append(structured, all...)
		}
		for _, c := range checks {
			t.Run(s.name+"/"+c.name, func(t *testing.T) { c.run(t, s) })
		}
	}
}

func encode(t testing.TB, c codec.Codec, v any) []byte {
	t.Helper()
	data, err := c.Append(nil, v)
	if err != nil {
		t.Fatalf("Append of a %T: %v", v, err)
	}
	return data
}

func roundTrip[V any](t *testing.T, c codec.Codec, v V) (got V) {
	t.Helper()
	if err := c.Decode(encode(t, c, &v), &got); err != nil {
		t.Fatalf("Decode of a %T: %v", v, err)
	}
	return got
}

func wantRoundTrip[V any](t *testing.T, c codec.Codec, v V) {
	t.Helper()
	if got := roundTrip(t, c, v); !reflect.DeepEqual(got, v) {
		t.Errorf("a %T went in as %.80v and came back as %.80v", v, v, got)
	}
}

func wantError(t *testing.T, what string, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%s: got error %v, want one with %q", what, err, text)
	}
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// allocated returns the bytes that fn allocates.
func allocated(fn func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fn()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// A codec's name is in the fingerprint of every entry.
func hasItsName(t *testing.T, s subject) {
	if got := fmt.Sprint(s.with(codec.Limits{MaxBytes: 7})); got != s.name {
		t.Errorf("got %q", got)
	}
}

func keepsTextAndBytes(t *testing.T, s subject) {
	type (
		label string
		blob  []byte
	)
	c := s.withDefaults()
	for _, n := range []int{0, 1, 31, 32, 255, 256, 511, 512, 65535, 65536} {
		wantRoundTrip(t, c, strings.Repeat("a", n))
		wantRoundTrip(t, c, noise(n))
	}
	wantRoundTrip(t, c, "\x00\"\\[{ żółw 🐢 <&>")
	wantRoundTrip(t, c, label("named"))
	wantRoundTrip(t, c, blob("named"))
}

func appends(t *testing.T, s subject) {
	for _, v := range []string{"short", strings.Repeat("long", 1000)} {
		for _, room := range []int{0, 10_000} {
			got, err := s.withDefaults().Append(append(make([]byte, 0, 6+room), "header"...), &v)
			if want := append([]byte("header"), encode(t, s.withDefaults(), &v)...); err != nil || !bytes.Equal(got, want) {
				t.Errorf("got %.40q, %v; want %.40q", got, err, want)
			}
		}
	}
}

func leavesDataAlone(t *testing.T, s subject) {
	c := s.withDefaults()
	for _, text := range []string{"short", strings.Repeat("long", 1000)} {
		var gotText string
		var gotBytes []byte
		for target, v := range map[any]any{&gotText: text, &gotBytes: []byte(text)} {
			data := encode(t, c, v)
			if err := c.Decode(data, target); err != nil || !bytes.Equal(data, encode(t, c, v)) {
				t.Fatalf("Decode failed or changed its data: %v", err)
			}
			clear(data)
		}
		wantRoundTrip(t, c, strings.ToUpper(text)) // This overwrites any pooled buffer.
		if gotText != text || string(gotBytes) != text {
			t.Errorf("values changed after Decode: %.20q, %.20q", gotText, gotBytes)
		}
	}
}

func obeysMaxBytes(t *testing.T, s subject) {
	c := s.with(codec.Limits{MaxBytes: 1000})
	large := strings.Repeat("a", 1001)
	if _, err := c.Append(make([]byte, 5000), large[:990]); err != nil {
		t.Errorf("dst counts against the limit: %v", err)
	}
	wantRoundTrip(t, c, large[:990])
	_, err := c.Append(nil, &large)
	wantError(t, "Append", err, "MaxBytes, 1000")
	wantError(t, "Decode", c.Decode(encode(t, s.withDefaults(), &large), new(string)), "MaxBytes, 1000")
}

func refusesBadArguments(t *testing.T, s subject) {
	c := s.withDefaults()
	for _, v := range []any{func() {}, make(chan int), complex(1, 2)} {
		if _, err := c.Append(nil, v); err == nil {
			t.Errorf("Append took a %T", v)
		}
	}
	for _, target := range []any{nil, "", (*string)(nil), new(int), new(func())} {
		if c.Decode(encode(t, c, "text"), target) == nil {
			t.Errorf("Decode put a string into a %T", target)
		}
	}
}

func isConcurrent(t *testing.T, s subject) {
	c := s.withDefaults()
	var wg sync.WaitGroup
	for g := range 8 {
		wg.Go(func() {
			for i := range 50 {
				want, got := strings.Repeat(fmt.Sprint(g, i), 10*i), ""
				data, err := c.Append(nil, &want)
				if err != nil || c.Decode(data, &got) != nil || got != want {
					t.Errorf("got %.20q, %v; want %.20q", got, err, want)
				}
			}
		})
	}
	wg.Wait()
}

type node struct{ Next *node }

func chain(depth int) (head *node) {
	for range depth {
		head = &node{head}
	}
	return head
}

func keepsStructuredValues(t *testing.T, s subject) {
	c := s.withDefaults()
	wantRoundTrip(t, c, []int64{math.MinInt64, -1, 0, math.MaxInt64})
	wantRoundTrip(t, c, uint64(math.MaxUint64))
	wantRoundTrip(t, c, []float64{-0.1, math.MaxFloat64, math.SmallestNonzeroFloat64})
	wantRoundTrip(t, c, [][]string{nil, {}, {""}})
	wantRoundTrip(t, c, []map[string]int{nil, {}, {"a": 1}})
	wantRoundTrip(t, c, map[int][2]bool{-7: {true, false}})
	wantRoundTrip(t, c, []*address{nil, {}, {City: "Springfield"}})
	wantRoundTrip(t, c, map[string]any{"a": []any{"b", 1.5, nil, true}})
	wantRoundTrip(t, c, make([]bool, 70_000))
	wantRoundTrip(t, c, (*user)(nil))
	wantRoundTrip(t, c, time.Hour)

	want := sampleUser()
	got := roundTrip(t, c, want)
	got.CreatedAt = got.CreatedAt.UTC()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// documents returns one value that Snappy leaves as it is, and one that it compresses.
func documents() [][]user {
	return [][]user{{sampleUser()}, {sampleUser(), sampleUser(), sampleUser()}}
}

func refusesTruncatedData(t *testing.T, s subject) {
	for _, v := range documents() {
		data := encode(t, s.withDefaults(), v)
		for n := range data {
			if s.withDefaults().Decode(data[:n:n], new([]user)) == nil {
				t.Fatalf("took %d bytes of %d", n, len(data))
			}
		}
	}
}

func refusesTrailingBytes(t *testing.T, s subject) {
	for _, v := range documents() {
		for _, extra := range []string{"\x00", "1", "\xc0"} {
			if s.withDefaults().Decode(append(encode(t, s.withDefaults(), v), extra...), new([]user)) == nil {
				t.Errorf("took %q after the value", extra)
			}
		}
	}
}

func obeysMaxDepth(t *testing.T, s subject) {
	for setting, limit := range map[int]int{5: 5, 0: 1000, math.MaxInt: 10_000} {
		c := s.with(codec.Limits{MaxDepth: setting})
		text := fmt.Sprint("MaxDepth, ", limit)
		wantRoundTrip(t, c, chain(limit))
		for _, depth := range []int{limit + 1, 10 * limit} {
			_, err := c.Append(nil, chain(depth))
			wantError(t, "Append", err, text)
		}
	}
	shallow := s.with(codec.Limits{MaxDepth: 5})
	wantError(t, "Decode", shallow.Decode(encode(t, s.withDefaults(), chain(6)), new(node)), "MaxDepth, 5")
	wantRoundTrip(t, shallow, []string{`\`, `"[[[[[[{{{{{{`})
}

func refusesCycles(t *testing.T, s subject) {
	pointer := &node{}
	slice := make([]any, 2)
	table := map[string]any{}
	box := new(any)
	pointer.Next = pointer
	slice[0] = slice
	slice[1] = slice
	table["self"] = table
	*box = box
	for _, v := range []any{pointer, slice, table, box, struct{ Any any }{pointer}} {
		_, err := s.withDefaults().Append(nil, v)
		wantError(t, fmt.Sprintf("%T", v), err, "cyclic")
	}
}

func ignoresUnwrittenCycles(t *testing.T, s subject) {
	type tree struct {
		Children []*tree
		Parent   *tree `msgpack:"-,omitempty" json:"-"`
		root     *tree
	}
	root := &tree{}
	root.Children = []*tree{{Parent: root, root: root}}
	want := &tree{Children: []*tree{{}}}
	if got := roundTrip(t, s.withDefaults(), root); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

type explosive struct{}

func (explosive) MarshalText() ([]byte, error) { panic("in MarshalText") }
func (*explosive) UnmarshalText([]byte) error  { panic("in UnmarshalText") }

func containsPanics(t *testing.T, s subject) {
	c := s.withDefaults()
	_, err := c.Append(nil, []explosive{{}})
	wantError(t, "Append", err, "in MarshalText")
	wantError(t, "Decode", c.Decode(encode(t, c, []string{"a", "b"}), new([]explosive)), "in UnmarshalText")
	wantRoundTrip(t, c, address{City: "afterwards"})
}
