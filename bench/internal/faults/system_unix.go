//go:build unix

package faults

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testenv/history"
)

func now() history.Instant {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t)
	return history.Instant(t.Nano())
}

// mapShared grows file to the size of a shared, and maps it into memory.
func mapShared(file *os.File) (_ *shared, unmap func(), _ error) {
	const size = unsafe.Sizeof(shared{})
	if err := file.Truncate(int64(size)); err != nil {
		return nil, nil, err
	}
	p, err := unix.MmapPtr(int(file.Fd()), 0, nil, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return (*shared)(p), func() { _ = unix.MunmapPtr(p, size) }, err
}
