package main

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// A website is an instance whose pages are built from cached users. Each user has the tag "staff".
type website struct {
	*site
	users, pages *cache.Cache[string, string]
	instance     *cache.Client
}

// openWebsite starts a Strict instance, so that a command's write has reached it when that returns.
func (s *site) openWebsite(replicaLag time.Duration) *website {
	client := s.client("web-1")
	opts := cache.Options[string, string]{TTL: time.Hour, Strict: true, ReplicaLag: replicaLag}
	pages, err := cache.New(client, "pages", opts)
	Must(s, err)
	opts.Tags = func(string, string) []string { return []string{"staff"} }
	users, err := cache.New(client, "users", opts)
	Must(s, err)
	return &website{site: s, users: users, pages: pages, instance: client}
}

// loadUsers finds every user but "nobody".
func loadUsers(_ context.Context, names []string) (map[string]string, error) {
	found := make(map[string]string)
	for _, name := range names {
		found[name] = "found"
	}
	delete(found, "nobody")
	return found, nil
}

// readHome reads the page "home", which shows those users. It reports whether it had to be built.
func (w *website) readHome(names ...string) (built bool) {
	w.Helper()
	_, err := w.pages.GetOrLoad(ctx, "home", func(ctx context.Context, _ string) (string, error) {
		built = true
		_, err := w.users.GetOrLoadMany(ctx, names, loadUsers)
		return "welcome", err
	})
	Must(w, err)
	return built
}

// A shownEntry is an entry as a script reads it from get -json.
type shownEntry struct {
	NotServed   string  `json:"not_served"`
	Left        float64 `json:"left_seconds"`
	Provisional bool
	DependsOn   []struct {
		Cache      string
		WholeCache bool `json:"whole_cache"`
		Keys, Tags []struct{ Hash, Text string }
	} `json:"depends_on"`
}

func (s *site) getEntry(name, key string) shownEntry {
	s.Helper()
	entries := decode[struct{ Entries []shownEntry }](s.run("get", name, key, "-json").expect(0)).Entries
	Equal(s, "entries", len(entries), 1)
	return entries[0]
}

func hashOf(text string) string { return keyid.Format(keyid.Of(text)) }

