package cgroupfs

import "github.com/nodesteward/nodesteward/internal/host/kernfile"

// confirm takes a figure from the library, which gives 0 for a key or a file that is missing or malformed,
// and on v2 for a cgroup that has gone. So a 0 is believed only once the file has been read again.
func (t *Tree) confirm(value uint64, path string, parse func([]byte) (uint64, error)) (Count, error) {
	if value > 0 {
		return known(value), nil
	}
	value, err := kernfile.Parse(&t.files, path, parse)
	return Count{value, err == nil}, unlessAbsent(err)
}

// inactiveFile confirms a figure of memory.stat. It is often 0 and the file is costly, so anonymous memory is proof enough.
func (t *Tree) inactiveFile(cgroup, key string, value, anonymous uint64) (Count, error) {
	if anonymous > 0 {
		return known(value), nil
	}
	return t.confirm(value, t.memory.file(cgroup, "memory.stat"), kernfile.Key(key))
}

// unlessAbsent drops the error for a figure that a cgroup need not have.
func unlessAbsent(err error) error {
	if kernfile.Absent(err) {
		return nil
	}
	return err
}
