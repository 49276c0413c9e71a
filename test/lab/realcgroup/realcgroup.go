// Package realcgroup makes cgroups in the machine's own tree, for the JVM test and the benchmarks.
// It keeps to one subtree and to the CPU controllers, and it needs root.
package realcgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/nodesteward/nodesteward/test/lab"
)

// Root is where the machine's tree is mounted.
const Root = "/sys/fs/cgroup"

// Subtree is a cgroup at the top of the hierarchy, and all that is made in it.
type Subtree struct {
	// Name is its path in the hierarchy, such as /nodesteward-lab-abcde.
	Name string
	V2   bool
	// dirs is its directory in each mount. The first has the cpu controller, and the last counts usage.
	dirs []string
}

// New makes a subtree that outweighs the machine's other work, so that a process in it gets its whole quota.
func New() (*Subtree, error) {
	s := &Subtree{Name: "/nodesteward-lab-" + lab.RandomSuffix()}
	mounts, weight := []string{Root + "/cpu", Root + "/cpuacct"}, [2]string{"cpu.shares", "262144"}
	if _, err := os.Stat(Root + "/cgroup.controllers"); err == nil {
		s.V2, mounts, weight = true, []string{Root}, [2]string{"cpu.weight", "10000"}
	}
	for _, mount := range mounts {
		dir, err := filepath.EvalSymlinks(mount) // both may be links to cpu,cpuacct
		if err != nil {
			return nil, fmt.Errorf("find the CPU controllers: %w", err)
		}
		s.dirs = append(s.dirs, dir+s.Name)
	}
	s.dirs = slices.Compact(s.dirs)
	if err := errors.Join(s.Make(""), s.write("", weight[0], weight[1])); err != nil {
		return nil, errors.Join(fmt.Errorf("make a cgroup, which needs root and a writable %s: %w", Root, err), s.Remove(""))
	}
	return s, nil
}

// Make makes a cgroup, such as /kubepods/pod1, and those above it.
func (s *Subtree) Make(cgroup string) error {
	if cgroup != "" {
		parent := cgroup[:len(cgroup)-len(filepath.Base(cgroup))-1]
		if _, err := os.Stat(s.dirs[0] + parent); err != nil {
			if err := s.Make(parent); err != nil {
				return err
			}
		}
		if s.V2 {
			if err := s.write(parent, "cgroup.subtree_control", "+cpu"); err != nil {
				return err
			}
		}
	}
	for _, dir := range s.dirs {
		if err := os.Mkdir(dir+cgroup, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// Limit sets a CFS quota, with the default period of 100 ms.
func (s *Subtree) Limit(cgroup string, cores float64) error {
	file := "cpu.cfs_quota_us"
	if s.V2 {
		file = "cpu.max"
	}
	return s.write(cgroup, file, strconv.Itoa(int(math.Round(cores*100_000))))
}

func (s *Subtree) write(cgroup, file, value string) error {
	return os.WriteFile(filepath.Join(s.dirs[0], cgroup, file), []byte(value), 0)
}

// File returns the path of a cgroup's file, such as cpu.stat or cpuacct.usage.
func (s *Subtree) File(cgroup, name string) string {
	if name == "cpuacct.usage" {
		return filepath.Join(s.dirs[len(s.dirs)-1], cgroup, name)
	}
	return filepath.Join(s.dirs[0], cgroup, name)
}

// Command prepares a program that enters the cgroup before it starts.
func (s *Subtree) Command(cgroup string, args ...string) *exec.Cmd {
	const script = `echo $$ > "$1/cgroup.procs" && echo $$ > "$2/cgroup.procs" && shift 2 && exec "$@"`
	return exec.Command("sh", append([]string{"-c", script, "sh", s.dirs[0] + cgroup, s.dirs[len(s.dirs)-1] + cgroup}, args...)...)
}

// Remove removes a cgroup and those in it, or with "" the whole subtree. Their processes must have been ended.
func (s *Subtree) Remove(cgroup string) error {
	return lab.Wait(context.Background(), 30*time.Second, "the cgroups to be empty", func() (err error) {
		for _, dir := range s.dirs {
			err = errors.Join(err, removeAll(dir+cgroup))
		}
		return err
	})
}

func removeAll(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeAll(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, os.Remove(dir))
}
