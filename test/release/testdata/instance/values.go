package main

import (
	"context"
	"encoding/hex"
	"fmt"
	"sync"
	"time"

	"github.com/corral/corral/cache"
)

type order struct {
	ID    int
	cents int64
}

type guarded struct {
	ID int
	mu sync.Mutex
}

type encrypted struct{ Plain string }

func (e encrypted) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, []byte(e.Plain)), nil }
func (e *encrypted) UnmarshalText(text []byte) error {
	plain, err := hex.AppendDecode(nil, text)
	e.Plain = string(plain)
	return err
}

// datedEncrypted inherits a MarshalBinary too.
type datedEncrypted struct {
	time.Time
	Plain string
}

func (d datedEncrypted) MarshalText() ([]byte, error) { return encrypted{d.Plain}.MarshalText() }
func (d datedEncrypted) String() string               { return d.Plain }
func (d *datedEncrypted) UnmarshalText(text []byte) error {
	var e encrypted
	err := e.UnmarshalText(text)
	d.Plain = e.Plain
	return err
}

// readValue reads a value of the given kind through L2, and describes what came of it.
func readValue(client *cache.Client, kind string) string {
	switch kind {
	case "unexported":
		return readThrough(client, kind, order{1, 1999})
	case "unexported-zero":
		return readThrough(client, kind, order{ID: 1})
	case "mutex":
		return readThrough(client, kind, &guarded{ID: 1})
	case "struct-in-any":
		return readThrough(client, kind, []any{Audit{"Ada"}})
	case "number-in-any":
		return readThrough(client, kind, []any{1})
	case "map-in-any":
		return readThrough(client, kind, []any{map[string]any{"By": "Ada"}})
	case "encrypted":
		return readThrough(client, kind, encrypted{"a-secret"})
	}
	return readThrough(client, kind, datedEncrypted{Plain: "a-secret"})
}

func readThrough[V any](client *cache.Client, name string, v V) string {
	c, err := cache.New(client, name, cache.Options[int, V]{TTL: time.Hour})
	check(err)
	got, err := c.GetOrLoad(context.Background(), 1, func(context.Context, int) (V, error) { return v, nil })
	check(err)
	return fmt.Sprintf("%d loads, %v", c.Stats().Loads, got)
}