func numbers(n int) (texts []string) {
	for i := range n {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}

func TestGetShowsWhatAValueDependsOn(t *testing.T) {
	t.Parallel()
	w := newSite(t, Real(t)).openWebsite(0)
	w.readHome("Ann")
	w.run("get", "pages", "home").expect(0, "yes", "welcome", "depends on", "users: Ann\n", "with the tags #"+hashOf("staff")+"\n")
	want := fmt.Sprintf("[{users false [{%s Ann}] [{%s }]}]", hashOf("Ann"), hashOf("staff"))
	Equal(t, "depends_on", fmt.Sprint(w.getEntry("pages", "home").DependsOn), want)

	w.run("get", "users", "Ann").expect(0).lacks("depends")
	w.run("get", "users", "Ann", "-json").expect(0).lacks("depends")
}

func TestGetShowsAnAbsentInputWithoutTags(t *testing.T) {
	t.Parallel()
	w := newSite(t, Real(t)).openWebsite(0)
	w.readHome("nobody")
	w.run("get", "pages", "home").expect(0, "yes", "users: nobody\n").lacks("tags")
	w.run("del", "users", "nobody").expect(0)
	w.run("get", "pages", "home").expect(0, `no: the entry was built from key "nobody"`)
}

func TestGetShowsInputsThroughSeveralLevels(t *testing.T) {
	t.Parallel()
	w := newSite(t, Real(t)).openWebsite(0)
	w.readHome("ann")
	_, err := w.pages.GetOrLoad(ctx, "index", func(ctx context.Context, _ string) (string, error) {
		home, _, err := w.pages.Get(ctx, "home")
		return home, err
	})
	Must(t, err)
	w.run("get", "pages", "index").expect(0, "yes", "pages: home\n", "users: ann\n")
	w.run("del", "pages", "home").expect(0)
	w.run("get", "pages", "index").expect(0, `no: the entry was built from key "home" of cache "pages"`)
}

func TestAWriteToAnInputEndsAValue(t *testing.T) {
	tagDeleted := fmt.Sprintf(`a value of cache "users" whose tag #%s has been deleted`, hashOf("staff"))
	EachTopology(t, func(t *testing.T, r *Redis) {
		w := newSite(t, r).openWebsite(-1)
		w.readHome("ann", "bob")
		w.run("del", "users", "cy").expect(0)
		w.run("del-tags", "users", "guests").expect(0)
		Equal(t, "not_served after other writes", w.getEntry("pages", "home").NotServed, "")
		Equal(t, "built again after other writes", w.readHome("ann", "bob"), false)

		for cause, command := range map[string][]string{
			`key "bob" of cache "users", which has been written`: {"del", "users", "bob"},
			tagDeleted:                               {"del-tags", "users", "staff"},
			`cache "users", and it has been cleared`: {"clear", "users"},
		} {
			w.run(command...).expect(0)
			notServed := w.getEntry("pages", "home").NotServed
			w.run("get", "pages", "home").expect(0, "no: "+notServed, "the entry was built from "+cause, "depends on")
			Equal(t, "built again after "+command[0], w.readHome("ann", "bob"), true)
			Equal(t, "not_served once it is built again", w.getEntry("pages", "home").NotServed, "")
		}
	})
}

func TestGetExplainsALostLogOfAnInput(t *testing.T) {
	t.Parallel()
	w := newSite(t, Real(t)).openWebsite(0)
	w.readHome("ann")
	Must(t, w.instance.Close())
	log := invalidation.Key(w.prefix, "users")
	Must(t, w.rdb.Del(ctx, log).Err())
	w.run("get", "pages", "home").expect(0, `no: the entry was built from cache "users", whose invalidation log Redis has lost`)
	Equal(t, "logs that get has created", w.rdb.Exists(ctx, log).Val(), 0)
}

// The fleet has no ReplicaLag, so get must not list one of its own.
func TestGetOfADerivedValueChangesNothing(t *testing.T) {
	t.Parallel()
	w := newSite(t, Real(t)).openWebsite(-1)
	w.readHome("ann")
	Must(t, w.instance.Close())
	contents := func() string {
		logOf := func(name string) any { return w.rdb.HGetAll(ctx, invalidation.Key(w.prefix, name)).Val() }
		return fmt.Sprint(w.keys(), logOf("users"), logOf("pages"))
	}
	before := contents()
	w.run("get", "pages", "home").expect(0, "yes", "users: ann")
	Equal(t, "Redis", contents(), before)
}

func TestGetShortensALongListOfInputs(t *testing.T) {
	t.Parallel()
	w := newSite(t, Real(t)).openWebsite(0)
	w.readHome(numbers(500)...)
	w.run("get", "pages", "home").expect(0, "yes", "and 480 more\n")
	Equal(t, "keys in the JSON", len(w.getEntry("pages", "home").DependsOn[0].Keys), 500)
	w.run("del", "users", "499").expect(0)
	w.run("get", "pages", "home").expect(0, `built from key "499" of cache "users"`)
}

func TestGetShowsADependencyOnAWholeCache(t *testing.T) {
	t.Parallel()
	w := newSite(t, Real(t)).openWebsite(0)
	w.readHome(numbers(10_001)...)
	w.run("get", "pages", "home").expect(0, "yes", "users: every key\n")
	Equal(t, "depends_on", fmt.Sprint(w.getEntry("pages", "home").DependsOn), "[{users true [] []}]")
	w.run("del", "users", "a stranger").expect(0)
	w.run("get", "pages", "home").expect(0, `no: the entry was built from cache "users", and it has been written to`)
}

// Every run also fails the test on unprintable output.
func TestTheTextOfAnInputStaysText(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	w := s.openWebsite(0)
	likeAHash := "#" + hashOf("ann")
	for key, shown := range map[string]string{
		hostile:     strconv.Quote(hostile),
		"every key": `"every key"`,
		likeAHash:   strconv.Quote(likeAHash),
	} {
		w.readHome(key)
		s.run("get", "pages", "home").expect(0, "users: "+shown+"\n")
		Equal(t, "the text in the JSON", s.getEntry("pages", "home").DependsOn[0].Keys[0].Text, key)
		Must(t, w.users.Delete(ctx, key))
		s.run("get", "pages", "home").expect(0, "built from key "+strconv.Quote(key))
		s.run("get", "pages", "home", "-json").expect(0, "not_served")
	}
}

// The command does not know the fleet's options. With its own default, Redis would forget the
// delete after 5 s, and a load after that would never be checked again.
func TestADeleteIsRememberedForTheFleetsReplicaLag(t *testing.T) {
	const defaultLag, replicaLag = 5 * time.Second, 10 * time.Minute
	EachTopology(t, func(t *testing.T, r *Redis) {
		w := newSite(t, r).openWebsite(replicaLag)
		w.readHome("ann")
		w.run("get", "users", "ann").expect(0).lacks("provisional")
		w.run("del", "users", "ann").expect(0)
		time.Sleep(defaultLag + time.Second/2)

		w.readHome("ann")
		for name, key := range map[string]string{"users": "ann", "pages": "home"} {
			w.run("get", name, key).expect(0, "yes", "provisional")
			e := w.getEntry(name, key)
			Equal(t, "provisional", e.Provisional, true)
			if left := time.Duration(e.Left) * time.Second; left < replicaLag*3/4 || left > replicaLag*5/4 {
				t.Errorf("%s is loaded again in %v, want about %v", key, left, replicaLag)
			}
		}
	})
}
