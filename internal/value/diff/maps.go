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

// A pair is an addressable copy of a map's key and element.
type pair struct{ key, elem reflect.Value }

func (c *comparison) compareMaps(a, b reflect.Value, at nesting) error {
	if a.Len() != b.Len() {
		return errLength
	}

	// A look-up in b can miss an equal key that has a time, a pointer or a NaN in it.
	var unmatched []pair
	for key, elem := range a.Seq2() {
		if other := b.MapIndex(key); !other.IsValid() {
			unmatched = append(unmatched, pair{typeinfo.Addressable(key), typeinfo.Addressable(elem)})
		} else if err := c.compare("[]", typeinfo.Addressable(elem), typeinfo.Addressable(other), at); err != nil {
			return err
		}
	}
	if len(unmatched) == 0 {
		return nil
	}

	// Each of those pairs must equal a different one of the pairs that only b has.
	candidates := make(map[uint64][]pair)
	for key, elem := range b.Seq2() {
		if !a.MapIndex(key).IsValid() {
			p := pair{typeinfo.Addressable(key), typeinfo.Addressable(elem)}
			sum := c.hashKey(p.key, hashDepth)
			candidates[sum] = append(candidates[sum], p)
		}
	}
	for _, p := range unmatched {
		sum := c.hashKey(p.key, hashDepth)
		i, err := c.match(p, candidates[sum], at)
		if err != nil {
			return err
		}
		candidates[sum] = slices.Delete(candidates[sum], i, i+1)
	}
	return nil
}

// match returns the index of the first candidate that equals p, or the reason why none does.
func (c *comparison) match(p pair, candidates []pair, at nesting) (int, error) {
	atKey := at
	atKey.inKey = true
	reason := errKey
	for i, candidate := range candidates {
		visits := len(c.visitOrder)
		err := c.compare("[]", p.key, candidate.key, atKey)
		if err == nil || errors.Is(err, errKeyZone) || errors.Is(err, errKeyPointer) {
			if reason = cmp.Or(err, c.compare("[]", p.elem, candidate.elem, at)); reason == nil {
				return i, nil
			}
		}

		// A visited pair counts as equal, which those of a failed candidate may not be.
		for _, v := range c.visitOrder[visits:] {
			delete(c.visited, v)
		}
		c.visitOrder = c.visitOrder[:visits]
	}
	return 0, reason
}

const hashDepth = 8

var seed = maphash.MakeSeed()

// hashKey gives the same hash to keys that compare as equal, so that match has few candidates.
func (c *comparison) hashKey(v reflect.Value, depth int) (sum uint64) {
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
		return c.hashKey(v.Elem(), depth)
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			sum = 31*sum + c.hashKey(v.Index(i), depth)
		}
	case v.Kind() == reflect.Struct:
		v = typeinfo.Addressable(v)
		switch typeinfo.Standard(v.Type()) {
		case typeinfo.Time:
			return uint64((*time.Time)(v.Addr().UnsafePointer()).UnixNano())
		case typeinfo.BigInt:
			return (*big.Int)(v.Addr().UnsafePointer()).Uint64()
		case typeinfo.BigRat, typeinfo.BigFloat:
			return 0
		}
		for _, f := range c.rules.fieldsOf(v.Type()) {
			writtenByMarshaler := c.rules.encodesItself(v.Type()) && !typeinfo.IsHandle(f.Type)
			if !f.skipped || writtenByMarshaler {
				sum = 31*sum + c.hashKey(typeinfo.Accessible(v.Field(f.Index[0])), depth)
			}
		}
	}
	return sum
}
