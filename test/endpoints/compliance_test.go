package endpoints

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests check that Corral obeys a server's rules, and coexists with the rest of a service.

// documentedRules returns the ACL rules that docs/production.md gives for the user app.
func documentedRules(t *testing.T) (rules []string) {
	manual, err := os.ReadFile("../../docs/production.md")
	Must(t, err)
	for _, line := range regexp.MustCompile(`(?m)^    ACL SETUSER app (.*)$`).FindAllStringSubmatch(string(manual), -1) {
		rules = append(rules, strings.Fields(line[1])...)
	}
	return rules
}

func TestTheDocumentedACLWorksAsWritten(t *testing.T) {
	t.Parallel()
	r := Replicated(t)
	admin := r.Servers[0].Admin
	if strings.HasPrefix(r.Servers[0].Info(ctx, "redis_version"), "6.") {
		t.Skip("it names commands of Redis 7")
	}
	Must(t, admin.ACLSetUser(ctx, "app", documentedRules(t)...).Err())
	app := r.With(func(o *redis.UniversalOptions) {
		o.Username = "app"
		o.Password = "password"
		o.DB = 1
		o.ClientName = "service"
	})
	t.Cleanup(func() {
		for _, denied := range admin.ACLLog(ctx, 100).Val() {
			if denied.Object != "client|setinfo" && denied.Object != "client|maint_notifications" { // go-redis works without these.
				t.Errorf("%s was denied", denied.Object)
			}
		}
	})
	eachPromise(t, app, func(f *fleet) {
		f.lockPrefix = "lock:" + f.prefix
		f.prefix = "corral:" + f.prefix
	})
}

// monitoredWords returns the quoted words in a line of MONITOR's output. A regexp would be too slow
// to keep up under the race detector.
func monitoredWords(line string) (words []string) {
	_, rest, _ := strings.Cut(line, "] ")
	for {
		word, err := strconv.QuotedPrefix(rest)
		if err != nil {
			return words
		}
		words = append(words, word[1:len(word)-1])
		rest = strings.TrimPrefix(rest[len(word):], " ")
	}
}

func TestScriptsDeclareAllTheirKeys(t *testing.T) {
	t.Parallel()
	r := Real(t)
	monitor, err := net.Dial("tcp", r.Servers[0].Addr)
	Must(t, err)
	fmt.Fprint(monitor, "MONITOR\r\n")
	lines := bufio.NewScanner(monitor)
	lines.Buffer(nil, 1<<20) // A line can hold a whole script.
	lines.Scan()
	checked := Go(func() (n int) {
		var declared []string
		for lines.Scan() && !strings.Contains(lines.Text(), "no more commands") {
			switch words := monitoredWords(lines.Text()); {
			case len(words) == 0:
				t.Errorf("MONITOR sent %q", lines.Text())
			case strings.HasPrefix(words[0], "eval"):
				var count int
				_, _ = fmt.Sscan(words[2], &count)
				declared = words[3:][:count]
			case !strings.Contains(lines.Text(), " lua] "): // The command is not from a script.
			case slices.Contains([]string{"TIME", "PUBLISH", "PUBSUB"}, words[0]): // These name no key.
			case !slices.Contains(declared, words[1]):
				t.Errorf("%s of %s, beside %v", words[0], words[1], declared)
			default:
				n++
			}
		}
		if err := lines.Err(); err != nil {
			t.Error(err)
		}
		return n
	})
	t.Cleanup(func() {
		defer monitor.Close()
		r.Servers[0].Admin.Echo(ctx, "no more commands")
		Equal(t, "there were commands to check", Receive(t, checked) > 100, true)
	})
	eachPromise(t, r, func(*fleet) {})
}

func TestHooksAreNotShownValues(t *testing.T) {
	t.Parallel()
	rdb := Start(t).Client(t)
	var shown LogBuffer
	rdb.AddHook(beforeCommands(func(cmd redis.Cmder) { fmt.Fprintln(&shown, cmd.String(), cmd.Args()) }))
	client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: 10 * lease})
	Must(t, err)
	defer client.Close()
	c, err := cache.New(client, "c", cache.Options[string, string]{TTL: 100 * lease, LocalBytes: -1})
	Must(t, err)
	Must(t, c.Set(ctx, "k", "a secret"))
	v, _, _ := c.Get(ctx, "k")
	Equal(t, "the value", v, "a secret")
	Equal(t, "times it was shown, and stood in for", fmt.Sprint(shown.Count("a secret"), shown.Count(" bytes)") > 0), "0 true")
}
