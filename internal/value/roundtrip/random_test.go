package roundtrip_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata"
)

type (
	Day   time.Time
	Level int16
	Base  struct {
		ID   int    `msgpack:",omitempty"`
		Note string `msgpack:",omitempty"`
	}
	Derived struct {
		*Base
		At time.Time
	}
	Packed struct {
		_msgpack struct{} `msgpack:",as_array"` //nolint:unused // The codec reads this field's tag.
		Base
		Level Level
	}
	Tree struct{ Branches []*Tree }
	// Nullable's text does not tell NULL from "".
	Nullable struct{ sql.NullString }
	// Even loses the last bit of its number.
	Even struct{ n uint8 }
)

func (n Nullable) MarshalText() ([]byte, error) { return []byte(n.String), nil }
func (n *Nullable) UnmarshalText(text []byte) error {
	n.String = string(text)
	n.Valid = len(text) > 0
	return nil
}

func (e *Even) MarshalBinary() ([]byte, error) { return []byte{e.n &^ 1}, nil }
func (e *Even) UnmarshalBinary(data []byte) error {
	e.n = data[0]
	return nil
}

func typesOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v))
	}
	return types
}

var (
	anyType = reflect.TypeFor[any]()
	scalars = typesOf(false, "", 0, int8(0), int16(0), int32(0), int64(0),
		uint(0), uint8(0), uint16(0), uint32(0), uint64(0), float32(0), 0.0)
	// portableTypes keep their type in an interface.
	portableTypes = append(
		typesOf(time.Time{}, time.Second, json.Number(""), json.RawMessage{}, big.Int{}, netip.Addr{}, net.IP{}), scalars...)
	// customTypes do not keep their type in an interface.
	customTypes = typesOf(Day{}, Level(0), Nullable{}, sql.NullTime{}, url.URL{})
	structTypes = typesOf(Base{}, Derived{}, Packed{}, Tree{})
)

// A generator makes random types and values. Unless lossy is set, all must pass the round-trip
// check.
type generator struct {
	*rand.Rand
	lossy bool
}

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) anyOf(lists ...[]reflect.Type) reflect.Type { return pick(g, pick(g, lists...)...) }

// newType makes a random type. If held is set, a value of the type will be put in an interface.
func (g generator) newType(depth int, held bool) reflect.Type {
	switch choice := g.IntN(10); {
	case depth > 0 && choice == 0:
		return reflect.PointerTo(g.newType(depth-1, held))
	case depth > 0 && choice == 1:
		return reflect.SliceOf(g.newType(depth-1, held))
	case depth > 0 && choice == 2:
		return reflect.MapOf(g.anyOf(scalars, typesOf("", time.Time{}, netip.Addr{})), g.newType(depth-1, held))
	case choice == 3:
		return anyType
	case choice == 4 && g.lossy:
		return g.anyOf(customTypes, typesOf(Even{}))
	case held:
		return g.anyOf(portableTypes)
	case depth > 0 && choice == 5:
		return reflect.ArrayOf(g.IntN(3), g.newType(depth-1, false))
	case depth > 0 && choice > 6:
		fields := make([]reflect.StructField, g.IntN(5))
		for i := range fields {
			tag := pick(g, "", ",omitempty", "f"+strconv.Itoa(i))
			fields[i] = reflect.StructField{
				Name: "F" + strconv.Itoa(i),
				Type: g.newType(depth-1, false),
				Tag:  reflect.StructTag(fmt.Sprintf("msgpack:%q", tag)),
			}
		}
		return reflect.StructOf(fields)
	}
	return g.anyOf(portableTypes, customTypes, structTypes)
}

var zones = func() []*time.Location {
	zones := []*time.Location{time.UTC, time.Local, time.FixedZone("", 19800), time.FixedZone("X", -1), time.FixedZone("", 0)}
	for _, name := range []string{"America/New_York", "Australia/Lord_Howe", "Etc/GMT+5"} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			panic(err)
		}
		zones = append(zones, zone)
	}
	return zones
}()

// fill gives v, which is zero, a random value.
func (g generator) fill(v reflect.Value, depth int) {
	depth--
	if depth < 0 || g.IntN(6) == 0 {
		return
	}
	bits := g.Uint64() >> g.IntN(64)
	switch p := v.Addr().Interface().(type) {
	case *time.Time:
		*p = time.Unix(g.Int64N(1<<36)-1<<35, pick(g, 0, g.Int64N(1e9))).In(pick(g, zones...))
	case *Day:
		g.fill(reflect.ValueOf((*time.Time)(p)).Elem(), 1)
	case *big.Int:
		p.Lsh(big.NewInt(int64(bits)), g.UintN(100))
	case *netip.Addr:
		*p = netip.MustParseAddr(pick(g, "192.0.2.1", "::ffff:192.0.2.1", "fe80::1%eth0"))
	case *url.Userinfo:
		*p = *pick(g, url.User(g.text()), url.UserPassword(g.text(), g.text()))
	case *Even:
		p.n = uint8(bits)
	default:
		g.fillKind(v, bits, depth)
	}
}

func (g generator) text() string {
	return strings.Repeat(pick(g, "a", "\xff", "ż", "%: @"), pick(g, 0, 1, 2, 32, 256))
}

func (g generator) fillKind(v reflect.Value, bits uint64, depth int) {
	part := func(t reflect.Type) reflect.Value {
		v := reflect.New(t).Elem()
		g.fill(v, depth)
		return v
	}
	switch t := v.Type(); {
	case v.CanInt():
		v.SetInt(pick[int64](g, 1, -1) * int64(bits))
	case v.CanUint():
		v.SetUint(bits)
	case v.CanFloat():
		v.SetFloat(pick(g, g.NormFloat64(), 1, math.NaN(), math.Inf(-1), math.Copysign(0, -1)))
	case t.Kind() == reflect.Bool:
		v.SetBool(true)
	case t.Kind() == reflect.String:
		v.SetString(g.text())
	case t.Kind() == reflect.Pointer:
		v.Set(part(t.Elem()).Addr())
	case t.Kind() == reflect.Interface:
		v.Set(part(g.newType(2, true)))
	case t.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range g.IntN(4) {
			v.SetMapIndex(part(t.Key()), part(t.Elem()))
		}
	case t.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				g.fill(value, depth)
			}
		}
	default:
		if t.Kind() == reflect.Slice {
			n := g.IntN(4)
			v.Set(reflect.MakeSlice(t, n, n))
		}
		for _, elem := range v.Seq2() {
			g.fill(elem, depth)
		}
	}
}
