package main

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/cmd/corral/internal/doctor"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/directory"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

func TestEveryCommandOnEveryTopology(t *testing.T) {
	t.Parallel()
	for name, topology := range map[string]struct {
		start    func(testing.TB) *Redis
		proxy    bool
		warnings string
	}{
		"one server": {start: func(t testing.TB) *Redis { return Real(t) }},
		"Cluster":    {start: SharedCluster},
		"Sentinel":   {start: Sentinel, warnings: "replicas"},
		"twemproxy":  {twemproxy, true, "routing pub/sub eviction replicas"},
		"a proxy of one server": {
			func(t testing.TB) *Redis { return Real(t).Behind(t, refusing("hello", "scan", "subscribe", "cluster")) }, true, "pub/sub",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := topology.start(t)
			t.Run("caches", func(t *testing.T) { checkCaches(newSite(t, r)) })
			t.Run("untagged caches", func(t *testing.T) { checkUntaggedCaches(newSite(t, r), topology.proxy) })
			t.Run("tags in all", func(t *testing.T) { checkTagsInAll(newSite(t, r)) })
			t.Run("writes", func(t *testing.T) { checkWrites(newSite(t, r)) })
			t.Run("watch", func(t *testing.T) { checkWatch(newSite(t, r)) })
			t.Run("followers", func(t *testing.T) { checkFollowers(newSite(t, r), topology.proxy) })
			t.Run("locks", func(t *testing.T) { checkLocks(newSite(t, r)) })
			t.Run("doctor", func(t *testing.T) { checkDoctor(newSite(t, r), topology.warnings) })
		})
	}
}

func checkCaches(s *site) {
	Equal(s, "at first", s.run("caches", "-json").expect(0, "no cache was found").stdout, "[]\n")
	want := []string{"a", "b", "c", "d", "orders", "users"}
	for _, name := range want {
		s.open(name)
	}
	Eventually(s, "every cache to be listed", func() bool {
		listed := decode[[]listedCache](s.run("caches", "-json"))
		return slices.EqualFunc(listed, want, func(c listedCache, name string) bool { return c.Name == name })
	})

	for _, args := range [][]string{
		{"get", "usres", "1"}, {"del", "usres", "1"}, {"del-tags", "usres", "t"}, {"clear", "usres"}, {"watch", "usres"},
	} {
		s.run(args...).expect(1, `no cache "usres"`, "near it: users")
	}
	Equal(s, "keys of the mistyped cache", strings.Contains(strings.Join(s.keys(), " "), "usres"), false)
}

func checkUntaggedCaches(s *site, proxy bool) {
	c, err := cache.New(s.client("web-1"), "plain", cache.Options[string, user]{TTL: time.Hour})
	Must(s, err)
	s.read(c, "1", "Ada")
	Eventually(s, "the cache to be listed", func() bool { return strings.Contains(s.run("caches").stdout, "plain") })
	s.run("del", "plain", "2").expect(0)
	Equal(s, "there is a directory", slices.Contains(s.keys(), directory.Key(s.prefix)), proxy)
}

func checkTagsInAll(s *site) {
	s.run("del-tags", "-all", "Ada").expect(1, "no cache under the prefix")
	Equal(s, "keys under a wrong prefix", len(s.keys()), 0)

	byID, byEmail := s.open("by-id"), s.open("by-email")
	read := func(key, stored string) string { return s.read(byID, key, stored) + " " + s.read(byEmail, key, stored) }
	read("1", "Ada")
	read("2", "Bob")
	s.run("del-tags", "-all", "Ada").expect(0, "deleted 1 tag in by-email, by-id")
	Equal(s, "values with the tag", read("1", "Cy"), "Cy Cy")
	Equal(s, "values without it", read("2", "Di"), "Bob Bob")

	s.pipe("Bob \r\nCy\r\n", "del-tags", "-all", "-json").expect(0, `{"caches":["by-email","by-id"],"tags":2}`)
	Equal(s, "after tags from standard input", read("1", "Di")+" "+read("2", "Di"), "Di Di Di Di")

	s.run("clear", "-all", "by-id").expect(2, "only del-tags takes -all")
	s.run("del-tags", "-all").expect(2, "no tag was given")
}

