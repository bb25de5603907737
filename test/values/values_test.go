package values_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata"

	vmsgpack "github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/codec"
	. "github.com/corral/corral/internal/testenv/redistest"
)

var (
	midnight = time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC)
	india    = time.FixedZone("IST", 19800)
	noon     = time.Date(2024, 3, 1, 12, 0, 0, 0, india)
	huge     = new(big.Int).Lsh(big.NewInt(3), 200)
)

func TestTimesKeepTheirZones(t *testing.T) {
	p := newPair(t)
	berlin, err := time.LoadLocation("Europe/Berlin")
	Must(t, err)
	cet, err := time.LoadLocation("CET")
	Must(t, err)
	type day time.Time
	for _, at := range []time.Time{
		{}, midnight, noon, noon.Local(), noon.In(berlin), noon.In(cet), noon.In(time.FixedZone("CET", 3600)),
		noon.In(time.FixedZone("", -37)), noon.In(time.FixedZone("UTC", 0)), time.Time{}.In(india), time.Time{}.Local(),
		time.Date(1800, 1, 1, 0, 0, 0, 1, berlin), time.Date(-5000, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(99999, 7, 1, 0, 0, 0, 0, berlin),
	} {
		wantInRedis(p, at)
		wantInRedis(p, struct {
			Day     day
			Pointer *time.Time
			Null    sql.NullTime
			Held    any
			Omitted time.Time `msgpack:",omitempty"`
			time.Time
		}{day(at), &at, sql.NullTime{Time: at, Valid: true}, at, at, at})
	}
	for _, got := range readThrough(p, cache.Options[int, time.Time]{}, noon.In(berlin)).Values {
		Equal(t, "half a year on", got.AddDate(0, 6, 0).Format("15:04 MST"), "07:30 CEST")
	}
}

func TestMapsFindTheirTimes(t *testing.T) {
	p := newPair(t)
	kolkata, err := time.LoadLocation("Asia/Kolkata")
	Must(t, err)
	byTime := map[time.Time]int{midnight: 1, noon: 2, noon.Local(): 3, noon.In(kolkata): 4, noon.In(time.FixedZone("", 3600)): 5}
	r := readThrough(p, cache.Options[int, map[time.Time]int]{}, byTime)
	Equal(t, "loads", r.Loads, 1)
	for _, got := range r.Values {
		for key, want := range byTime {
			Equal(t, key.String(), got[key], want)
		}
	}
	now := time.Now()
	r = readThrough(p, cache.Options[int, map[time.Time]int]{}, map[time.Time]int{now: 1})
	Equal(t, "loads with a monotonic reading", r.Loads, 1)
	wantLocalOnly(p, struct{ Twins map[time.Time]int }{map[time.Time]int{now: 1, now.Round(0): 2}}, ".Twins")
	twoAddresses := map[time.Time]int{noon: 1, noon.Add(time.Hour).In(time.FixedZone("IST", 19800)): 2}
	wantLocalOnly(p, struct{ Parsed map[time.Time]int }{twoAddresses}, ".Parsed[]: it has a key whose time")
}

// nullable is like guregu's null.String: its text does not tell NULL from "".
type nullable struct{ sql.NullString }

func (n nullable) MarshalText() ([]byte, error) { return []byte(n.String), nil }
func (n *nullable) UnmarshalText(text []byte) error {
	n.String = string(text)
	n.Valid = len(text) > 0
	return nil
}

// document is like GORM's JSONType.
type document[T any] struct{ data T }

func (d document[T]) MarshalJSON() ([]byte, error)     { return json.Marshal(d.data) }
func (d *document[T]) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &d.data) }

// column has only the methods of database/sql.
type column struct {
	cents   int64
	scanned bool
}

func (c column) Value() (driver.Value, error) {
	if c.cents == 0 {
		return nil, nil
	}
	return c.cents, nil
}

func (c *column) Scan(v any) error {
	c.cents, _ = v.(int64)
	c.scanned = true
	return nil
}

type gobbed struct{ text string }

func (g gobbed) GobEncode() ([]byte, error) { return []byte(g.text), nil }
func (g *gobbed) GobDecode(data []byte) error {
	g.text = string(data)
	return nil
}

// alwaysZero claims to be zero, whatever it holds.
type alwaysZero struct{ N int }

func (alwaysZero) IsZero() bool { return true }

type Base struct {
	ID   int    `msgpack:",omitempty"`
	Note string `msgpack:",omitempty"`
}

