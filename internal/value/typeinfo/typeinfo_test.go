package typeinfo_test

import (
	"errors"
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
	for _, library := range []*typeinfo.Library{typeinfo.Msgpack, typeinfo.JSON} {
		if library.Within(reflect.ValueOf(v), 1000, 10_000) {
			t.Error("the value is within 10,000 values")
		}
	}
}

func TestWithinDoesNotWalkABoundedType(t *testing.T) {
	if !typeinfo.Msgpack.Within(reflect.ValueOf(make([]struct{ A, B Base }, 100)), 1, 0) {
		t.Error("a type that appears twice was taken for recursive")
	}
}

func TestMemoComputesEachResultOnce(t *testing.T) {
	var memo typeinfo.Memo[int, int]
	var calls int
	var fibonacci func(n int) int
	fibonacci = func(n int) int {
		calls++
		if n < 2 {
			return n
		}
		return memo.Get(n-1, fibonacci) + memo.Get(n-2, fibonacci)
	}
	if got := memo.Get(20, fibonacci); got != 6765 || calls != 21 {
		t.Errorf("got %d after %d calls", got, calls)
	}
}

func TestPrefixPath(t *testing.T) {
	cause := errors.New("cause")
	err := typeinfo.PrefixPath(".Orders", typeinfo.PrefixPath("[]", cause))
	if err.Error() != ".Orders[]: cause" || !errors.Is(err, cause) {
		t.Errorf("got %v", err)
	}
	if err := typeinfo.PrefixPath(".Orders", nil); err != nil {
		t.Errorf("got %v for no error", err)
	}
}

func TestName(t *testing.T) {
	if got := typeinfo.CodecName(&Base{}); got != "*typeinfo_test.Base" {
		t.Errorf("got %q", got)
	}
}
