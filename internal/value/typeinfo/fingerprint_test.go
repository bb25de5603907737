package typeinfo_test

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/corral/corral/internal/value/typeinfo"
)

func fingerprint[V any]() string { return typeinfo.Fingerprint(reflect.TypeFor[V]()) }

// prices encodes itself for JSON alone.
type prices []struct{ Cents int }

func (prices) MarshalJSON() ([]byte, error) { return []byte("null"), nil }

// A change to any of these texts makes every entry in every user's Redis a miss.
func TestFingerprintText(t *testing.T) {
	type nest map[string]nest
	type account struct {
		Base
		Name    string `msgpack:"n,omitempty" json:"name" db:"name"`
		Created time.Time
		Home    *Other
		Work    Other
		secret  int
	}
	type packed struct {
		_msgpack struct{} `msgpack:",as_array"`
		X        float32
	}
	_, _ = account{}.secret, packed{}._msgpack
	for _, c := range [][2]string{
		{fingerprint[string](), "string"},
		{fingerprint[time.Duration](), "int64"},
		{fingerprint[[]byte](), "[]uint8"},
		{fingerprint[map[[16]byte]any](), "map[[16]uint8]interface"},
		{fingerprint[*big.Int](), "*(Int){}"},
		{fingerprint[netip.Addr](), "(Addr){}"},
		{fingerprint[writeOnly](), "(writeOnly)int"},
		{fingerprint[prices](), "(prices)[]{Cents int;}"},
		{fingerprint[tree](), "{Children []*#1;}"},
		{fingerprint[nest](), "map[string]#1"},
		{fingerprint[packed](), `{_msgpack {} msgpack:",as_array";X float32;}`},
		{
			fingerprint[account](),
			`{+Base {ID int;};Name string msgpack:"n,omitempty" json:"name";Created (Time){};Home *{ID int;};Work #4;}`,
		},
	} {
		if c[0] != c[1] {
			t.Errorf("got  %s\nwant %s", c[0], c[1])
		}
	}
}

// wrapped keeps a T in an unexported field, as GORM's JSONType does.
type wrapped[T any] struct{ data T }

func (w wrapped[T]) MarshalJSON() ([]byte, error)     { return json.Marshal(w.data) }
func (w *wrapped[T]) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &w.data) }

func TestDeepFingerprintText(t *testing.T) {
	type row struct {
		Settings wrapped[struct{ Dark bool }]
		At       time.Time
		Sum      counter
	}
	const want = "{Settings (wrapped[struct { Dark bool }]){data {Dark bool;};};At (Time){};Sum (counter){};}"
	if got := typeinfo.DeepFingerprint(reflect.TypeFor[row]()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestFingerprintFollowsLayoutNotNames(t *testing.T) {
	a, b := fingerprint[Base](), fingerprint[Other]()
	if a != b {
		t.Errorf("a renamed type changed %s to %s", a, b)
	}
	seen := make(map[string]bool)
	for _, text := range []string{
		fingerprint[Base](), fingerprint[*Base](), fingerprint[[]Base](), fingerprint[[1]Base](), fingerprint[[2]Base](),
		fingerprint[struct{ Base }](), fingerprint[struct{ Base Base }](), fingerprint[struct{ Key int }](),
		fingerprint[struct{ ID int8 }](), fingerprint[struct{ ID, Key int }](), fingerprint[struct{ Key, ID int }](),
		fingerprint[struct {
			ID int `msgpack:"id"`
		}](),
	} {
		if seen[text] {
			t.Errorf("two layouts give %s", text)
		}
		seen[text] = true
	}
}

// An ORM's entities all refer to each other, as these do.
type (
	edges struct {
		A *entity[int8]
		B *entity[int16]
		C *entity[int32]
		D *entity[int64]
	}
	entity[ID any] struct {
		ID ID
		A  *entity[int8]
		B  *entity[int16]
		C  *entity[int32]
		D  *entity[int64]
	}
)

func TestFingerprintDescribesEachTypeOnce(t *testing.T) {
	if text := fingerprint[edges](); len(text) > 250 {
		t.Errorf("%d bytes for five types", len(text))
	}
}
