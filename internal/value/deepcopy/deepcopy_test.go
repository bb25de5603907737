package deepcopy

import (
	"container/list"
	"crypto/ecdh"
	"crypto/elliptic"
	"crypto/tls"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/netip"
	"os"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unique"
	"unsafe"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	gofeatures "google.golang.org/protobuf/types/gofeaturespb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	. "github.com/corral/corral/internal/testenv/redistest"
)

type (
	decimal struct { // These are the fields of shopspring's Decimal.
		value *big.Int
		exp   int32
	}
	ref   *int
	mixed struct {
		bytes, empty, none []byte
		rows               [][]int
		byName, blank, nix map[string]*int
		price              decimal
		pair               [2]ref
		anything           []any
		idle               chan int
		_                  *int
	}
)

func newMixed() mixed {
	return mixed{
		bytes: []byte{1}, empty: make([]byte, 0, 1), rows: [][]int{{1}, nil, {}},
		byName: map[string]*int{"a": new(1), "b": nil}, blank: map[string]*int{},
		price: decimal{big.NewInt(150), -2}, pair: [2]ref{new(1)}, none: nil, nix: nil, idle: nil,
		anything: []any{nil, 1, (*int)(nil), map[string]any{"a": []int{1}}, decimal{big.NewInt(1), 0}, [1]*int{new(1)}},
	}
}

func TestACopyIsEqualAndIndependent(t *testing.T) {
	v := newMixed()
	c := Of(v)
	Equal(t, "equal", reflect.DeepEqual(c, v), true)
	c.bytes[0] = 2
	c.rows[0][0] = 2
	*c.byName["a"] = 2
	c.blank["a"] = nil
	*c.pair[0] = 2
	c.empty = append(c.empty, 2)
	c.price.value.Add(c.price.value, big.NewInt(1))
	c.anything[3].(map[string]any)["a"].([]int)[0] = 2
	c.anything[4].(decimal).value.SetInt64(2)
	*c.anything[5].([1]*int)[0] = 2
	Equal(t, "the source is as it was", reflect.DeepEqual(v, newMixed()) && v.empty[:1][0] == 0, true)
	Equal(t, "nils", Of[any](nil) == nil && Of[*mixed](nil) == nil && Of[[]int](nil) == nil && Of[map[int]int](nil) == nil, true)
}

func TestWhatIsComparedByAddressStaysEqual(t *testing.T) {
	type date time.Time
	now := time.Now()
	for _, v := range []any{
		now, now.UTC(), now.In(time.FixedZone("x", 60)), date(now), time.Local,
		netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("fe80::1%a"),
		netip.MustParsePrefix("192.0.2.0/24"), unique.Make("a"), reflect.TypeFor[int](), struct{ err error }{io.EOF}, make(chan int),
		elliptic.P256(), elliptic.P256().Params(), ecdh.X25519(),
	} {
		Equal(t, "the copy", Of([]any{v})[0], v)
	}
	Equal(t, "a time as a key", Of(map[time.Time]int{now: 1})[now], 1)
}

func TestCyclesAndSharingAreKept(t *testing.T) {
	type node struct {
		parent   *node
		children []node
		a, b     *int
	}
	root := &node{a: new(1)}
	root.b = root.a
	root.children = []node{{parent: root, children: make([]node, 1)}}
	root.children[0].children[0].parent = &root.children[0]
	c := Of(root)
	Equal(t, "shared", c.a == c.b && c.a != root.a, true)
	Equal(t, "parents", c != root && c.children[0].parent == c && c.children[0].children[0].parent == &c.children[0], true)

	m, s := map[string]any{}, make([]any, 1)
	m["m"] = m
	m["s"] = s
	s[0] = s
	cm := Of(m)
	cm["new"] = 1
	cs := cm["s"].([]any)
	Equal(t, "a map in itself", [2]int{len(cm["m"].(map[string]any)), len(m)}, [2]int{3, 2})
	Equal(t, "a slice in itself", &cs[0].([]any)[0] == &cs[0] && &cs[0] != &s[0], true)
}

func TestPointersIntoAValueFollowIt(t *testing.T) {
	type orderedMap struct {
		index map[int]*list.Element // The index is first, so that the walk meets the list's root early.
		order list.List
		text  strings.Builder
	}
	v := &orderedMap{index: map[int]*list.Element{}}
	for i := range 3 {
		v.index[i] = v.order.PushBack(i)
	}
	v.text.WriteString("a")
	c := Of(v)
	c.order.MoveToBack(c.index[0])
	c.text.WriteString("b")
	order := func(m *orderedMap) (all []any) {
		for e := m.order.Front(); e != nil && len(all) < 9; e = e.Next() {
			all = append(all, e.Value)
		}
		return append(all, m.text.String(), len(m.index))
	}
	Equal(t, "the copy", reflect.DeepEqual(order(c), []any{1, 2, 0, "ab", 3}), true)
	Equal(t, "the source", reflect.DeepEqual(order(v), []any{0, 1, 2, "a", 3}), true)
}

