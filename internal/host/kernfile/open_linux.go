package kernfile

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	noDirectory = unix.AT_FDCWD
	// directoryFlags open a directory only as a place to start from.
	directoryFlags = unix.O_DIRECTORY | unix.O_PATH
)

// openat takes a path that ends in NUL. unix.Openat would allocate a copy of it, for each of thousands of files.
func openat(dir int, path []byte, flags int) (int, error) {
	fd, _, errno := unix.Syscall(unix.SYS_OPENAT, uintptr(dir), uintptr(unsafe.Pointer(&path[0])), uintptr(flags|unix.O_CLOEXEC))
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}
