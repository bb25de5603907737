package mysqlproc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// pauseDelay is ample time for every thread of a process to stop after Pause.
const pauseDelay = 100 * time.Millisecond

// Clone starts a server that can become a replica of s. It has the data, accounts, binary log and
// settings of s, but an identity of its own. The server s is frozen while its files are copied. The
// caller must stop the clone.
func (s *Server) Clone() (*Server, error) {
	clone, err := Start(s.settings...)
	if err != nil {
		return nil, err
	}
	clone.Crash()
	clone.Password = s.Password
	if err = s.snapshot(filepath.Join(clone.Dir, "data")); err == nil {
		// No two running servers share a port, so it serves as a unique id.
		err = clone.Restart(fmt.Sprint("--server-id=", clone.port), "--log-slave-updates")
	}
	if err != nil {
		clone.Stop()
		return nil, fmt.Errorf("cloning MariaDB or MySQL: %w", err)
	}
	return clone, nil
}

// snapshot replaces dir with a copy of the server's files, as a crash would leave them.
func (s *Server) snapshot(dir string) error {
	if err := errors.Join(os.RemoveAll(dir), s.process.Pause()); err != nil {
		return err
	}
	time.Sleep(pauseDelay)
	err := os.CopyFS(dir, os.DirFS(filepath.Join(s.Dir, "data")))
	// The file has MySQL's UUID, which each server must make for itself.
	return errors.Join(err, s.process.Resume(), os.RemoveAll(filepath.Join(dir, "auto.cnf")))
}
