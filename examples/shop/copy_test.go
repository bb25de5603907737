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
	_ "time/tzdata" // for launchIn

	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/redistest"
)

// asShop, set in its environment, makes the test binary the shop.
const asShop = "CORRAL_TEST_AS_SHOP"

func TestMain(m *testing.M) {
	if os.Getenv(asShop) != "" {
		main()
		return
	}
	redistest.Main(m)
}

// A shopCopy is the shop in a process of its own.
type shopCopy struct {
	*child.Process
	cmd *exec.Cmd
	log redistest.LogBuffer
	url string
}

func launch(t *testing.T, args ...string) *shopCopy {
	t.Helper()
	return launchIn(t, "UTC", args...)
}

func launchIn(t *testing.T, zone string, args ...string) *shopCopy {
	t.Helper()
	self, err := os.Executable()
	redistest.Must(t, err)
	c := &shopCopy{cmd: exec.Command(self, append([]string{"-listen", "127.0.0.1:0", "-redis-timeout", "10s"}, args...)...)}
	c.cmd.Env = append(os.Environ(), asShop+"=1", "TZ="+zone)
	c.cmd.Stdout = &c.log
	c.cmd.Stderr = &c.log
	c.Process, err = child.Start(c.cmd)
	redistest.Must(t, err)
	t.Cleanup(func() {
		c.Kill()
		if t.Failed() || c.log.Count("DATA RACE") > 0 {
			t.Errorf("the copy at %s wrote:\n%s", c.url, &c.log)
		}
	})
	return c
}

// await returns pattern's group once the copy has printed it.
func (c *shopCopy) await(t *testing.T, pattern string) string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	redistest.Eventually(t, "a copy prints "+pattern, func() bool { return re.MatchString(c.log.String()) })
	return re.FindStringSubmatch(c.log.String())[1]
}

func (c *shopCopy) ready(t *testing.T) *shopCopy {
	t.Helper()
	c.url = c.await(t, `listening on (\S+)\n`)
	return c
}

func (c *shopCopy) exitCode(t *testing.T) int {
	t.Helper()
	redistest.Receive(t, c.Exited())
	return c.cmd.ProcessState.ExitCode()
}

// An answer with status 0 is a request that failed, and body says why.
type answer struct {
	status int
	body   string
}

// Without keep-alives no spare connection holds up a copy's shutdown.
var browser = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

func (c *shopCopy) call(method, path string) answer {
	request, err := http.NewRequest(method, c.url+path, nil)
	if err != nil {
		return answer{body: err.Error()}
	}
	response, err := browser.Do(request)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{body: err.Error()}
	}
	return answer{response.StatusCode, string(body)}
}

// crowd starts n calls at once.
func (c *shopCopy) crowd(n int, method, path string) (answers []<-chan answer) {
	for range n {
		answers = append(answers, redistest.Go(func() answer { return c.call(method, path) }))
	}
	return answers
}

// hold starts n reads, and returns when the copy is serving them all.
func (c *shopCopy) hold(t *testing.T, n int, path string) []<-chan answer {
	t.Helper()
	answers := c.crowd(n, "GET", path)
	redistest.Eventually(t, "the requests have arrived", func() bool { return c.metric(t, "shop_requests_in_flight") == n })
	return answers
}

func (c *shopCopy) metric(t *testing.T, series string) int {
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

func (c *shopCopy) price(t *testing.T, id string) int64 {
	t.Helper()
	return decode[Product](t, c.call("GET", "/products/"+id)).Cents
}

func decode[T any](t *testing.T, a answer) (v T) {
	t.Helper()
	redistest.Equal(t, "status of "+a.body, a.status, http.StatusOK)
	redistest.Must(t, json.Unmarshal([]byte(a.body), &v))
	return v
}