func TestMutexesAreUnlockedInTheCopy(t *testing.T) {
	type guarded struct {
		mu    sync.Mutex
		locks *[1]struct {
			sync.RWMutex
			n int
		}
		n      int
		once   sync.Once
		memo   sync.Map
		latest atomic.Pointer[[]int]
		none   atomic.Pointer[guarded]
	}
	v := &guarded{n: 1}
	v.locks = new([1]struct {
		sync.RWMutex
		n int
	})
	v.mu.Lock()
	v.locks[0].RLock()
	v.once.Do(func() {})
	v.memo.Store("a", []int{1})
	v.latest.Store(&[]int{1})
	c := Of(v)
	Equal(t, "unlocked", c.mu.TryLock() && c.locks[0].TryLock() && c.n == 1 && c.none.Load() == nil, true)
	c.once.Do(func() { t.Error("it ran twice") })
	copied, _ := c.memo.Load("a")
	copied.([]int)[0]++
	(*c.latest.Load())[0]++
	original, _ := v.memo.Load("a")
	got := [4]int{original.([]int)[0], copied.([]int)[0], (*v.latest.Load())[0], (*c.latest.Load())[0]}
	Equal(t, "independent", got, [4]int{1, 2, 1, 2})
}

func newMessage() *structpb.Struct {
	m, _ := structpb.NewStruct(map[string]any{"name": "Ada", "tags": []any{"a", 1}})
	m.ProtoReflect().SetUnknown([]byte{0x78, 1})
	return m
}

func TestAMessageIsCopiedWithoutItsDescriptors(t *testing.T) {
	m := newMessage()
	_, err := proto.Marshal(m)
	Must(t, err)
	c := Of(m)
	Equal(t, "equal", proto.Equal(c, m) && c.ProtoReflect().Descriptor() == m.ProtoReflect().Descriptor(), true)
	c.Fields["tags"].GetListValue().Values[0].Kind.(*structpb.Value_StringValue).StringValue = "longer"
	wire, err := proto.Marshal(c)
	Must(t, err)
	back := new(structpb.Struct)
	Must(t, proto.Unmarshal(wire, back))
	Equal(t, "usable, and independent", proto.Equal(back, c) && proto.Equal(m, newMessage()), true)
	Equal(t, "few allocations", testing.AllocsPerRun(10, func() { Of(m) }) < 100, true)
}

func TestAnExtensionIsCopiedToo(t *testing.T) {
	set := new(descriptorpb.FeatureSet)
	decoded := new(descriptorpb.FeatureSet)
	proto.SetExtension(set, gofeatures.E_Go, &gofeatures.GoFeatures{LegacyUnmarshalJsonEnum: new(true)})
	wire, err := proto.Marshal(set)
	Must(t, err)
	Must(t, proto.Unmarshal(wire, decoded))
	flag := func(m proto.Message) *bool {
		return proto.GetExtension(m, gofeatures.E_Go).(*gofeatures.GoFeatures).LegacyUnmarshalJsonEnum
	}
	for _, m := range []proto.Message{set, decoded} {
		c := Of(m)
		Equal(t, "equal", proto.Equal(c, m), true)
		*flag(c) = false
		Equal(t, "independent", *flag(m) && !*flag(c), true)
		Equal(t, "few allocations", testing.AllocsPerRun(10, func() { Of(m) }) < 100, true)
	}
}

// This test relies on the race detector. Readers write to a mutex, and to a protobuf message.
func TestCopiesMayRunBesideReaders(t *testing.T) {
	for range 50 {
		v := &struct {
			mu    sync.RWMutex
			mixed mixed
			at    *timestamppb.Timestamp
		}{mixed: newMixed(), at: timestamppb.Now()}
		var all sync.WaitGroup
		for range 3 {
			all.Go(func() { Of(v).mixed.bytes[0]++ })
		}
		all.Go(func() {
			v.mu.RLock()
			defer v.mu.RUnlock()
			_, _ = proto.Marshal(v.at)
		})
		all.Wait()
	}
}