func TestTypedValuesAreCachedAndEqual(t *testing.T) {
	p := newPair(t)
	type link url.URL
	home, err := url.Parse("https://ada:p%40ss@example.com/a%2Fb?#c")
	Must(t, err)
	wantInRedis(p, []nullable{{}, {sql.NullString{Valid: true}}, {sql.NullString{String: "left over"}}})
	wantInRedis(p, struct {
		Home     url.URL
		Link     link
		Settings document[map[string]any]
		Born     document[time.Time]
		Prices   []column
		Gobbed   gobbed
	}{
		*home, link(*home), document[map[string]any]{map[string]any{"size": 12}}, document[time.Time]{noon},
		[]column{{}, {0, true}, {5, true}}, gobbed{"a"},
	})
	wantInRedis(p, struct {
		Addr     netip.Addr     `msgpack:",omitempty"`
		Prefix   netip.Prefix   `msgpack:",omitempty"`
		Int      big.Int        `msgpack:",omitempty"`
		Claimed  alwaysZero     `msgpack:",omitempty"`
		Empty    []int          `msgpack:",omitempty"`
		EmptyMap map[string]int `msgpack:",omitempty"`
		Zero     any            `msgpack:",omitempty"`
		Minus    float64        `msgpack:",omitempty"`
	}{
		netip.MustParseAddr("192.0.2.1"), netip.MustParsePrefix("192.0.2.0/24"), *huge, alwaysZero{1},
		[]int{}, map[string]int{}, 0, math.Copysign(0, -1),
	})
	type derived struct{ *Base }
	wantInRedis(p, []struct{ derived }{{}, {derived{&Base{}}}, {derived{&Base{ID: 1}}}})
	wantInRedis(p, struct {
		Base
		ID string
	}{Base{1, "shadowed"}, "outer"})
	wantInRedis(p, struct {
		Slice *[]int
		Chain ***int
		Any   *any
		Int   *big.Int
	}{new([]int), new(new(*int)), new(any), new(big.Int)})
	wantInRedis(p, []net.IP{nil, {}, {192, 0, 2, 1}, net.ParseIP("192.0.2.1")})
	wantInRedis(p, []*big.Float{big.NewFloat(0.1), new(big.Float).SetPrec(200).SetInt(huge)})
	wantInRedis(p, map[float64]float32{math.NaN(): float32(math.NaN()), math.Inf(1): 1})
}

func TestInterfacesKeepTheirTypes(t *testing.T) {
	p := newPair(t)
	var decoded, numbers any
	const text = `{"a": [1, 2.5, "x", null, true, {}, []], "b": {"c": 1e400}}`
	Must(t, json.Unmarshal([]byte(strings.Replace(text, "1e400", "7", 1)), &decoded))
	d := json.NewDecoder(strings.NewReader(text))
	d.UseNumber()
	Must(t, d.Decode(&numbers))
	for _, v := range []any{
		nil, decoded, numbers, json.Number("42"), json.RawMessage("{}"), true, "", 1, 300, -1, math.MinInt, uint(1), uintptr(1),
		int8(1), int16(1), int32(1), int64(1), uint8(1), uint16(1), uint32(1), uint64(1), float32(1), 1.0, 1i, complex64(1i),
		time.Second, []byte{}, []byte(nil), []any(nil), map[string]any(nil), (*int)(nil), new(1), new(any(1)), [16]byte{1}, huge,
		[]string{"a"}, []int{1}, map[string]string{"a": "b"}, map[int][]float64{1: nil},
		[]map[string]any{{"n": 1}}, map[any]any{1: 2, "1": 3},
	} {
		wantInRedis(p, v)
		wantInRedis(p, map[string][]any{"nested": {v, v}})
	}
}

type binaryID [16]byte

func (u binaryID) MarshalBinary() ([]byte, error) { return u[:], nil }
func (u *binaryID) UnmarshalBinary(data []byte) error {
	copy(u[:], data)
	return nil
}

// rounded loses its cents.
type rounded struct{ cents int }

func (r rounded) MarshalText() ([]byte, error) { return []byte(strconv.Itoa(r.cents / 100)), nil }
func (r *rounded) UnmarshalText(text []byte) (err error) {
	r.cents, err = strconv.Atoi(string(text))
	r.cents *= 100
	return err
}

// libraryTime leaves its time to the msgpack library, which forgets the zone.
type libraryTime struct{ At time.Time }

func (s libraryTime) EncodeMsgpack(e *vmsgpack.Encoder) error  { return e.Encode(s.At) }
func (s *libraryTime) DecodeMsgpack(d *vmsgpack.Decoder) error { return d.Decode(&s.At) }

