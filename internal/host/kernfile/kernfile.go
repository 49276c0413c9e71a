// Package kernfile reads, within bounds, the few files of cgroupfs and procfs that containerd/cgroups and prometheus/procfs do not.
package kernfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"syscall"
)

// maxSize holds memory.stat several times over, and 2,000 lines of cgroup.procs.
const maxSize = 16 << 10

// Reader reads one file at a time into a buffer that it keeps. The zero value is ready.
type Reader struct{ buffer [maxSize]byte }

// Read returns a file's first 16 KiB, valid until the next call.
// It uses bare system calls: os.Open adds five more to offer each file to the poller.
func (r *Reader) Read(path string) ([]byte, error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer syscall.Close(fd)
	size := 0
	for size < maxSize {
		n, err := syscall.Read(fd, r.buffer[size:])
		if err != nil {
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		}
		size += n
		// The kernel hands these files over a page at a time, so a much shorter read is the last.
		if n < 2048 {
			break
		}
	}
	return r.buffer[:size], nil
}

// Parse reads a file and parses it, naming the file in either failure.
func Parse[T any](r *Reader, path string, parse func([]byte) (T, error)) (value T, err error) {
	data, err := r.Read(path)
	if err != nil {
		return value, err
	}
	value, err = parse(data)
	if err != nil {
		return value, fmt.Errorf("parse %s: %w", path, err)
	}
	return value, nil
}

// Number parses a decimal number between optional spaces.
func Number(data []byte) (uint64, error) {
	data = bytes.TrimSpace(data)
	n, err := strconv.ParseUint(string(data), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.32q is not a count", data)
	}
	return n, nil
}

// errNoKey means that this kernel does not write the line asked for.
var errNoKey = errors.New("no such key")

// Key returns a parser for the number on one line of a file of "key value" lines.
func Key(key string) func([]byte) (uint64, error) {
	return func(data []byte) (uint64, error) {
		for line := range bytes.Lines(data) {
			if name, value, _ := bytes.Cut(line, []byte(" ")); string(name) == key {
				return Number(value)
			}
		}
		return 0, errNoKey
	}
}

// Absent reports whether an error means that a file, key, cgroup or thread does not exist.
// An open file gives ENODEV once its cgroup is removed, and ESRCH once its thread has exited.
func Absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNoKey) ||
		errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.ESRCH)
}

// List returns the names of at most limit subdirectories, and whether there are more.
func List(path string, limit int) (names []string, more bool, err error) {
	dir, err := os.Open(path) //nolint:gosec // under a root that the operator names
	if err != nil {
		return nil, false, err
	}
	defer dir.Close()
	for {
		entries, err := dir.ReadDir(256)
		if errors.Is(err, io.EOF) {
			return names, false, nil
		}
		if err != nil {
			return nil, false, err
		}
		for _, entry := range entries {
			if !entry.IsDir() {
				continue
			}
			if len(names) >= limit {
				return names, true, nil
			}
			names = append(names, entry.Name())
		}
	}
}
