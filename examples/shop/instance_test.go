package main

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"
	"time"
	_ "time/tzdata" // launchIn needs the time zones.

	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/redistest"
)

// asShop is the environment variable that makes the test binary run as the shop.
const asShop = "CORRAL_TEST_AS_SHOP"

func TestMain(m *testing.M) {
	if os.Getenv(asShop) != "" {
		main()
		return
	}
	redistest.Main(m)
}

// A shopInstance is the shop running in its own process.
type shopInstance struct {
	*child.Process
	cmd *exec.Cmd
	log redistest.LogBuffer
	url string
}

func launch(t *testing.T, args ...string) *shopInstance {
	t.Helper()
	return launchIn(t, "UTC", args...)
}

func launchIn(t *testing.T, zone string, args ...string) *shopInstance {
	t.Helper()
	self, err := os.Executable()
	redistest.Must(t, err)
	c := &shopInstance{cmd: exec.Command(self, append([]string{"-listen", "127.0.0.1:0", "-redis-timeout", "10s"}, args...)...)}
	c.cmd.Env = append(os.Environ(), asShop+"=1", "TZ="+zone)
	c.cmd.Stdout = &c.log
	c.cmd.Stderr = &c.log
	c.Process, err = child.Start(c.cmd)
	redistest.Must(t, err)
	t.Cleanup(func() {
		c.Kill()
		if t.Failed() || c.log.Count("DATA RACE") > 0 {
			t.Errorf("the instance at %s wrote:\n%s", c.url, &c.log)
		}
	})
	return c
}

// await waits until the instance prints a match of pattern, and returns the pattern's first group.
func (c *shopInstance) await(t *testing.T, pattern string) string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	redistest.Eventually(t, "an instance prints "+pattern, func() bool { return re.MatchString(c.log.String()) })
	return re.FindStringSubmatch(c.log.String())[1]
}

func (c *shopInstance) ready(t *testing.T) *shopInstance {
	t.Helper()
	c.url = c.await(t, `listening on (\S+)\n`)
	return c
}

func (c *shopInstance) exitCode(t *testing.T) int {
	t.Helper()
	redistest.Receive(t, c.Exited())
	return c.cmd.ProcessState.ExitCode()
}

// A reply is an HTTP status and body. If the request itself failed, the status is 0 and the body is
// the error.
type reply struct {
	status int
	body   string
}

// browser has keep-alives off, so that no idle connection delays an instance's shutdown.
var browser = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

func (c *shopInstance) call(method, path string) reply {
	request, err := http.NewRequest(method, c.url+path, nil)
	if err != nil {
		return reply{body: err.Error()}
	}
	response, err := browser.Do(request)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{body: err.Error()}
	}
	return reply{response.StatusCode, string(body)}
}

// callConcurrently starts n calls at once.
func (c *shopInstance) callConcurrently(n int, method, path string) (replies []<-chan reply) {
	for range n {
		replies = append(replies, redistest.Go(func() reply { return c.call(method, path) }))
	}
	return replies
}

// startReads starts n reads, and returns when the instance is serving them all.
func (c *shopInstance) startReads(t *testing.T, n int, path string) []<-chan reply {
	t.Helper()
	replies := c.callConcurrently(n, "GET", path)
	redistest.Eventually(t, "the requests have arrived", func() bool { return c.metric(t, "shop_requests_in_flight") == n })
	return replies
}

func (c *shopInstance) metric(t *testing.T, series string) int {
	t.Helper()
	page := c.call("GET", "/metrics").body
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\d+)$`).FindStringSubmatch(page)
	if match == nil {
		t.Fatalf("no %s in:\n%s", series, page)
	}
	n, err := strconv.Atoi(match[1])
	redistest.Must(t, err)
	return n
}

func (c *shopInstance) price(t *testing.T, id string) int64 {
	t.Helper()
	return decode[Product](t, c.call("GET", "/products/"+id)).Cents
}

func decode[T any](t *testing.T, a reply) (v T) {
	t.Helper()
	redistest.Equal(t, "status of "+a.body, a.status, http.StatusOK)
	redistest.Must(t, json.Unmarshal([]byte(a.body), &v))
	return v
}
