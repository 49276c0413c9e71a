//go:build !linux

package kernfile

import "syscall"

// open takes a path that ends in NUL.
func open(path []byte) (int, error) {
	return syscall.Open(string(path[:len(path)-1]), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
}
