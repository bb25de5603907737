package main

import (
	"fmt"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

func (c *shopInstance) bundle(t *testing.T, id string) Bundle {
	t.Helper()
	return decode[Bundle](t, c.call("GET", "/products/"+id+"/bundle"))
}

func (f *fleet) awaitBundle(t *testing.T, id string, cents int64) {
	t.Helper()
	for _, c := range []*shopInstance{f.a, f.b} {
		redistest.Eventually(t, fmt.Sprint("a bundle costs ", cents), func() bool { return c.bundle(t, id).Cents == cents })
	}
}

func (f *fleet) bundlesBuilt(t *testing.T) int {
	const loads = `corral_cache_loads_total{cache="bundles"}`
	return f.a.metric(t, loads) + f.b.metric(t, loads)
}

func (f *fleet) bundles(t *testing.T) {
	const page = "{[Product 300 Product 301 Product 302] 3903}"
	redistest.Equal(t, "the bundle", fmt.Sprint(f.a.bundle(t, "300")), page)
	decode[Product](t, f.a.call("PUT", "/products/303/price?cents=1")) // It is not in the bundle.
	for _, c := range []*shopInstance{f.a, f.b} {
		redistest.Equal(t, "the bundle", fmt.Sprint(c.bundle(t, "300")), page)
	}
	redistest.Equal(t, "bundles built", f.bundlesBuilt(t), 1)

	decode[struct{}](t, f.a.call("POST", "/categories/music/discount?percent=50"))
	redistest.Equal(t, "the writer's discount", f.a.bundle(t, "300").Cents, 1300+1301+651)
	f.awaitBundle(t, "300", 1300+1301+651)

	decode[Product](t, f.b.call("PUT", "/products/301/price?cents=1"))
	redistest.Equal(t, "the writer's price", f.b.bundle(t, "300").Cents, 1300+1+651)
	f.awaitBundle(t, "300", 1300+1+651)
}

// Each change has a bundle of its own, since one that was just rebuilt would soon end by itself.
func (f *fleet) followedBundle(t *testing.T) {
	f.awaitBundle(t, "500", 1500+1501+1502)
	f.awaitBundle(t, "1000", 2000) // There are no products after this one.
	_, err := f.db.pool.Exec(t.Context(), `
		UPDATE shop.products SET cents = 1 WHERE id = 502;
		INSERT INTO shop.products (id, name, category, cents) VALUES (1001, 'Product 1001', 'games', 5)`)
	redistest.Must(t, err)
	f.awaitBundle(t, "500", 1500+1501+1)
	f.awaitBundle(t, "1000", 2000+5)
}
