package l1

import "testing"

// The test replays a lookup that loads the table just before the table grows.
func TestALookupInARetiredTableFindsItsItem(t *testing.T) {
	c := open[int](t, 1<<30)
	x := &c.current.Load().index
	for id := range uint64(4096) {
		put(c, id*id, 0, 0) // Uneven IDs make some items share a bucket.
	}
	old := x.table.Load()
	put(c, 2, 0, 0)
	if x.table.Load() == old {
		t.Fatal("the table did not grow")
	}
	for id := range uint64(4096) {
		if x.getFrom(old, id*id) == nil {
			t.Fatalf("item %d was not found", id)
		}
	}
}

func TestItemsOfOneBucketComeAndGo(t *testing.T) {
	c := open[int](t, 1<<30)
	c.current.Load().index.table.Load().seed = 1 // Small IDs all fall into the first bucket.
	for id := range uint64(5) {
		put(c, id, 1, 0)
	}
	put(c, 2, 2, 0)
	c.Delete(0)
	c.Delete(3)
	for id, want := range []int{0, 1, 2, 0, 1} {
		if item := c.Get(uint64(id)); (item == nil) != (want == 0) || item != nil && item.Value != want {
			t.Errorf("item %d is %v, want the value %d", id, item, want)
		}
	}
}
