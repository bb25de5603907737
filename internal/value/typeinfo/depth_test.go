package typeinfo_test

import (
	"reflect"
	"testing"

	"github.com/corral/corral/internal/value/typeinfo"
)

// Shared parts make a value that is shallow and small, but has 2^40 leaves once written.
func TestWithinCountsSharedPartsEachTime(t *testing.T) {
	v := &tree{}
	for range 40 {
		v = &tree{[]*tree{v, v}}
	}
	for _, f := range []*typeinfo.Format{typeinfo.Msgpack, typeinfo.JSON} {
		if f.Within(reflect.ValueOf(v), 1000, 10_000) {
			t.Error("the value is within 10,000 values")
		}
	}
}

func TestWithinDoesNotWalkABoundedType(t *testing.T) {
	if !typeinfo.Msgpack.Within(reflect.ValueOf(make([]struct{ A, B Base }, 100)), 1, 0) {
		t.Error("a type that appears twice was taken for recursive")
	}
}

func TestName(t *testing.T) {
	if got := typeinfo.Name(&Base{}); got != "*shape_test.Base" {
		t.Errorf("got %q", got)
	}
}
