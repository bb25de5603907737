package typeinfo_test

import (
	"math/big"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/internal/value/typeinfo"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second collection empties the sync.Pools.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// checkSize compares the estimate with the heap that decoded copies of v keep.
func checkSize[V any](t *testing.T, name string, v V) {
	t.Helper()
	checkSizeWith(t, codec.Msgpack(), name, v)
}

func checkSizeWith[V any](t *testing.T, c codec.Codec, name string, v V) {
	t.Helper()
	data, err := c.Append(nil, &v)
	if err != nil {
		t.Fatal(err)
	}
	sizeOf := typeinfo.Sizer[V]()
	copies := make([]V, 1+(1<<20)/sizeOf(&v))
	before, estimate := liveHeap(), int64(0)
	for i := range copies {
		if err := c.Decode(data, &copies[i]); err != nil {
			t.Fatal(err)
		}
		estimate += sizeOf(&copies[i])
	}
	ratio := float64(estimate) / float64(liveHeap()-before)
	runtime.KeepAlive(copies)
	runtime.KeepAlive(data)
	runtime.KeepAlive(v)
	t.Logf("%s: %.2f", name, ratio)
	if ratio < 0.75 || ratio > 1.25 {
		t.Errorf("%s: the estimate is %.2f of the heap", name, ratio)
	}
}

func mapOf[V any](n int, v V) map[string]V {
	m := make(map[string]V)
	for i := range n {
		m["the key numbered "+strconv.Itoa(i)] = v
	}
	return m
}

type profile struct {
	Name, Bio string
	Roles     []string
	Home      *Name
	Created   time.Time
}

var sampleProfile = profile{"Sample User", strings.Repeat("b", 200), []string{"admin", "editor"}, &Name{"Springfield"}, instant}

func BenchmarkSizer(b *testing.B) {
	sizeOf := typeinfo.Sizer[profile]()
	b.ReportAllocs()
	for b.Loop() {
		sizeOf(&sampleProfile)
	}
}

func TestSizerMatchesTheHeap(t *testing.T) {
	p := sampleProfile
	checkSize(t, "string", strings.Repeat("a", 100))
	checkSize(t, "bytes", make([]byte, 40_000))
	checkSize(t, "integers", make([]int64, 300))
	checkSize(t, "struct", p)
	checkSize(t, "pointers", []*profile{&p, &p, &p})
	checkSize(t, "array", [2]profile{p, p})
	checkSize(t, "empty map", mapOf(0, 1))
	checkSize(t, "small map", mapOf(3, "value"))
	checkSize(t, "map", mapOf(100, 1))
	checkSize(t, "large map", mapOf(5000, true))
	checkSize(t, "set", mapOf(20, struct{}{}))
	checkSize(t, "map of large values", mapOf(2, [50]int64{}))
	checkSize[any](t, "any", mapOf[any](20, []any{"some text, held in a box", 1.5, mapOf(2, "value")}))
	checkSize(t, "big.Int", new(big.Int).Lsh(huge, 2000))
	checkSize(t, "tree", tree{[]*tree{{}, {[]*tree{{}, {}}}}})
}

func TestSizerChargesForZonesThatAreNotShared(t *testing.T) {
	type day time.Time
	kolkata, err := time.LoadLocation("Asia/Kolkata")
	if err != nil {
		t.Fatal(err)
	}
	for name, zone := range map[string]*time.Location{
		"UTC": time.UTC, "+05:30": time.FixedZone("", 19800), "+02:00": time.FixedZone("", 7200), "Kolkata": kolkata,
	} {
		times := slices.Repeat([]time.Time{instant.In(zone)}, 20)
		checkSize(t, "times in "+name, times)
		checkSize(t, "a defined time in "+name, new(day(times[0])))
		checkSizeWith(t, codec.JSON(), "JSON times in "+name, times)
	}
}

func TestSizerOfAFlatType(t *testing.T) {
	v := struct {
		IDs [4]int
		At  time.Time
	}{At: time.Now()}
	if n := sizeOf(v); n != 0 {
		t.Errorf("got %d", n)
	}
}

func sizeOf[V any](v V) int64 { return typeinfo.Sizer[V]()(&v) }

func TestSizerCountsSharedMemoryOnce(t *testing.T) {
	type family struct {
		Children []*family
		parent   *family
	}
	grow := func(linked bool) *family {
		root := &family{Children: []*family{{}, {}}}
		if linked {
			root.Children[0].parent = root
			root.Children[1].parent = root
		}
		return root
	}
	got, want := sizeOf(grow(true)), sizeOf(grow(false))
	if got != want {
		t.Errorf("with parent pointers %d, without %d", got, want)
	}
	slice, table := make([]any, 2), map[int]any{}
	for i := range 2 {
		slice[i] = slice
		table[i] = table
	}
	if n := sizeOf([]any{slice, table}); n > 1000 {
		t.Errorf("two small cycles hold %d bytes", n)
	}
}
