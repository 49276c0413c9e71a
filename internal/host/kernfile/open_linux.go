package kernfile

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// open takes a path that ends in NUL. unix.Open would allocate a copy of it, for each of thousands of files.
func open(path []byte) (int, error) {
	cwd := unix.AT_FDCWD
	fd, _, errno := unix.Syscall(unix.SYS_OPENAT, uintptr(cwd), uintptr(unsafe.Pointer(&path[0])), unix.O_RDONLY|unix.O_CLOEXEC)
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}
