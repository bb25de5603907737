package diff_test

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/internal/value/diff"
)

func compare[V any](a, b V) string {
	return fmt.Sprint(new(diff.Rules).Compare(&a, &b))
}

func TestDifferences(t *testing.T) {
	type inner struct{ n int }
	type guarded struct {
		mu   *sync.Mutex
		Once sync.Once
		Memo string `msgpack:"-"`
	}
	done := &guarded{Memo: "a"}
	done.Once.Do(func() {})
	now, held := time.Now(), new(sync.Mutex)
	held.Lock()
	for i, c := range [][2]string{
		{compare(map[string][]inner{"k": {{1}}}, map[string][]inner{"k": {{2}}}), "[][].n: it comes back with another value"},
		{compare([]int{}, nil), ": it comes back nil"},
		{compare(nil, map[int]int{}), ": it is nil, and does not come back so"},
		{compare([]int{1}, []int{1, 2}), ": it comes back with another length"},
		{compare(map[int]int{1: 1}, map[int]int{2: 1}), ": it comes back without one of its keys"},
		{compare(map[*int]int{new(1): 1, new(1): 2}, map[*int]int{new(1): 2, new(1): 1}), "<nil>"},
		{compare(map[*int]int{new(1): 1, new(1): 1}, map[*int]int{new(1): 2, new(1): 1}), "[]: it comes back with another value"},
		{compare[any](1, int8(1)), ": the int in this interface comes back as a int8"},
		{compare(math.NaN(), math.NaN()), "<nil>"},
		{compare(0, math.Copysign(0, -1)), ": it comes back with another value"},
		{compare(now, now.Round(0)), "<nil>"},
		{compare(now.UTC(), now.In(time.FixedZone("", 0))), ": it comes back in another time zone"},
		{compare(now.In(time.FixedZone("", 1)), now.In(time.FixedZone("", 2))), ": it comes back in another time zone"},
		{compare(done, &guarded{}), "<nil>"},
		{compare(&guarded{mu: new(sync.Mutex)}, &guarded{}), "<nil>"},
		{compare(&guarded{mu: held}, &guarded{}), ": it is locked, so it cannot be compared"},
		{compare(time.FixedZone("a", 1), time.FixedZone("a", 1)), "<nil>"},
		{compare(time.FixedZone("a", 1), time.FixedZone("b", 1)), ": it comes back in another time zone"},
	} {
		if c[0] != c[1] {
			t.Errorf("%d: got %q, want %q", i, c[0], c[1])
		}
	}
}

type node struct {
	prev, next *node
	n          int
}

// ring returns a circular list, like the one inside an ordered map.
func ring(size, last int) *node {
	nodes := make([]node, size)
	for i := range nodes {
		nodes[i].prev = &nodes[(i+size-1)%size]
		nodes[i].next = &nodes[(i+1)%size]
	}
	nodes[size/2].n = last
	return &nodes[0]
}

func TestCyclesAndLongChainsEnd(t *testing.T) {
	ladder := func() (top *node) { // The ladder has 2^60 paths.
		for range 60 {
			top = &node{top, top, 0}
		}
		return top
	}
	if got := compare(ladder(), ladder()); got != "<nil>" {
		t.Errorf("equal ladders: %s", got)
	}
	if got := compare(ring(1000, 1), ring(1000, 1)); got != "<nil>" {
		t.Errorf("equal rings: %s", got)
	}
	if got := compare(ring(1000, 1), ring(1000, 2)); !strings.HasSuffix(got, "…: it comes back with another value") || len(got) > 400 {
		t.Errorf("different rings: %s", got)
	}
	if got := compare(ring(100_000, 1), ring(100_000, 1)); !strings.HasSuffix(got, "too deep to compare") {
		t.Errorf("long rings: %s", got)
	}
}
