package msgpack_test

import (
	"bytes"
	"database/sql"
	"math/rand/v2"
	"net"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	vmsgpack "github.com/vmihailenco/msgpack/v5"
)

// shouted changes its text while decoding, which shows whether its method was called.
type shouted struct{ Text string }

func (s *shouted) DecodeMsgpack(d *vmsgpack.Decoder) error {
	var plain struct{ Text string }
	err := d.Decode(&plain)
	s.Text = strings.ToUpper(plain.Text)
	return err
}

// varied has a field for each read function, and for each case that is left to the library.
type varied struct {
	Text     string `msgpack:"t,omitempty"`
	Count    int32  `msgpack:",omitempty"`
	Big      uint64
	Share    float64
	Flag     bool
	Small    int8
	Span     time.Duration
	When     time.Time
	Perhaps  *time.Time
	Bytes    []byte
	Words    []string
	Homes    []address
	Home     *address
	Shouted  shouted
	Shouts   []*shouted
	Embedded struct{ address }
	Labels   map[string]int
	Next     *varied
	Skipped  string `msgpack:"-"`
}

func randomVaried(rng *rand.Rand) *varied {
	text := func() string { return strings.Repeat("a", []int{0, 5, 31, 32, 255, 256}[rng.IntN(6)]) }
	v := &varied{Text: text(), Count: rng.Int32N(3) - 1, Big: rng.Uint64() >> rng.IntN(64), Share: rng.Float64(), Words: []string{}}
	if rng.IntN(3) > 0 {
		when := time.Unix(rng.Int64N(1<<35), rng.Int64N(2))
		home := address{text(), text(), rng.Int()}
		v.Flag = true
		v.Small = -5
		v.Span = time.Hour
		v.When = when
		v.Perhaps = &when
		v.Bytes = []byte(text())
		v.Words = []string{text(), text()}
		v.Homes = []address{home, {}}
		v.Home = &home
		v.Shouted = shouted{"quiet"}
		v.Shouts = []*shouted{{"a"}, nil}
		v.Embedded.address = home
		v.Labels = map[string]int{"a": 1}
		v.Next = randomVaried(rng)
	}
	return v
}

// agreesWithTheLibrary reports whether data decodes. If so, the library must read the same value.
func agreesWithTheLibrary(t *testing.T, data []byte) bool {
	t.Helper()
	var got, want varied
	if standard.Decode(data, &got) != nil {
		return false
	}
	err := vmsgpack.Unmarshal(data, &want)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%x gives\n%+v, and the library\n%+v, %v", data, got, want, err)
	}
	return true
}

func TestReadersAgreeWithTheLibrary(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		data := encode(t, randomVaried(rng))
		if !agreesWithTheLibrary(t, data) {
			t.Fatalf("%x does not decode", data)
		}
		for range 20 {
			damaged := bytes.Clone(data)
			damaged[rng.IntN(len(data))] = byte(rng.Uint32())
			agreesWithTheLibrary(t, damaged)
		}
	}
}

// The library inlines embedded pointers, and writes an IP as text and a time as a timestamp.
func TestWhatTheLibraryWritesDecodes(t *testing.T) {
	type row struct {
		*Base
		IP    net.IP
		At    time.Time
		Texts []nullable
	}
	want := row{&Base{1}, net.ParseIP("2001:db8::1"), time.Unix(1, 2), []nullable{{sql.NullString{String: "a", Valid: true}}}}
	data, err := vmsgpack.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	var got row
	if err := standard.Decode(data, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestFieldsInAnotherOrderOrUnknownStillDecode(t *testing.T) {
	data := encode(t, struct {
		City, Country, Street string
	}{"Springfield", "unknown here", "12 Orchard Lane"})
	var got address
	if err := standard.Decode(data, &got); err != nil || got != (address{Street: "12 Orchard Lane", City: "Springfield"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// Building a coder for each path to a type, instead of once, would take exponential time.
func TestTypesThatManyPathsLeadTo(t *testing.T) {
	level := reflect.TypeFor[address]()
	for range 12 {
		fields := make([]reflect.StructField, 2)
		for i := range fields {
			fields[i] = reflect.StructField{Name: string(rune('A' + i)), Type: reflect.PointerTo(level)}
		}
		level = reflect.StructOf(fields)
	}
	data := encode(t, reflect.New(level).Interface())
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := standard.Decode(data, reflect.New(level).Interface())
	runtime.ReadMemStats(&after)
	if n := after.Mallocs - before.Mallocs; err != nil || n > 1<<12 {
		t.Errorf("%d allocations for 13 types, and error %v", n, err)
	}
}

func TestDecodedSliceHasNoSpareCapacity(t *testing.T) {
	var got []string
	if err := standard.Decode(encode(t, make([]string, 17)), &got); err != nil || cap(got) != 17 {
		t.Errorf("capacity %d, error %v", cap(got), err)
	}
}
