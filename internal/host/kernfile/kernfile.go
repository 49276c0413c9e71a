// Package kernfile reads the small text files of cgroupfs and procfs, cheaply and within bounds.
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

// Path is Root + Dir + "/" + Name. It stays in parts so that reading a file allocates nothing.
type Path struct{ Root, Dir, Name string }

func (p Path) String() string { return p.Root + p.Dir + "/" + p.Name }

// Reader reads one file at a time into a buffer that it keeps. The zero value is ready.
//
// It holds no file open. That would make a read cheaper, but the kernel keeps a page for each open
// file, and charges it to the reader's cgroup.
type Reader struct {
	path []byte
	// entered is the path of the directory that Enter opened, with its last slash, and dir is its descriptor.
	entered []byte
	dir     int
	buffer  [maxSize]byte
}

// Enter makes reads under root + dir cheaper until Leave: the kernel then looks the directory up only once,
// which is half the cost of opening a file. It reports false if the directory does not exist.
func (r *Reader) Enter(root, dir string) (exists bool) {
	r.Leave()
	fd, err := openat(noDirectory, r.join(Path{Root: root, Dir: dir}), directoryFlags)
	if err == nil {
		r.entered, r.dir = append(r.entered, r.path[:len(r.path)-1]...), fd
	}
	return !errors.Is(err, syscall.ENOENT) // the reads report any other failure
}

// Leave ends the effect of Enter.
func (r *Reader) Leave() {
	if len(r.entered) > 0 {
		_ = syscall.Close(r.dir)
		r.entered = r.entered[:0]
	}
}

// join returns the path with a NUL at its end.
func (r *Reader) join(path Path) []byte {
	r.path = append(append(r.path[:0], path.Root...), path.Dir...)
	r.path = append(append(append(r.path, '/'), path.Name...), 0)
	return r.path
}

// Read returns a file's first 16 KiB, valid until the next call.
// It uses bare system calls: os.Open adds five more to offer each file to the poller.
func (r *Reader) Read(path Path) ([]byte, error) {
	dir, name := noDirectory, r.join(path)
	if rest, under := bytes.CutPrefix(name, r.entered); under && len(r.entered) > 0 {
		dir, name = r.dir, rest
	}
	fd, err := openat(dir, name, syscall.O_RDONLY)
	if errors.Is(err, syscall.ENOENT) {
		return nil, fs.ErrNotExist // common, and never shown
	} else if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path.String(), Err: err}
	}
	defer syscall.Close(fd)
	size := 0
	for size < maxSize {
		n, err := syscall.Read(fd, r.buffer[size:])
		if err != nil {
			return nil, &fs.PathError{Op: "read", Path: path.String(), Err: err}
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
func Parse[T any](r *Reader, path Path, parse func([]byte) (T, error)) (value T, err error) {
	data, err := r.Read(path)
	if err != nil {
		return value, err
	}
	if value, err = parse(data); err != nil {
		return value, fmt.Errorf("parse %s: %w", path.String(), err)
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