func TestAValueWithoutReferencesCostsNoAllocation(t *testing.T) {
	v := struct {
		name string
		at   time.Time
	}{"Ada", time.Now()}
	Equal(t, "allocations", testing.AllocsPerRun(10, func() { Of(v) }), 0)
}

func bench[V any](b *testing.B, name string, v V, clone func(V) V) {
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			clone(v)
		}
	})
}

func BenchmarkOf(b *testing.B) {
	type line struct {
		SKU string
		N   int
	}
	type order struct {
		ID    int64
		Name  string
		At    time.Time
		Tags  []string
		Lines []line
		Attrs map[string]string
		Note  *string
	}
	type user struct {
		Name, Email string
		Created     time.Time
		Roles       []string
	}
	ada := user{Roles: []string{"read", "edit"}}
	copier := For[user]()
	bench(b, "flat", line{"a", 1}, Of)
	bench(b, "user", &ada, func(u *user) *user {
		var copied user
		copier.Copy(&copied, u)
		return u
	})
	bench(b, "50 users", slices.Repeat([]user{ada}, 50), Of)
	bench(b, "order", &order{
		1, "Ada", time.Now(), []string{"a", "b", "c"}, make([]line, 10), map[string]string{"a": "b", "c": "d"}, new("x"),
	}, Of)
	bench[proto.Message](b, "message", newMessage(), Of)
	bench[proto.Message](b, "message by proto.Clone", newMessage(), proto.Clone)
}

func TestALongListNeedsNoDeepStack(t *testing.T) {
	type node struct {
		next *node
		n    int
	}
	var head *node
	for n := range 50 * maxDepth {
		head = &node{head, n}
	}
	defer debug.SetMaxStack(debug.SetMaxStack(8 << 20))
	for a, b := head, Of(head); a != nil; a, b = a.next, b.next {
		Equal(t, "an equal node independent", a != b && a.n == b.n, true)
	}
}

func TestAReusedWorkspaceKeepsNothingOfTheLastCopy(t *testing.T) {
	for _, n := range []int{3 * maxScanned, 2, 2 * maxScanned, 2 * maxReused, 1} {
		v := make([]*int, 2*n)
		for i := range n {
			v[i] = new(i)
			v[n+i] = v[i]
		}
		first, second := Of(v), Of(v)
		for i := range n {
			Equal(t, "independent", first[i] != second[i] && first[i] != v[i], true)
			Equal(t, "shared within a copy", second[i] == second[n+i] && *second[i] == i, true)
		}
	}
}

func TestRulesOtherThanDeep(t *testing.T) {
	type value struct {
		Text   string
		Held   any
		Parts  *[]string
		Tagged string `msgpack:"-"`
	}
	buffer := []byte("a")
	text := unsafe.String(&buffer[0], 1)
	v := value{text, text, &[]string{text}, text}
	detached := copyBy(Detached, v)
	stored := copyBy(Stored, v)
	shallow := copyBy(Strings, v)
	Equal(t, "Strings keeps ==", shallow, v)
	buffer[0] = 'b'
	join := func(v value) string { return v.Text + v.Held.(string) + (*v.Parts)[0] + v.Tagged }
	Equal(t, "copies", [3]string{join(detached), join(stored), join(shallow)}, [3]string{"aaaa", "aaa", "aaba"})
}

func TestDetachedTakesAValuesLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := &struct {
			mu sync.Mutex
			n  []int
		}{}
		v.mu.Lock()
		go func() {
			time.Sleep(lockWait / 2)
			v.n = []int{1}
			v.mu.Unlock()
		}()
		Equal(t, "elements after the wait", len(copyBy(Detached, v).n), 1)
		v.mu.Lock()
		Equal(t, "a copy under the caller's own lock is unlocked", copyBy(Detached, v).mu.TryLock(), true)

		withMap := &struct {
			mu sync.Mutex
			m  map[int]int
		}{}
		withMap.mu.Lock()
		got, copied := With(Detached, withMap)
		Equal(t, "a map is not read without its lock", got == withMap && !copied, true)
	})
}

func copyBy[V any](rules *Rules, v V) V {
	v, _ = With(rules, v)
	return v
}

func TestAOnceIsResetWithTheFieldThatItFilled(t *testing.T) {
	v := &struct {
		once sync.Once
		memo string `msgpack:"-"`
	}{}
	v.once.Do(func() { v.memo = "a" })
	c := copyBy(Stored, v)
	c.once.Do(func() { c.memo = "a" })
	Equal(t, "the memo", c.memo, "a")
}

