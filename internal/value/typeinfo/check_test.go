package typeinfo_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/internal/value/typeinfo"
)

type (
	Base  struct{ ID int }
	Other struct{ ID int }
	base  struct{ ID int }
	Name  struct{ Name string }
	Scope struct{ *Scope }
	tree  struct{ Children []*tree }

	instantOnly struct{ time.Time }
	Event       struct {
		time.Time
		Title string
	}
)

// counter has pointer receivers and no exported field.
type counter struct{ n int }

func (c *counter) MarshalText() ([]byte, error) { return []byte(strconv.Itoa(c.n)), nil }
func (c *counter) UnmarshalText(text []byte) (err error) {
	c.n, err = strconv.Atoi(string(text))
	return err
}

// dated overrides the marshalers of the time that it embeds.
type dated[T any] struct {
	time.Time
	Value T
}

func (d dated[T]) MarshalBinary() ([]byte, error) { return json.Marshal([]any{d.Unix(), d.Value}) }
func (d *dated[T]) UnmarshalBinary(data []byte) error {
	var seconds int64
	err := json.Unmarshal(data, &[]any{&seconds, &d.Value})
	d.Time = time.Unix(seconds, 0)
	return err
}

// amount declares the unmarshaler that its embedded pointer needs.
type amount struct{ *big.Int }

func (a *amount) UnmarshalText(text []byte) error {
	a.Int = new(big.Int)
	return a.Int.UnmarshalText(text)
}

// textOverTime declares text marshalers, which the library ranks below the inherited binary ones.
type textOverTime struct {
	time.Time
	Title string
}

func (t textOverTime) MarshalText() ([]byte, error) { return []byte(t.Title), nil }
func (t *textOverTime) UnmarshalText(text []byte) error {
	t.Title = string(text)
	return nil
}

type writeOnly int

func (writeOnly) MarshalText() ([]byte, error) { return []byte("one"), nil }

type readOnly int

func (*readOnly) UnmarshalText([]byte) error { return nil }

type readOnlyText string

func (r *readOnlyText) UnmarshalText(text []byte) error {
	*r = readOnlyText(text)
	return nil
}

type mismatched int

func (mismatched) MarshalText() ([]byte, error)  { return []byte("one"), nil }
func (*mismatched) UnmarshalBinary([]byte) error { return errors.New("not binary") }

// survives reports whether the Msgpack codec decodes v to an equal value.
func survives(v any) (bool, error) {
	in := reflect.New(reflect.TypeOf(v))
	out := reflect.New(reflect.TypeOf(v))
	in.Elem().Set(reflect.ValueOf(v))
	data, err := codec.Msgpack().Append(nil, in.Interface())
	if err == nil {
		err = codec.Msgpack().Decode(data, out.Interface())
	}
	return err == nil && reflect.DeepEqual(out.Elem().Interface(), v), err
}

var (
	instant = time.Unix(1_700_000_000, 0)
	utc     = instant.UTC()
	link    = url.URL{Scheme: "https", Host: "example.com", Path: "/a", RawQuery: "b=c"}
	huge    = new(big.Int).Lsh(big.NewInt(3), 200)
)

func TestCheckAcceptsWhatSurvives(t *testing.T) {
	type (
		date    time.Time
		address url.URL
		wei     big.Int
		host    netip.Addr
	)
	for _, v := range []any{
		true, int8(-1), uint(1), float32(1.5), "a", []byte{1}, [16]byte{1}, time.Second, struct{}{},
		instant, &instant, instantOnly{utc}, json.RawMessage("{}"), tree{[]*tree{{}}}, []any{"a"},
		*huge, huge, []big.Int{*huge}, map[int]*big.Int{1: huge}, map[int][]big.Int{1: {*huge}}, big.NewRat(1, 3),
		netip.MustParseAddr("2001:db8::1"), netip.Addr{}, netip.MustParsePrefix("192.0.2.0/24"), net.ParseIP("192.0.2.1"),
		link, &link, struct{ Link *url.URL }{}, url.Values{"a": {"b"}},
		sql.NullString{String: "a", Valid: true}, sql.NullInt64{}, sql.NullInt32{Int32: 1}, sql.NullInt16{Int16: 1},
		sql.NullByte{Byte: 1}, sql.NullBool{Valid: true}, sql.NullFloat64{Float64: 1}, sql.NullTime{},
		sql.NullTime{Time: instant, Valid: true}, sql.Null[big.Int]{V: *huge, Valid: true},
		counter{1}, [1]counter{{1}}, struct{ counter }{counter{1}}, readOnlyText("a"),
		dated[string]{instant, "a"}, dated[Base]{instant, Base{1}}, amount{huge},
		map[Base]int{{1}: 1}, map[[2]int]bool{{1, 2}: true}, map[float64]bool{1.5: true}, map[[16]byte]int{{1}: 1},
		map[netip.Addr]int{netip.MustParseAddr("192.0.2.1"): 1}, map[time.Time]int{instant: 1}, map[string]struct{}{"a": {}},
		struct{ Base }{Base{1}}, struct{ *Base }{&Base{1}}, struct{ base }{base{1}},
		struct {
			Base
			Other
		}{Base{1}, Other{2}},
		struct {
			ID int
			Base
		}{1, Base{2}},
		struct {
			Base `msgpack:",noinline"`
			ID   int
		}{Base{1}, 2},
		struct {
			ID   int
			Mu   *sync.Mutex `msgpack:"-"`
			Hook func()      `msgpack:"-,omitempty"`
			_    int
		}{ID: 1},

		date(utc), address(link), address{User: url.UserPassword("a:b", "c@d%")},
		wei(*huge), host(netip.MustParseAddr("fe80::1%eth0")),
		Event{utc, "kept"}, struct{ Event }{Event{utc, "kept"}}, textOverTime{Title: "kept"},
		struct{ *big.Int }{huge}, struct{ *big.Int }{},
		map[int]big.Int{1: *huge}, map[int][1]counter{1: {{2}}}, map[url.URL]int{link: 1}, struct{ Name }{Name{"a"}},
		struct {
			Base
			ID string
		}{Base{1}, "shadows"},
	} {
		if _, err := typeinfo.Check(reflect.TypeOf(v)); err != nil {
			t.Errorf("%T: refused: %v", v, err)
		}
		if ok, err := survives(v); !ok {
			t.Errorf("%T does not survive: %v", v, err)
		}
	}
}

