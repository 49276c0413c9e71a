package cgroupfs

import (
	"bytes"
	"slices"
	"strconv"
)

const (
	// MaxProcesses is how many of one container's processes are looked at.
	MaxProcesses = 256
	// maxNested is how many cgroups inside one container are searched for processes.
	maxNested = 64
)

// Subtree returns a cgroup and those nested in it. Some runtimes, such as crun, keep the processes in a child.
func (t *Tree) Subtree(cgroup string) (cgroups []string, capped bool, err error) {
	cgroups = []string{cgroup}
	capped, err = t.walk(cgroup, maxNested, func(parent, name string) bool {
		cgroups = append(cgroups, parent+"/"+name)
		return true
	})
	return cgroups, capped, err
}

// Processes returns the PIDs in a Subtree. Those of another PID namespace are not among them.
// The library's list has no bound, fails if a nested cgroup goes, and calls lstat on each of a cgroup's dozens of files.
func (t *Tree) Processes(cgroups []string) (pids []int, capped bool, err error) {
	for i, cgroup := range cgroups {
		data, err := t.files.Read(t.cpu.file(cgroup, "cgroup.procs"))
		if err != nil && i == 0 { // a child may have gone, or be a threaded cgroup, which lists none
			return nil, false, err
		}
		pids = appendPIDs(pids, data)
		if len(pids) > MaxProcesses {
			pids, capped = pids[:MaxProcesses], true
			break
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids), capped, nil
}

// appendPIDs skips the 0 that v2 lists for a process that the reader can't see, and a last line that is cut short.
func appendPIDs(pids []int, data []byte) []int {
	for line := range bytes.Lines(data) {
		digits, whole := bytes.CutSuffix(line, []byte("\n"))
		if pid, err := strconv.Atoi(string(digits)); whole && err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}
