package release

import (
	"archive/zip"
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	// This import makes go test run the tests again when package cache changes.
	_ "github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/redistest"
)

// format1Release is the last commit that wrote format 1.
const format1Release = "102c76f"

const instanceSource = "test/release/testdata/instance"

// unoptimised is a build flag that more than halves the time it takes to compile a release.
const unoptimised = "-gcflags=github.com/corral/corral/...=-dwarf=false -N -l"

// build compiles the instance program in a checkout.
func build(t *testing.T, checkout string) string { return buildProgram(t, checkout, instanceSource) }

func buildProgram(t *testing.T, checkout, source string) string {
	program := filepath.Join(t.TempDir(), "program.exe")
	cmd := exec.Command("go", "build", unoptimised, "-o", program, ".")
	// The program is in the test module here, and in the root module of an earlier release.
	cmd.Dir = filepath.Join(checkout, source)
	cmd.Env = append(os.Environ(), "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return program
}

// checkOut returns a directory with the files of a commit, and this tree's test programs.
func checkOut(t *testing.T, commit string) string {
	archive, err := exec.Command("git", "-C", root, "archive", "--format=zip", commit).Output()
	if err != nil {
		t.Skipf("this checkout has no history back to %s: %v", commit, err)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	redistest.Must(t, err)
	checkout := t.TempDir()
	redistest.Must(t, os.CopyFS(checkout, files))
	for _, source := range []string{instanceSource, followerSource} {
		redistest.Must(t, os.RemoveAll(filepath.Join(checkout, source)))
		redistest.Must(t, os.CopyFS(filepath.Join(checkout, source), os.DirFS(filepath.Join(root, source))))
	}
	return checkout
}

type instance struct {
	t       *testing.T
	process *child.Process
	input   io.Writer
	replies *bufio.Scanner
	log     redistest.LogBuffer
}

func start(t *testing.T, program string, r *redistest.Redis, zone string) *instance {
	cmd := exec.Command(program, r.Servers[0].Addr)
	cmd.Env = append(os.Environ(), "TZ="+zone)
	return launch(t, cmd)
}

func launch(t *testing.T, cmd *exec.Cmd) *instance {
	in := &instance{t: t}
	cmd.Stderr = &in.log
	output, err := cmd.StdoutPipe()
	redistest.Must(t, err)
	in.input, err = cmd.StdinPipe()
	redistest.Must(t, err)
	in.process, err = child.Start(cmd)
	redistest.Must(t, err)
	t.Cleanup(in.process.Kill)
	in.replies = bufio.NewScanner(output)
	return in
}

func (in *instance) expect(command, want string) {
	in.t.Helper()
	in.send(command)
	in.expectReply(command, want)
}

// ask sends a command, and returns the reply.
func (in *instance) ask(command string) string {
	in.t.Helper()
	in.send(command)
	if !redistest.Receive(in.t, redistest.Go(in.replies.Scan)) {
		in.t.Fatalf("the instance has exited at %q:\n%s", command, &in.log)
	}
	return in.replies.Text()
}

func (in *instance) send(command string) { fmt.Fprintln(in.input, command) }

func (in *instance) expectReply(command, want string) {
	in.t.Helper()
	redistest.Receive(in.t, redistest.Go(in.replies.Scan))
	redistest.Equal(in.t, command+"\n"+in.log.String(), in.replies.Text(), want)
}

func TestInstancesInOtherZonesAgree(t *testing.T) {
	r, program := redistest.Real(t), build(t, root)
	west := start(t, program, r, "America/New_York")
	east := start(t, program, r, "Asia/Tokyo")
	const fromWest = "by America/New_York: born Mar 1 +0000, seen Feb 29 -0500, int 300, visits "
	west.expect("get ada", "1 loads, "+fromWest+"0 0")
	east.expect("get ada", "0 loads, "+fromWest+"0 0")

	// A time.Time map key matches only if its zone pointer is the process's own. A process learns
	// that pointer from its first load.
	const fromEast = "by Asia/Tokyo: born Mar 1 +0000, seen Mar 1 +0900, int 300, visits "
	west.expect("get visitor", "1 loads, "+fromWest+"1 0")
	east.expect("get visitor", "1 loads, "+fromEast+"1 0")
	west.expect("get visitor", "0 loads, "+fromEast+"1 0")

	// A map key in time.Local can both keep its offset and be found only in a process whose local
	// offset is the same.
	west.expect("get neighbour", "1 loads, "+fromWest+"0 2")
	start(t, program, r, "America/Toronto").expect("get neighbour", "0 loads, "+fromWest+"0 2")
	east.expect("get neighbour", "1 loads, "+fromEast+"0 2")
}

func shareLocks(t *testing.T, r *redistest.Redis, old, next, other *instance) {
	admin := r.Servers[0].Admin
	next.expect("lock fair", "<nil>")
	for i, waiter := range []*instance{old, other} {
		waiter.send("lock fair")
		redistest.Eventually(t, "it has queued", func() bool {
			return admin.LLen(t.Context(), "redisson_lock_queue:{fair}").Val() == int64(i+1)
		})
	}
	next.expect("unlock", "<nil>")
	for _, waiter := range []*instance{old, other} {
		waiter.expectReply("lock fair", "<nil>")
		waiter.expect("unlock", "<nil>")
	}

	for _, readers := range [][]*instance{{old, next}, {next, old}} {
		old.expect("lock read", "<nil>")
		next.expect("lock read", "<nil>")
		other.send("lock write")
		for _, reader := range readers {
			redistest.Equal(t, "mode", admin.HGet(t.Context(), "rw", "mode").Val(), "read")
			reader.expect("unlock", "<nil>")
		}
		other.expectReply("lock write", "<nil>")
		other.expect("unlock", "<nil>")
	}
}

func TestThisReleaseAndFormat1ShareARedis(t *testing.T) {
	r := redistest.Real(t)
	program := build(t, root)
	old := start(t, build(t, checkOut(t, format1Release)), r, "UTC")
	next := start(t, program, r, "UTC")
	shareLocks(t, r, old, next, start(t, program, r, "UTC"))
	const (
		asBefore = "by UTC: born Mar 1 +0000, seen Mar 1 +0000, uint16 300, visits 0 0"
		asLoaded = "by UTC: born Mar 1 +0000, seen Mar 1 +0000, int 300, visits 0 0"
	)
	old.expect("get ada", "1 loads, "+asBefore)
	next.expect("get ada", "0 loads, "+asBefore)

	next.expect("delete ada", "<nil>")
	next.expect("get ada", "1 loads, "+asLoaded)
	old.expect("get ada", "1 loads, "+asBefore) // This is a miss, and the last one.
	for range 3 {
		next.expect("get ada", "0 loads, "+asBefore)
		old.expect("get ada", "0 loads, "+asBefore)
	}

	next.expect("get bob", "1 loads, "+asLoaded)
	old.expect("delete bob", "<nil>")
	next.expect("get bob", "1 loads, "+asLoaded)
	const unborn = ": born Jan 1 +0000, seen Jan 1 +0000, <nil> <nil>, visits 0 0"
	old.expect("set bob", "<nil>")
	next.expect("get bob", "0 loads, by Set"+unborn)
	for _, pair := range [][2]*instance{{old, next}, {next, old}} {
		loader, writer := pair[0], pair[1]
		for _, write := range []string{"set cy", "delete cy", "clear"} { // Each write must win over the other release's load.
			writer.expect("delete cy", "<nil>")
			loader.expect("hold cy", "loading")
			writer.expect(write, "<nil>")
			loader.expect("", "1 loads, by Hold"+unborn)
			reply := writer.ask("get cy")
			redistest.Equal(t, write+", and then "+reply, strings.Contains(reply, "Hold"), false)
		}
	}
	redistest.Equal(t, "what they logged", old.log.String()+next.log.String(), "")
}
