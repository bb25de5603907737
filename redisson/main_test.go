package redisson

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/redisproc"
	"github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

// secret is the password that no message may show.
const secret = "hunter2"

// oneServer is the first two lines of a file whose address is parsed but never dialed.
const oneServer = "singleServerConfig:\n  address: redis://h.invalid:1\n"

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse([]byte(text))
	redistest.Must(t, err)
	return c
}

// deploymentOf returns what a client would be built from, without building one.
func deploymentOf(t *testing.T, text string) *deployment {
	t.Helper()
	mustParse(t, text)
	top := readDocument([]byte(text), new(report))
	mode, section := chooseMode(top)
	return readDeployment(mode, scope{top, section})
}

// connect returns the client of a file that names servers the test has started.
func connect(t *testing.T, format string, args ...any) redis.UniversalClient {
	t.Helper()
	rdb, err := mustParse(t, fmt.Sprintf(format, args...)).NewRedis()
	redistest.Must(t, err)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func addressList(servers ...*redisproc.Server) string {
	var items []string
	for _, s := range servers {
		items = append(items, `"redis://`+s.Addr+`"`)
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	redistest.Must(t, err)
	return string(data)
}

func tempFile(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	redistest.Must(t, os.WriteFile(path, data, 0o600))
	return path
}

// wantError checks that err contains want, and does not contain the secret.
func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
		t.Errorf("got the error %v, want one with %q and no password", err, want)
	}
}

func wantRefusal(t *testing.T, text, want string) {
	t.Helper()
	_, err := Parse([]byte(text))
	wantError(t, err, want)
}

func wantWarning(t *testing.T, text, want string) {
	t.Helper()
	if all := strings.Join(mustParse(t, text).Warnings(), "\n"); !strings.Contains(all, want) || strings.Contains(all, secret) {
		t.Errorf("got the warnings %q, want one with %q and no password", all, want)
	}
}
