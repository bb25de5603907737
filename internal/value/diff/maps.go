package diff

import (
	"cmp"
	"errors"
	"hash/maphash"
	"math"
	"math/big"
	"reflect"
	"slices"
	"time"

	"github.com/corral/corral/internal/value/typeinfo"
)

type pair struct{ key, elem reflect.Value }

func (c *comparison) compareMaps(a, b reflect.Value, at place) error {
	if a.Len() != b.Len() {
		return errLength
	}
	var strays []pair // == does not find their keys in b: times, pointers, NaN
	for key, elem := range a.Seq2() {
		if other := b.MapIndex(key); !other.IsValid() {
			strays = append(strays, pair{typeinfo.Addressable(key), typeinfo.Addressable(elem)})
		} else if err := c.compare("[]", typeinfo.Addressable(elem), typeinfo.Addressable(other), at); err != nil {
			return err
		}
	}
	if len(strays) == 0 {
		return nil
	}
	spare := make(map[uint64][]pair)
	for key, elem := range b.Seq2() {
		if !a.MapIndex(key).IsValid() {
			p := pair{typeinfo.Addressable(key), typeinfo.Addressable(elem)}
			sum := c.digest(p.key, digestDepth)
			spare[sum] = append(spare[sum], p)
		}
	}
	for _, stray := range strays {
		sum := c.digest(stray.key, digestDepth)
		i, err := c.match(stray, spare[sum], at)
		if err != nil {
			return err
		}
		spare[sum] = slices.Delete(spare[sum], i, i+1)
	}
	return nil
}

// match returns the index of the one of candidates that equals p.
func (c *comparison) match(p pair, candidates []pair, at place) (int, error) {
	why := errKey
	for i, candidate := range candidates {
		visits, inKey := len(c.order), at
		inKey.inKey = true
		err := c.compare("[]", p.key, candidate.key, inKey)
		if err == nil || errors.Is(err, errKeyZone) || errors.Is(err, errKeyPointer) {
			if why = cmp.Or(err, c.compare("[]", p.elem, candidate.elem, at)); why == nil {
				return i, nil
			}
		}
		for _, v := range c.order[visits:] { // they were taken for equal, and may not be
			delete(c.visited, v)
		}
		c.order = c.order[:visits]
	}
	return 0, why
}

const digestDepth = 8

var seed = maphash.MakeSeed()

// digest is the same for keys that compare equal, and so spares a search among all of them.
func (c *comparison) digest(v reflect.Value, depth int) (sum uint64) {
	depth--
	switch {
	case depth < 0 || !v.IsValid() || v.Type() == reflect.TypeFor[*time.Location]():
	case v.CanInt():
		return uint64(v.Int())
	case v.CanUint():
		return v.Uint()
	case v.CanFloat() && !math.IsNaN(v.Float()):
		return math.Float64bits(v.Float())
	case v.Kind() == reflect.String:
		return maphash.String(seed, v.String())
	case v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface:
		return c.digest(v.Elem(), depth)
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			sum = 31*sum + c.digest(v.Index(i), depth)
		}
	case v.Kind() == reflect.Struct:
		v = typeinfo.Addressable(v)
		p := c.rules.planOf(v.Type())
		switch p.standard {
		case typeinfo.Time:
			return uint64((*time.Time)(v.Addr().UnsafePointer()).UnixNano())
		case typeinfo.BigInt:
			return (*big.Int)(v.Addr().UnsafePointer()).Uint64()
		case typeinfo.BigRat, typeinfo.BigFloat:
			return 0
		}
		for _, f := range p.fields {
			if !f.hidden || p.opaque && !typeinfo.IsHandle(v.Field(f.index).Type()) {
				sum = 31*sum + c.digest(typeinfo.Opened(v.Field(f.index)), depth)
			}
		}
	}
	return sum
}
