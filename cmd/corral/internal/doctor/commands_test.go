package doctor

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

func TestDoctorTriesEveryCommandThatAScriptRuns(t *testing.T) {
	tried := "set publish " + fmt.Sprint(requirements)
	const optional = "pubsub spublish" // Without these commands, locks are only slower.
	redisCall := regexp.MustCompile(`redis\.p?call\('(\w+)'`)
	repository := os.DirFS("../../../..")

	for _, dir := range []string{"internal", "lock", "cmd"} {
		scripts := 0
		redistest.Must(t, fs.WalkDir(repository, dir, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(name) != ".lua" {
				return err
			}
			scripts++
			script, err := fs.ReadFile(repository, name)
			for _, call := range redisCall.FindAllStringSubmatch(string(script), -1) {
				if !regexp.MustCompile(`\b` + strings.ToLower(call[1]) + `\b`).MatchString(tried + optional) {
					t.Errorf("%s calls %s", name, call[1])
				}
			}
			return err
		}))
		redistest.Equal(t, dir+" has scripts", scripts > 0, true)
	}
}
