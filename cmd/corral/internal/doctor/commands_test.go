package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

func TestItTriesEveryCommandOfTheScripts(t *testing.T) {
	tried := "set publish " + fmt.Sprint(needs)
	const optional = "pubsub spublish" // without them locks are only slower
	ofCaches, _ := filepath.Glob("../*/*.lua")
	ofLocks, _ := filepath.Glob("../../lock/*.lua")
	for _, path := range append(ofCaches, ofLocks...) {
		script, err := os.ReadFile(path)
		redistest.Must(t, err)
		for _, call := range regexp.MustCompile(`redis\.p?call\('(\w+)'`).FindAllStringSubmatch(string(script), -1) {
			if !regexp.MustCompile(`\b` + strings.ToLower(call[1]) + `\b`).MatchString(tried + optional) {
				t.Errorf("%s calls %s", path, call[1])
			}
		}
	}
}
