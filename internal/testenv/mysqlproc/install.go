package mysqlproc

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing/fstest"

	"github.com/corral/corral/internal/testenv/child"
)

// serverProgram returns the path of the server, or an error that wraps ErrNoServer.
func serverProgram() (path string, err error) {
	if !IsMariaDB() {
		path, err = exec.LookPath(os.Getenv("CORRAL_MYSQL_SERVER"))
	} else if path, err = exec.LookPath("mariadbd"); err != nil {
		path, err = exec.LookPath("/usr/sbin/mariadbd")
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoServer, err)
	}
	return path, nil
}

// commonSettings returns the settings that both the installer and the server take.
func commonSettings(dir string) []string {
	settings := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir}
	if IsMariaDB() {
		return append(settings, "--innodb-log-file-size=16M")
	}
	return append(settings, "--innodb-redo-log-capacity=32M", "--mysqlx=off")
}

// emptyDataDirectory returns the files of a newly installed server. Installing takes seconds, so it
// is done once, and the files are kept in memory.
var emptyDataDirectory = sync.OnceValues(func() (fs.FS, error) {
	program, err := serverProgram()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "corral-mysql-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)

	install := exec.Command(program, append(commonSettings(dir), "--initialize")...)
	if IsMariaDB() {
		install = exec.Command("mariadb-install-db", append(commonSettings(dir), "--skip-test-db")...)
	}
	if install.Err != nil { // The server can be installed without its installer.
		return nil, fmt.Errorf("%w: %w", ErrNoServer, install.Err)
	}
	if out, err := install.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, child.Tail(out))
	}
	return readIntoMemory(os.DirFS(filepath.Join(dir, "data")))
})

func readIntoMemory(dir fs.FS) (fs.FS, error) {
	files := make(fstest.MapFS)
	return files, fs.WalkDir(dir, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir():
			files[name] = &fstest.MapFile{Mode: fs.ModeDir}
		case name == "auto.cnf": // The file has MySQL's UUID, which each server must make for itself.
		default:
			files[name] = new(fstest.MapFile)
			files[name].Data, err = fs.ReadFile(dir, name)
		}
		return err
	})
}
