package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/l2/directory"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

const hostile = "a\x1b[2J\a\r\n\t\x7f\u009b\u202e\u2066\u2028\U000e0041z"

func TestStoredTextIsEscapedAndKeepsItsMeaning(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	c := s.open("users")
	s.read(c, hostile+"\x9b", hostile)
	s.run("get", "users", hostile+"\x9b").expect(0, `\x9b`, `\u202e`)
	type shown struct{ Entries []struct{ Value user } }
	Equal(t, "name", decode[shown](s.run("get", "users", hostile+"\x9b", "-json")).Entries[0].Value.Name, hostile)

	Must(t, s.rdb.HSet(ctx, "job", hostile+":1", 1).Err())
	Must(t, s.rdb.Expire(ctx, "job", time.Minute).Err())
	s.run("lock", "job")
	s.run("unlock", "job", "-json")
}

func TestGetExplainsAKey(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	type key struct {
		Tenant string
		ID     [16]byte
		N      int
	}
	open := func(version string, ttl time.Duration) *cache.Cache[key, int] {
		c, err := cache.New(s.client("web-"+version), "sums", cache.Options[key, int]{TTL: ttl, StaleIfError: time.Hour, Version: version})
		Must(t, err)
		return c
	}
	older := open("1", time.Millisecond)
	newer := open("2", time.Hour)
	k := key{`a:b\`, [16]byte{0xab}, -1}
	keyText := `a\:b\\:ab000000000000000000000000000000:-1`
	_, err := older.GetOrLoad(ctx, k, func(context.Context, key) (int, error) { return 1001, nil })
	Must(t, err)
	_, err = newer.GetOrLoad(ctx, k, func(context.Context, key) (int, error) {
		s.run("get", "sums", keyText).expect(0, "loading", "web-2")
		return 1002, nil
	})
	Must(t, err)
	s.run("get", "sums", keyText).expect(0, "1001", "past its TTL", "stale for", "1002", "yes")

	_, _ = newer.GetOrLoad(ctx, key{}, func(context.Context, key) (int, error) { return 0, cache.ErrNotFound })
	s.run("get", "sums", ":"+strings.Repeat("0", 32)+":0").expect(0, "the loader did not find")

	Must(t, s.rdb.Set(ctx, s.prefix+":{sums:junk}", "junk", 0).Err())
	s.run("get", "sums", "junk").expect(0, "damaged")
}

func TestReadOnlyCommandsChangeNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t).Behind(t, refusing("hello", "scan", "subscribe")))
	client := s.client("")
	c, err := cache.New(client, "users", cache.Options[string, user]{TTL: time.Hour})
	Must(t, err)
	s.read(c, "1", "Ada")
	Must(t, client.Close())
	s.rdb.Del(ctx, directory.Key(s.prefix))
	contents := func() string {
		return fmt.Sprint(s.keys(), s.rdb.HGetAll(ctx, invalidation.Key(s.prefix, "users")).Val())
	}
	before := contents()
	for _, args := range [][]string{{"caches"}, {"get", "users", "1"}, {"get", "users", "2"}, {"lock", s.prefix}} {
		s.run(args...).expect(0)
	}
	s.watch(io.Discard, "users")
	Equal(t, "Redis", contents(), before)
}

func TestKeysOnStandardInput(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	c := s.open("users")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("é\r\n-2\r\n")
	Must(t, err)
	for _, how := range []struct {
		stdin string
		args  []string
	}{
		{stdin: "é\n-2\n"}, {stdin: "\ufeffé\r\n\r\n \r\n-2"}, {stdin: "é\r-2\r"}, {stdin: "\ufeffé\n\ufeff-2\n"}, {stdin: utf16},
		{"é\n-2", []string{"-"}}, {"", []string{"é", "--", "-2"}},
	} {
		s.read(c, "é", "old")
		s.read(c, "-2", "old")
		s.pipe(how.stdin, append([]string{"del", "users"}, how.args...)...).expect(0, "deleted 2 keys")
		Equal(t, "after "+how.stdin, s.read(c, "é", "new")+s.read(c, "-2", "new"), "newnew")
		Must(t, c.Clear(ctx))
	}

	s.read(c, "1", "old")
	s.pipe("\n\n", "del", "users").expect(2, "no key was given")
	s.pipe("1\nZo\xeb\n", "del", "users").expect(1, "nothing was deleted", "not UTF-8")
	s.pipe("1\n2\x00\n", "del", "users").expect(1, "nothing was deleted", "NUL")
	s.pipe(strings.Repeat("1\n", maxInputLines+1), "del", "users").expect(1, "over 1000000 lines")
	s.pipe(strings.Repeat("1", maxInputBytes+1), "del", "users").expect(1, "over 64 MiB")
	s.pipe("1\n", "del", "users", "--", "-").expect(0)
	Equal(t, "after bad input", s.read(c, "1", "new"), "old")
	s.pipe("old\r\n", "del-tags", "users", "-json").expect(0, `"tags":1`)
	Equal(t, "after a tag", s.read(c, "1", "new"), "new")
}

func TestKeysAndTagsAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	c := s.open("users")
	s.read(c, "bystander", "old")
	for _, given := range []struct{ line, meant string }{
		{"42 ", "42"}, {"42\t \r", "42"}, {"  42", "42"}, {" a b ", "a b"}, {"\u200b42\u00a0", "42"},
		{"42,", "42"}, {"42 ;;", "42"}, {`"42"`, "42"}, {`"a,""b""", `, `a,"b"`}, {`" 42 "`, "42"},
		{"\x1b[01;31m\x1b[K42\x1b[m\x1b[K", "42"},
		{"Zoe\u0308 ", "Zo\u00eb"}, {"Zo\u00eb", "Zoe\u0308"},

		// These keys really are as odd as they look.
		{"42 ", "42 "}, {" 42 ", " 42 "}, {" 42 ", " 42"}, {`" 42 "`, " 42 "}, {`"42"`, `"42"`}, {"42,", "42,"},
	} {
		for name, remove := range map[string]func() outcome{
			"a key in a file": func() outcome { return s.pipe(given.line+"\n", "del", "users") },
			"a tag in a file": func() outcome { return s.pipe(given.line+"\n", "del-tags", "users") },
			"an argument":     func() outcome { return s.run("del", "users", given.line) },
		} {
			s.read(c, given.meant, given.meant) // The value's name is also its tag.
			remove().expect(0, "deleted 1 ")
			_, cached, err := c.Get(ctx, given.meant)
			Must(t, err)
			Equal(t, fmt.Sprintf("%q is cached after %q as %s", given.meant, given.line, name), cached, false)
		}
	}
	Equal(t, "another key", s.read(c, "bystander", "new"), "old")
}

func TestAWriteWaitsForAStrictReaderThatIsCutOff(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	var net *faultnet.Net
	s.rdb, net = s.redis.FaultyClient(t)
	c := s.open("users")
	s.read(c, "1", "old")
	net.Cut(s.redis.Servers[0].Addr)
	s.run("del", "users", "1").expect(0)
	deadline, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	u, _ := c.GetOrLoad(deadline, "1", func(context.Context, string) (user, error) { return user{}, nil })
	Equal(t, "from L1", u.Name, "")
	net.Heal()
}

func TestAWriteThatIsRefusedFails(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t, "user reader on >"+password+" ~* &* +@all -hset"))
	s.open("users")
	s.url = strings.Replace(s.url, "//", "//reader:"+password+"@", 1)
	for _, args := range [][]string{{"del", "users", "1"}, {"del-tags", "users", "t"}, {"clear", "users"}} {
		Equal(t, "output", s.run(args...).expect(1, "not delivered").stdout, "")
	}
}

func TestWatchReportsWhatItMissed(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	c := s.open("users")
	var cutOff atomic.Bool
	s.url = newSite(t, s.redis.Behind(t, func(args []string) []string {
		if cutOff.Load() && args[0] == "hmget" {
			return faultnet.Refusal("ERR cut off")
		}
		return args
	})).url
	var out LogBuffer
	stderr := s.watch(&out, "users")

	cutOff.Store(true)
	Must(t, c.Delete(ctx, "1"))
	s.await(stderr, "cut off")
	cutOff.Store(false)
	s.await(&out, "keys  1\n")
	s.await(stderr, "caught up")

	cutOff.Store(true)
	Must(t, c.Delete(ctx, "2"))
	Must(t, c.DeleteTags(ctx, slices.Repeat([]string{"3"}, 66*invalidation.MaxIDs)...))
	cutOff.Store(false)
	s.await(&out, "overrun  4 writes")

	Must(t, s.rdb.Del(ctx, invalidation.Key(s.prefix, "users")).Err())
	Must(t, c.Delete(ctx, "4"))
	s.await(&out, "lost or rolled back")
}