func TestCheckRefusesWhatDoesNotSurvive(t *testing.T) {
	for _, c := range []struct {
		v    any
		want string
	}{
		{struct{ Hook func() }{}, ".Hook is a func"},
		{[]chan int{nil}, "[] is a chan"},
		{map[complex64]int{1: 1}, "a key of map[complex64]int is a complex64"},
		{uintptr(1), "is a uintptr"},
		{struct{ Err error }{io.EOF}, ".Err is the interface error"},
		{struct{ Text fmt.Stringer }{time.Second}, ".Text is the interface fmt.Stringer"},
		{struct{ Log *os.File }{os.Stderr}, ".Log is a connection"},
		{struct{ *base }{&base{1}}, ".base is embedded and unexported"},
		{Scope{}, "embeds itself"},
		{struct {
			time.Time
			Scope
		}{}, "embeds itself"},

		{struct {
			counter
			Title string
		}{counter{1}, "lost"}, "Title would be lost"},
		{struct{ *counter }{&counter{1}}, "UnmarshalText would be called while it is nil"},

		{writeOnly(1), "MarshalText but no unmarshaler"},
		{readOnly(1), "UnmarshalText but no marshaler"},
		{mismatched(1), "written by MarshalText but read by UnmarshalBinary"},

		{struct {
			A int `msgpack:"B,omitempty"`
			B int
		}{0, 2}, "two fields named B"},
	} {
		if _, err := typeinfo.Check(reflect.TypeOf(c.v)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%T: got %v, want an error with %q", c.v, err, c.want)
		}
		// An error comes back with its text, but is no longer the same error.
		if ok, _ := survives(c.v); ok && !strings.Contains(c.want, "interface error") {
			t.Errorf("%T survives", c.v)
		}
	}
}

func TestOnlyTypesThatCannotChangeAreExact(t *testing.T) {
	type level int
	for v, want := range map[any]bool{
		new(profile): true, new(tree): true, new(map[string][]byte): true, new([]time.Duration): true, new(struct{ *Base }): true,
		new([]any): false, new(counter): false, new(struct{ N *big.Int }): false, new(map[time.Time]int): false, new([]level): false,
		new(struct{ n int }): false, new(struct{ mu *sync.Mutex }): false, new(struct{ mu sync.Mutex }): true,
	} {
		if report, err := typeinfo.Check(reflect.TypeOf(v)); err != nil || report.Exact != want {
			t.Errorf("%T: exact is %t, error %v", v, report.Exact, err)
		}
	}
}

func TestInternedStringsAreRefused(t *testing.T) {
	_, err := typeinfo.Check(reflect.TypeFor[struct {
		City string `msgpack:",intern"`
	}]())
	if err == nil || !strings.Contains(err.Error(), ".City has the msgpack option intern") {
		t.Errorf("got %v", err)
	}
}

func TestAnErrorLosesItsIdentity(t *testing.T) {
	var in, out struct{ Err error }
	in.Err = io.EOF
	data, err := codec.Msgpack().Append(nil, &in)
	if err != nil {
		t.Fatal(err)
	}
	if err := codec.Msgpack().Decode(data, &out); err != nil || out.Err == nil || errors.Is(out.Err, io.EOF) {
		t.Errorf("got %v, %v", out.Err, err)
	}
}
