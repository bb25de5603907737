package release

// These tests run the last release beside this one's derived entries, provisional entries and tag
// records. The commands are those of testdata/instance/site.go.

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/redistest"
)

// noLag is a negative ReplicaLag, under which only a write ends an entry.
const noLag = "-1s"

// startSites starts an instance of each release on a new Redis. Neither may log anything.
func (programs releases) startSites(t *testing.T, replicaLag string) (old, next *instance) {
	t.Parallel()
	r := redistest.Real(t)
	old = start(t, programs.old, r, "UTC")
	next = start(t, programs.next, r, "UTC")
	// A log that the last release has created would count as a Clear, and so as a recent write.
	next.openSite("1", replicaLag)
	next.expect("site page first Ada", "load <Ada>")
	old.openSite("1", replicaLag)
	t.Cleanup(func() { redistest.Equal(t, "what they logged", old.log.String()+next.log.String(), "") })
	return old, next
}

// openSite makes the instance a newcomer, which has an empty L1 and has seen no write.
func (in *instance) openSite(version, replicaLag string) {
	in.t.Helper()
	in.expect("site open "+version+" "+replicaLag, "<nil>")
}

func (programs releases) derivedValues(t *testing.T) {
	old, next := programs.startSites(t, noLag)
	for _, isNewcomer := range []bool{false, true} {
		for i, write := range []string{"delete KEY", "set KEY", "delete-tags staff", "clear"} {
			key := fmt.Sprintf("user-%t-%d", isNewcomer, i)
			next.expect("site page "+key+" Ada", "load <Ada>")
			old.expect("site delete stranger", "<nil>")
			next.expect("site page "+key+" Ada", "hit <Ada>")

			old.expect("site "+strings.Replace(write, "KEY", key, 1), "<nil>")
			if isNewcomer {
				next.openSite("1", noLag)
			}
			want := "load <Bea>"
			if write == "set KEY" {
				want = "load <Set>"
			}
			next.expect("site page "+key+" Bea", want)
		}
	}

	// The last release cannot check a page's inputs, so it must not serve that page.
	next.expect("site page cy Cy", "load <Cy>")
	next.expect("site delete cy", "<nil>")
	old.expect("site page cy Di", "load <Di>")
}

// Each read is a newcomer's, so every hit comes from Redis.
func (programs releases) mixedFleetSettles(t *testing.T) {
	old, next := programs.startSites(t, noLag)
	type member struct {
		*instance
		version string
	}
	for name, fleet := range map[string][]member{
		"this-release-first": {{next, "1"}, {old, "1"}},
		"last-release-first": {{old, "1"}, {next, "1"}},
		"two-versions":       {{next, "2"}, {old, "1"}},
		"two-versions-again": {{old, "1"}, {next, "2"}},
		"three-members":      {{next, "1"}, {next, "2"}, {old, "1"}},
	} {
		command := "site page " + name + " Ada"
		for _, m := range fleet {
			m.openSite(m.version, noLag)
			m.ask(command)
		}
		for range 2 {
			for _, m := range fleet {
				m.openSite(m.version, noLag)
				m.expect(command, "hit <Ada>")
			}
		}
	}
}

// The last release must find a provisional entry's tags and value behind its longer flags.
func (programs releases) provisionalValues(t *testing.T) {
	old, next := programs.startSites(t, "10m")
	next.expect("site delete ada", "<nil>")
	next.expect("site name ada Ada", "load Ada")
	old.expect("site name ada Bea", "hit Ada")
	old.expect("site delete-tags staff", "<nil>")
	old.openSite("1", noLag)
	old.expect("site name ada Bea", "load Bea")
}

// The last release stops serving a provisional entry when it is due to be loaded again.
func (programs releases) provisionalValuesEnd(t *testing.T) {
	const replicaLag = 2 * time.Second
	old, next := programs.startSites(t, replicaLag.String())
	began := time.Now()
	next.expect("site delete ada", "<nil>")
	next.expect("site name ada Ada", "load Ada")
	if took := time.Since(began); took >= replicaLag {
		t.Skipf("this machine took %v for a load that must begin within ReplicaLag", took)
	}
	redistest.Eventually(t, "the last release loads the name again", func() bool {
		return old.ask("site name ada Bea") == "load Bea"
	})
	next.expect("site name ada Cy", "hit Bea")
}

func (programs releases) tagDeletes(t *testing.T) {
	old, next := programs.startSites(t, noLag)
	old.expect("site name ada 0", "load 0")
	for i := 1; i <= 3; i++ {
		// Records of both releases take turns in the log, and none of these names the entry.
		next.expect("site delete-tags guests", "<nil>")
		next.expect("site delete stranger", "<nil>")
		old.expect("site delete-tags visitors", "<nil>")
		old.expect("site name ada unused", fmt.Sprint("hit ", i-1))

		next.expect("site delete-tags staff", "<nil>")
		old.expect(fmt.Sprint("site name ada ", i), fmt.Sprint("load ", i))
		next.expect("site name ada unused", fmt.Sprint("hit ", i))
	}

	// A newcomer learns of earlier tag deletes from the tag log.
	next.expect("site delete-tags guests", "<nil>")
	old.openSite("1", noLag)
	old.expect("site name ada unused", "hit 3")
	next.expect("site delete-tags staff", "<nil>")
	old.openSite("1", noLag)
	old.expect("site name ada 4", "load 4")
}
