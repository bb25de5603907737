package loader_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/loader"
)

type Product struct {
	ID   int64
	Name string
}

// queryProducts stands for SELECT id, name FROM products WHERE id = ANY($1).
func queryProducts(_ context.Context, ids []int64) ([]Product, error) {
	fmt.Println("query for", slices.Sorted(slices.Values(ids)))
	table := []Product{{1, "saddle"}, {2, "rope"}}
	return slices.DeleteFunc(table, func(p Product) bool { return !slices.Contains(ids, p.ID) }), nil
}

func ExampleFromSlice() {
	loadMany := loader.FromSlice(queryProducts, func(p Product) int64 { return p.ID })

	fmt.Println(loadMany(context.Background(), []int64{2, 3}))
	// Output:
	// query for [2 3]
	// map[2:{2 rope}] <nil>
}

func ExampleCoalesce() {
	loadMany := loader.FromSlice(queryProducts, func(p Product) int64 { return p.ID })
	// The window is long here so that the three calls are sure to meet.
	load := loader.Coalesce(loadMany, loader.CoalesceOptions{MaxBatch: 3, Window: time.Minute})

	var wg sync.WaitGroup
	for id := int64(1); id <= 3; id++ {
		wg.Go(func() { fmt.Println(load(context.Background(), id)) })
	}
	wg.Wait()
	// Unordered output:
	// query for [1 2 3]
	// {1 saddle} <nil>
	// {2 rope} <nil>
	// {0 } corral: not found
}