type failing int

func (failing) MarshalText() ([]byte, error) { return nil, errors.New("no text") }
func (*failing) UnmarshalText([]byte) error  { return nil }

func TestValuesThatWouldChangeStayInL1(t *testing.T) {
	p := newPair(t)
	type level int
	type line struct{ Extra map[string]any }
	type order struct{ Lines []line }
	for _, v := range []any{
		binaryID{1}, rounded{100}, level(1), []level{1}, nullable{}, sql.NullInt64{}, errors.New("failed"),
		[]Base{{}}, (*Base)(nil), make(chan int), map[level]int{1: 1},
	} {
		wantLocalOnly(p, order{[]line{{}, {map[string]any{"a secret": v}}}}, "order.Lines[].Extra[]")
	}
	wantInRedis(p, struct{ Price rounded }{rounded{200}})
	wantLocalOnly(p, struct{ Price *rounded }{&rounded{250}}, ".Price.cents")
	wantLocalOnly(p, struct{ Sent libraryTime }{libraryTime{noon}}, ".Sent.At: it comes back in another time zone")
	wantLocalOnly(p, struct{ State failing }{}, ".State: no text")
	type login struct{ Name, hash string }
	wantInRedis(p, document[login]{login{Name: "by JSON"}})
	wantLocalOnly(p, struct{ Login document[login] }{document[login]{login{hash: "a secret"}}}, ".Login.data.hash")
	Equal(t, "log lines with a map's key or a value", p.log.Count("secret"), 0)
}

func TestEachFieldThatDiffersIsLoggedOnce(t *testing.T) {
	type row struct{ A, B any }
	p := newPair(t)
	c := newCache(t, p.first, "rows", cache.Options[int, row]{})
	rows := map[int]row{1: {A: binaryID{}}, 2: {B: binaryID{}}, 3: {A: 1}}
	for range 3 {
		got, err := c.GetOrLoadMany(ctx, []int{1, 2, 3}, func(context.Context, []int) (map[int]row, error) { return rows, nil })
		Equal(t, "the batch", err == nil && reflect.DeepEqual(got, rows), true)
	}
	Equal(t, "loads, and those for L1 alone", fmt.Sprint(c.Stats().Loads, c.Stats().LocalOnly), "3 2")
	Must(t, c.Set(ctx, 3, rows[1]))
	Equal(t, "log lines", fmt.Sprint(p.log.Count("row.A"), p.log.Count("row.B")), "1 1")
}

func TestAStructInAnInterfaceKeepsItsType(t *testing.T) {
	p := newPair(t)
	type event struct {
		Base
		At   time.Time
		None *[]int
	}
	type envelope struct{ Bodies []any }
	sent := event{Base{Note: "a"}, midnight, new([]int)}
	wantLocalOnly(p, envelope{[]any{sent, &sent}}, "envelope.Bodies[]: the values_test.event")
	wantLocalOnly[any](p, sent, "the values_test.event")
	wantLocalOnly(p, map[string]any{"a": map[string]any{"b": &sent}}, "the *values_test.event")
}

// hexadecimal is defined from big.Int, which has its own coder, but declares other marshalers.
type hexadecimal big.Int

func (h *hexadecimal) MarshalText() ([]byte, error) { return (*big.Int)(h).Append(nil, 16), nil }
func (h *hexadecimal) UnmarshalText(text []byte) error {
	(*big.Int)(h).SetString(string(text), 16)
	return nil
}

// A currency has only exported fields, but they form a cycle.
type (
	currency struct {
		Code string
		Home *country
	}
	country struct{ Money *currency }
)

var euro = func() *currency {
	c := &currency{Code: "EUR"}
	c.Home = &country{c}
	return c
}()

func (c currency) MarshalText() ([]byte, error) { return []byte(c.Code), nil }
func (c *currency) UnmarshalText([]byte) error {
	*c = *euro
	return nil
}

func TestATextMarshalerIsUsedWhereFieldsCannotBe(t *testing.T) {
	var got hexadecimal
	data, err := vmsgpack.Marshal((*hexadecimal)(big.NewInt(256)))
	Must(t, errors.Join(err, codec.Msgpack().Decode(data, &got)))
	Equal(t, "as the library wrote it", (*big.Int)(&got).Int64(), 256)
	Equal(t, "loads", readThrough(newPair(t), cache.Options[int, currency]{}, *euro).Loads, 1)
}

// liveSet may be changed while it is being cached.
type liveSet struct {
	mu      sync.Mutex
	members map[int]bool
}

