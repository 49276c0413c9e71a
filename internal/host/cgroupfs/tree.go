// Package cgroupfs finds and reads cgroups in a host's tree: v2, v1 or a hybrid of the two.
//
// The statistics are containerd/cgroups'. What it lacks is done here: finding the mounts of a tree that is not
// the reader's own, finding pods, the CPU quota, cpu.stat.local, and telling a zero from a file that has gone.
package cgroupfs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// hierarchy is where one controller is mounted. Its dir is empty if the controller is not.
type hierarchy struct {
	dir string
	v2  bool
}

// Tree is a mounted cgroup tree. It names a cgroup by its path in the hierarchy, such as "/kubepods".
// It is not safe for concurrent use.
type Tree struct {
	cpu, cpuacct, memory hierarchy
	// unified is the cgroup2 mount, which counts usage even in a hybrid. pressure is the same, if it has pressure figures.
	unified, pressure hierarchy
	files             kernfile.Reader
}

// Open works out which version each controller has.
func Open(root string) (*Tree, error) {
	entries, err := os.ReadDir(root)
	if err != nil {
		return nil, fmt.Errorf("read the cgroup tree: %w", err)
	}
	t := &Tree{}
	if _, err := os.Stat(filepath.Join(root, "cgroup.controllers")); err == nil {
		t.unified = hierarchy{root, true}
		t.cpu, t.memory, t.pressure = t.unified, t.unified, t.unified
		return t, nil
	}

	unified := hierarchy{filepath.Join(root, "unified"), true}
	data, err := t.files.Read(unified.file("", "cgroup.controllers"))
	if err == nil {
		t.unified = unified
	}
	onUnified := strings.Fields(string(data))
	locate := func(controller string) hierarchy {
		if slices.Contains(onUnified, controller) {
			return unified
		}
		for _, entry := range entries { // "cpu", "cpu,cpuacct" or "cpuset,cpu,cpuacct"
			if slices.Contains(strings.Split(entry.Name(), ","), controller) {
				return hierarchy{dir: filepath.Join(root, entry.Name())}
			}
		}
		return hierarchy{}
	}
	t.cpu, t.cpuacct, t.memory = locate("cpu"), locate("cpuacct"), locate("memory")
	if _, err := t.files.Read(unified.file("", "cpu.pressure")); err == nil {
		t.pressure = unified
	}
	if t.cpu.dir == "" {
		return nil, fmt.Errorf("%s is not the top of a cgroup tree: it has neither cgroup.controllers nor a cpu directory", root)
	}
	return t, nil
}

// HierarchicalOOMKills reports whether a cgroup's OOM kills include its descendants', which is so on v2 only.
func (t *Tree) HierarchicalOOMKills() bool { return t.memory.v2 }

func (h hierarchy) file(cgroup, name string) string { return h.dir + cgroup + "/" + name }

// Count is a figure that the kernel may not offer.
type Count struct {
	Value uint64
	Known bool
}

func known(value uint64) Count { return Count{value, true} }
