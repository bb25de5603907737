package codec_test

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/codec"
)

// shouted decodes itself, so a reader that passed over its method would show.
type shouted struct{ Text string }

func (s *shouted) DecodeMsgpack(d *msgpack.Decoder) error {
	var plain struct{ Text string }
	err := d.Decode(&plain)
	s.Text = strings.ToUpper(plain.Text)
	return err
}

// varied has a field for each of the readers, and for each reason to have none.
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

// agreesWithTheLibrary reports whether data decodes.
func agreesWithTheLibrary(t *testing.T, data []byte) bool {
	t.Helper()
	var got, want varied
	if codec.Msgpack().Decode(data, &got) != nil {
		return false
	}
	err := msgpack.Unmarshal(data, &want)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%x gives\n%+v, and the library\n%+v, %v", data, got, want, err)
	}
	return true
}

func TestReadersAgreeWithTheLibrary(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		data := encode(t, codec.Msgpack(), randomVaried(rng))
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

func TestFieldsInAnotherOrderOrUnknownStillDecode(t *testing.T) {
	data := encode(t, codec.Msgpack(), struct {
		City, Country, Street string
	}{"Springfield", "unknown here", "12 Orchard Lane"})
	var got address
	if err := codec.Msgpack().Decode(data, &got); err != nil || got != (address{Street: "12 Orchard Lane", City: "Springfield"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// A reader that was made for each path to a type, and not once, would take exponential time.
func TestTypesThatManyPathsLeadTo(t *testing.T) {
	level := reflect.TypeFor[address]()
	for range 12 {
		fields := make([]reflect.StructField, 2)
		for i := range fields {
			fields[i] = reflect.StructField{Name: string(rune('A' + i)), Type: reflect.PointerTo(level)}
		}
		level = reflect.StructOf(fields)
	}
	data := encode(t, codec.Msgpack(), reflect.New(level).Interface())
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := codec.Msgpack().Decode(data, reflect.New(level).Interface())
	runtime.ReadMemStats(&after)
	if n := after.Mallocs - before.Mallocs; err != nil || n > 1<<12 {
		t.Errorf("%d allocations for 13 types, and error %v", n, err)
	}
}

func TestDecodedSliceHasNoRoomToShare(t *testing.T) {
	var got []string
	if err := codec.Msgpack().Decode(encode(t, codec.Msgpack(), make([]string, 17)), &got); err != nil || cap(got) != 17 {
		t.Errorf("capacity %d, error %v", cap(got), err)
	}
}
