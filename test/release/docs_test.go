package release

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

// readAll returns the text of every file in the checkout that has the extension, by path.
func readAll(t *testing.T, extension string) map[string]string {
	files := make(map[string]string)
	redistest.Must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == extension {
			var text []byte
			text, err = os.ReadFile(path)
			files[path] = string(text)
		}
		return err
	}))
	return files
}

func TestCodeInTheDocsIsFromCodeThatCompiles(t *testing.T) {
	normalize := func(line string) string { return strings.Join(strings.Fields(line), " ") }
	compiled := make(map[string]bool)
	for _, source := range readAll(t, ".go") {
		for line := range strings.Lines(source) {
			compiled[normalize(line)] = true
		}
	}
	blocks := regexp.MustCompile("(?s)```go\r?\n(.*?)```")
	for path, page := range readAll(t, ".md") {
		for _, block := range blocks.FindAllStringSubmatch(page, -1) {
			for line := range strings.Lines(block[1]) {
				if !compiled[normalize(strings.TrimPrefix(line, "import "))] {
					t.Errorf("%s: no Go file has the line %q", path, normalize(line))
				}
			}
		}
	}
}

func TestDocumentedACLHasEveryCommandOfTheScripts(t *testing.T) {
	manual := readAll(t, ".md")[filepath.Join(root, "docs/production.md")]
	calls := regexp.MustCompile(`redis\.p?call\('(\w+)'`)
	for path, script := range readAll(t, ".lua") {
		for _, call := range calls.FindAllStringSubmatch(script, -1) {
			if !regexp.MustCompile(`(?i)\+` + call[1] + `\b`).MatchString(manual) {
				t.Errorf("%s calls %s", path, call[1])
			}
		}
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	links := regexp.MustCompile(`\]\(([\w./-]+\.(?:md|svg|go|yml))[)#]`)
	for path, page := range readAll(t, ".md") {
		for _, link := range links.FindAllStringSubmatch(page, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), link[1])); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}