func checkWrites(s *site) {
	c := s.open("users")
	s.read(c, "42", "Ada")
	s.run("get", "users", "42").expect(0, "served       yes", `"Name": "Ada"`, `"Joined": "2024-05-06T07:08:09Z"`, "snappy(msgpack)")

	s.run("del", "users", "42", "43").expect(0, "deleted 2 keys")
	s.run("get", "users", "42").expect(0, "none in Redis")
	Equal(s, "after del", s.read(c, "42", "Bea"), "Bea")

	s.run("del-tags", "users", "Bea").expect(0, "deleted 1 tag")
	s.run("get", "users", "42").expect(0, "no: one of the entry's tags has been deleted")
	Equal(s, "after del-tags", s.read(c, "42", "Cy"), "Cy")

	s.run("clear", "users").expect(0, "cleared")
	s.run("get", "users", "42").expect(0, "no: the cache has been cleared")
	Equal(s, "after clear", s.read(c, "42", "Di"), "Di")
}

func checkWatch(s *site) {
	c := s.open("users")
	Must(s, c.Delete(ctx, "1"))
	Eventually(s, "the cache to be listed", func() bool { return strings.Contains(s.run("caches").stdout, "users") })
	var all, one LogBuffer
	s.watch(&all)
	s.watch(&one, "users", "-json")

	Must(s, s.open("orders").Delete(ctx, "7"))
	Must(s, c.Delete(ctx, "42", "-3", "ada"))
	Must(s, c.DeleteTags(ctx, "9"))
	Must(s, c.Clear(ctx))
	hash := keyid.Format(keyid.Of("ada"))
	for _, line := range []string{"users  keys  42 -3 #" + hash, "users  tags  9", "users  clear", "orders  created", "orders  keys  7"} {
		s.await(&all, line)
	}
	s.await(&one, `"kind":"clear"`)
	Equal(s, "lines of all", all.Count("\n"), 5)
	Equal(s, "lines of one", one.Count("\n"), 3)
	s.run("get", "users", "ada").expect(0, "#"+hash)
}

func (s *site) locks(instance string) *lock.Client {
	client, err := lock.NewClient(s.rdb, lock.Options{Instance: instance, Logger: noLog})
	Must(s, err)
	s.Cleanup(func() { _ = client.Close() })
	return client
}

func (s *site) awaitLock(name string, texts ...string) {
	s.Helper()
	Eventually(s, strings.Join(texts, ", "), func() bool {
		shown := s.run("lock", name).expect(0).stdout
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(shown, text) })
	})
}

func checkLocks(s *site) {
	name := "job:" + s.prefix
	s.run("lock", name).expect(0, "free")
	s.run("unlock", name).expect(0, "nobody had it")

	_, err := s.locks("web-1").Fair(name).Lock(ctx)
	Must(s, err)
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	waiter := s.locks("web-2").Fair(name).LockAsync(waiting)
	s.awaitLock(name, "fair", "web-1", "web-2", "unless it is renewed")

	s.run("unlock", name, "-yes").expect(0, "unlocked")
	Must(s, Receive(s, waiter).Err)
}

func checkDoctor(s *site, warnings string) {
	o := s.run("doctor", "-json").expect(0)
	var warned []string
	for _, f := range decode[[]doctor.Finding](o) {
		if f.Status != doctor.OK && f.Check != "latency" { // Latency depends on the machine's load.
			warned = append(warned, f.Check)
			Equal(s, f.Check+" has a cost and a change", f.Cost != "" && f.Change != "", true)
		}
	}
	Equal(s, "warnings in "+o.stdout, strings.Join(warned, " "), warnings)
	Eventually(s, "the scratch keys to leave the replica", func() bool { return len(s.keys()) == 0 })
}
