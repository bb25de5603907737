package cache_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover promise 7: bad bytes are a miss.

func TestBadEntriesAreReloaded(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.start(options{LocalBytes: -1})
		Must(t, a.Set(ctx, "good", 9))
		good := f.admin.Get(ctx, f.entryKey("good")).Val()
		damage := map[string]func(key string){
			"empty":        func(key string) { f.admin.Set(ctx, key, "", 0) },
			"foreign":      func(key string) { f.admin.Set(ctx, key, `{"a": "b c = d"}`, 0) },
			"another key":  func(key string) { f.admin.Set(ctx, key, good, 0) },
			"a hash":       func(key string) { f.admin.HSet(ctx, key, "a", "b") },
			"bad lock":     func(key string) { f.admin.RPush(ctx, key+":lock", "a") },
			"eternal lock": func(key string) { f.admin.Set(ctx, key+":lock", "- 0 0 x", 0) },
		}
		for i := range good {
			damage[fmt.Sprint("byte ", i)] = func(key string) {
				Must(t, a.Set(ctx, fmt.Sprint("byte ", i), 9))
				entry := []byte(f.admin.Get(ctx, key).Val())
				entry[i] ^= 0x40
				f.admin.Set(ctx, key, entry, 0)
			}
		}
		for key, do := range damage {
			do(f.entryKey(key))
			_, ok, err := a.Get(ctx, key)
			Equal(t, key+": Get", fmt.Sprint(ok, err), "false <nil>")
			Equal(t, key, Receive(t, a.goRead(key)), result{})
			a.read(key)
			Equal(t, key+": loads", f.db.loadsOf(key), 1)
		}
		Equal(t, "log lines", a.log.Count("cannot be read"), 1)
	})
}

func TestOtherVersionsMissYetShareDeletes(t *testing.T) {
	f := oneServer(t)
	old := f.start(options{})
	next := f.start(options{Version: "2"})
	Must(t, old.Set(ctx, "k", 9))
	Equal(t, "another Version", next.read("k"), 0)

	client, err := cache.NewClient(f.admin, cache.ClientOptions{Prefix: f.prefix, Timeout: f.timeout})
	Must(t, err)
	defer client.Close()
	narrow, err := cache.New(client, "c", cache.Options[string, int8]{TTL: time.Hour, Version: "2"})
	Must(t, err)
	_, ok, err := narrow.Get(ctx, "k")
	Equal(t, "another shape", fmt.Sprint(ok, err), "false <nil>")

	f.db.commit("k")
	Must(t, narrow.Delete(ctx, "k"))
	next.awaitValue("k", 1)
	old.awaitValue("k", 1)
}