func (s *liveSet) MarshalBinary() ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return json.Marshal(s.members)
}

func (s *liveSet) UnmarshalBinary(data []byte) error { return json.Unmarshal(data, &s.members) }

// This test relies on the race detector.
func TestAValueIsComparedUnderItsOwnLock(t *testing.T) {
	c := newCache(t, newPair(t).first, "sets", cache.Options[int, *liveSet]{})
	set := &liveSet{members: map[int]bool{1: true}}
	changed := Go(func() bool {
		for range 1000 {
			set.mu.Lock()
			set.members[1] = true
			set.mu.Unlock()
		}
		return true
	})
	for range 20 {
		Must(t, c.Set(ctx, 1, set))
	}
	Receive(t, changed)
	Must(t, c.Set(ctx, 1, set))
}

// fraction comes back in its lowest terms.
type fraction struct{ num, den int64 }

func (f fraction) rat() *big.Rat                { return big.NewRat(f.num, f.den) }
func (f fraction) Equal(g fraction) bool        { return f.rat().Cmp(g.rat()) == 0 }
func (f fraction) MarshalText() ([]byte, error) { return f.rat().MarshalText() }
func (f *fraction) UnmarshalText(text []byte) error {
	r, _ := new(big.Rat).SetString(string(text))
	f.num = r.Num().Int64()
	f.den = r.Denom().Int64()
	return nil
}

func TestATypesOwnEqualIsNotTrusted(t *testing.T) {
	p := newPair(t)
	wantInRedis(p, fraction{1, 2})
	wantLocalOnly(p, fraction{2, 4}, "fraction.num")
}

func TestAnotherCodecSaysWhatItChanges(t *testing.T) {
	type account struct {
		Name         string
		PasswordHash string `json:"-"`
		Count        any
		At           time.Time
	}
	p := newPair(t)
	for name, c := range map[string]codec.Codec{"plain": codec.JSON(), "packed": codec.Snappy(codec.JSON())} {
		accounts := newCache(t, p.first, name, cache.Options[int, account]{Codec: c})
		for key, count := range []any{1.5, 1, 2} {
			Must(t, accounts.Set(ctx, key, account{"Ada", "a secret", count, noon}))
		}
		got, _, _ := accounts.Get(ctx, 1)
		Equal(t, "by JSON's rules", fmt.Sprintf("%q %T", got.PasswordHash, got.Count), `"" float64`)
	}
	Equal(t, "warnings of the hidden field", p.log.Count("account.PasswordHash"), 2)
	Equal(t, "of the first difference", p.log.Count("account.Count: the int in this interface comes back as a float64"), 2)
	Equal(t, "others", p.log.Count("level="), 4)
	Equal(t, "values in the log", p.log.Count("secret"), 0)

	wrapped := newCache(t, p.first, "wrapped", cache.Options[int, account]{Codec: struct{ codec.Codec }{codec.JSON()}})
	Must(t, wrapped.Set(ctx, 1, account{PasswordHash: "a secret"}))
	Equal(t, "of a codec that Corral does not know", p.log.Count("account.PasswordHash: it comes back with another value"), 1)
}

// sealedBox and coupon have encoders that are registered with the msgpack library.
type (
	sealedBox struct {
		Label  string
		secret string
	}
	coupon struct{ Number byte }
)

func init() {
	vmsgpack.Register(sealedBox{},
		func(e *vmsgpack.Encoder, v reflect.Value) error {
			box := v.Interface().(sealedBox)
			return e.Encode(map[string][2]string{"box": {box.Label, box.secret}})
		},
		func(d *vmsgpack.Decoder, v reflect.Value) error {
			var parts map[string][2]string
			err := d.Decode(&parts)
			v.Set(reflect.ValueOf(sealedBox{parts["box"][0], parts["box"][1]}))
			return err
		})
	vmsgpack.RegisterExtEncoder(7, coupon{}, func(_ *vmsgpack.Encoder, v reflect.Value) ([]byte, error) {
		return []byte{v.Interface().(coupon).Number}, nil
	})
	vmsgpack.RegisterExtDecoder(7, coupon{}, func(d *vmsgpack.Decoder, v reflect.Value, _ int) error {
		var body [1]byte
		err := d.ReadFull(body[:])
		v.Set(reflect.ValueOf(coupon{body[0]}))
		return err
	})
}

func TestRegisteredEncodersAreUsed(t *testing.T) {
	p := newPair(t)
	wantInRedis(p, []sealedBox{{"a", "b"}})
	wantInRedis(p, []any{coupon{3}, coupon{}})
}