type (
	lockedParent struct {
		mu    sync.Mutex
		parts []*part
	}
	part struct {
		parent *lockedParent
		timer  *time.Timer
	}
)

// A copy of a descriptor would outlive Close, and then stand for whatever is opened next.
func TestFilesAndSocketsAreNeverCopied(t *testing.T) {
	for _, open := range []io.Closer{
		new(os.File), new(net.TCPConn), new(net.UDPConn), new(net.UnixConn), new(net.TCPListener),
		new(tls.Conn), new(io.PipeReader),
	} {
		Equal(t, fmt.Sprintf("the copy of a %T is the original", open), Of(open) == open, true)
	}
}

// A copy of a Transport's pool of connections would panic at its first request.
func TestAnHTTPClientKeepsItsTransport(t *testing.T) {
	type clients struct {
		byValue   http.Client
		transport *http.Transport
		tripper   http.RoundTripper
	}
	transport := new(http.Transport)
	wrapped := &struct{ http.RoundTripper }{transport}
	v := clients{http.Client{Transport: wrapped}, transport, transport}
	c := Of(v)
	Equal(t, "of a Client that is held by value", c.byValue.Transport, v.byValue.Transport)
	Equal(t, "in a field", c.transport, transport)
	Equal(t, "in an interface", c.tripper, v.tripper)
}

type (
	saver      interface{ Save(string) }
	namedStore struct {
		Name string
		mu   sync.Mutex
		rows []string
	}
	lockedSet struct {
		mu    sync.RWMutex
		items map[string]bool
	}
	account struct {
		balance int64
		events  []fmt.Stringer
	}
	worker struct {
		mu   sync.Mutex
		jobs chan int
		done int
	}
)

func (s *namedStore) Save(row string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rows = append(s.rows, row)
}

func (a *account) Close() { a.balance = 0 }

func TestSharedObjectsAreToldFromData(t *testing.T) {
	type entity struct {
		store   saver
		worker  *worker
		tags    *lockedSet
		account *account
		views   *atomic.Int64
	}
	v := entity{
		store:   &namedStore{Name: "users"},
		worker:  &worker{jobs: make(chan int), done: 1},
		tags:    &lockedSet{items: map[string]bool{"a": true}},
		account: &account{balance: 1999, events: []fmt.Stringer{time.Second}},
		views:   new(atomic.Int64),
	}
	c := Of(v)
	Equal(t, "a counter is shared", c.views, v.views)
	Equal(t, "a dependency behind an interface is shared", c.store, v.store)
	Equal(t, "a worker is shared", &c.worker.mu, &v.worker.mu)
	c.tags.mu.Lock()
	clear(c.tags.items)
	c.tags.mu.Unlock()
	Equal(t, "a set with a mutex is copied", v.tags.items["a"], true)
	Equal(t, "the copy's balance", c.account.balance, 1999)
	c.account.Close()
	Equal(t, "data with a Close method is copied", v.account.balance, 1999)
}

func TestASharedObjectIsCopiedOnlyAsTheValueItself(t *testing.T) {
	parent := new(lockedParent)
	parent.parts = []*part{{parent: parent, timer: time.NewTimer(time.Hour)}}
	c := Of(parent)
	Equal(t, "the part points to its own parent", c != parent && c.parts[0].parent == c && c.mu.TryLock(), true)
	alone := Of(parent.parts[0])
	Equal(t, "a part alone shares its parent and its timer", *alone, *parent.parts[0])
}

func TestFlatSlicesAreIndependentOfEachOther(t *testing.T) {
	type inner struct{ Scores []float64 }
	type row struct {
		A, B, Empty, None []string
		IDs               [][2]int16
		Bytes, NoBytes    []byte
		inner
	}
	newRow := func() row {
		return row{[]string{"a"}, []string{"b"}, []string{}, nil, [][2]int16{{1, 2}}, []byte{}, nil, inner{[]float64{1.5}}}
	}
	rows := []row{newRow(), newRow()}
	copies := append(Of(rows), row{})
	For[row]().Copy(&copies[2], &rows[0])
	for i := range copies {
		c := &copies[i]
		Equal(t, "equal", reflect.DeepEqual(*c, newRow()), true)
		for _, slice := range [][]string{c.A, c.B, c.Empty} {
			_ = append(slice, "x")
		}
		Equal(t, "equal after appends", reflect.DeepEqual(*c, newRow()), true)
		c.A[0] = "x"
		c.IDs[0][1] = 0
		c.Scores[0] = 0
	}
	Equal(t, "the source is as it was", reflect.DeepEqual(rows, []row{newRow(), newRow()}), true)
}
