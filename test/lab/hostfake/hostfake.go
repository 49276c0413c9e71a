// Package hostfake writes a cgroup tree and a procfs as plain files, in the kernel's formats.
// It stands in for the layouts, controllers and runtimes that a test machine lacks.
package hostfake

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Version is how the controllers are mounted.
type Version string

// The versions.
const (
	V2       Version = "v2"
	V1       Version = "v1"        // cpu and cpuacct apart
	V1Joined Version = "v1-joined" // cpu,cpuacct
	Hybrid   Version = "hybrid"    // v1, and a cgroup2 mount with no controllers
)

// Host is a machine's two trees.
type Host struct {
	CgroupRoot, ProcRoot string

	t       testing.TB
	version Version
	lastID  int
}

// New makes an empty host that booted at the Unix epoch.
func New(t testing.TB, version Version) *Host {
	h := &Host{CgroupRoot: t.TempDir(), ProcRoot: t.TempDir(), t: t, version: version, lastID: 100}
	h.Write(h.ProcRoot+"/stat", "btime 0\n")
	h.Write(h.ProcRoot+"/meminfo", "MemTotal: 67108864 kB\n")
	switch version {
	case V2:
		h.Write(h.CgroupRoot+"/cgroup.controllers", "cpuset cpu io memory pids\n")
	case Hybrid:
		h.Write(h.CgroupRoot+"/unified/cgroup.controllers", "\n")
		h.Write(h.File("", "cpu.pressure"), "some avg10=0.00 avg60=0.00 avg300=0.00 total=0\n")
	}
	h.Write(h.File("", "cpu.stat"), "")
	return h
}

// ID returns a container ID that depends only on the seed.
func ID(seed string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(seed))) }

// Write replaces a file in one step, so that a running agent never reads half of it.
func (h *Host) Write(path, content string) {
	h.t.Helper()
	h.must(os.MkdirAll(filepath.Dir(path), 0o750))
	h.must(os.WriteFile(path+"~", []byte(content), 0o600))
	h.must(os.Rename(path+"~", path))
}

func (h *Host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// File returns the path of one of a cgroup's files.
func (h *Host) File(cgroup, name string) string {
	mount, _, _ := strings.Cut(name, ".")
	switch {
	case h.version == V2:
		mount = ""
	case name == "cpu.pressure":
		mount = "unified"
	case mount != "memory" && h.version == V1Joined:
		mount = "cpu,cpuacct"
	case mount == "cgroup":
		mount = "cpu"
	}
	return filepath.Join(h.CgroupRoot, mount, cgroup, name)
}

// Cgroup is a cgroup's state. Save writes it.
type Cgroup struct {
	Path                              string
	Cores                             float64 // 0 for no quota
	Usage, Throttled                  time.Duration
	Waiting                           time.Duration // for a CPU, throttled time aside
	Periods, ThrottledPeriods         int
	Memory, InactiveFile, MemoryLimit int64
	OOMKills                          int
	Processes                         []*Process

	host *Host
}

// Cgroup adds a cgroup that has run for a moment under a quota, if cores is not 0.
func (h *Host) Cgroup(path string, cores float64) *Cgroup {
	g := &Cgroup{Path: path, Cores: cores, Usage: time.Millisecond, Memory: 100 << 20, host: h}
	if cores > 0 {
		g.Periods = 1
	}
	g.Save()
	return g
}

// Save writes the cgroup's files.
func (g *Cgroup) Save() {
	h := g.host
	write := func(name, format string, args ...any) { h.Write(h.File(g.Path, name), fmt.Sprintf(format, args...)) }
	limit := func(value int64, none string) string {
		if value == 0 {
			return none
		}
		return strconv.FormatInt(value, 10)
	}
	var pids string
	for _, p := range g.Processes {
		pids += fmt.Sprintln(p.PID)
	}
	write("cgroup.procs", "%s", pids)
	const pressure = "some avg10=0.00 avg60=0.00 avg300=0.00 total=%d\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=%d\n"
	quota, usage, throttled := int64(g.Cores*100_000), g.Usage.Microseconds(), g.Throttled.Microseconds()
	if h.version == V2 || h.version == Hybrid {
		write("cpu.pressure", pressure, 2*throttled+g.Waiting.Microseconds(), throttled+g.Waiting.Microseconds())
	}
	if h.version == Hybrid {
		h.Write(filepath.Join(h.CgroupRoot, "unified", g.Path, "cpu.stat"), fmt.Sprintf("usage_usec %d\n", usage))
	}
	if h.version == V2 {
		write("cpu.max", "%s 100000\n", limit(quota, "max"))
		write("cpu.stat.local", "throttled_usec %d\n", throttled)
		write("memory.current", "%d\n", g.Memory)
		write("memory.max", "%s\n", limit(g.MemoryLimit, "max"))
		write("memory.stat", "anon 4096\ninactive_anon 0\ninactive_file %d\nactive_file 0\n", g.InactiveFile)
		write("memory.events", "low 0\nhigh 0\nmax 9\noom 7\noom_kill %d\noom_group_kill 0\n", g.OOMKills)
		write("cpu.stat", "usage_usec %d\nuser_usec 0\ncore_sched.force_idle_usec 0\nnr_periods %d\nnr_throttled %d\nthrottled_usec %d\n",
			usage, g.Periods, g.ThrottledPeriods, throttled)
		return
	}
	write("cpu.cfs_quota_us", "%s\n", limit(quota, "-1"))
	write("cpu.cfs_period_us", "100000\n")
	write("cpu.stat.local", "throttled_time %d\n", g.Throttled)
	write("cpu.stat", "nr_periods %d\nnr_throttled %d\nthrottled_time %d\nwait_sum 12\n", g.Periods, g.ThrottledPeriods, g.Throttled)
	write("cpuacct.usage", "%d\n", g.Usage)
	write("cpuacct.usage_percpu", "%d 0 \n", g.Usage)
	write("cpuacct.stat", "user %d\nsystem 0\n", g.Usage.Milliseconds()/10)
	write("memory.usage_in_bytes", "%d\n", g.Memory)
	write("memory.max_usage_in_bytes", "%d\n", g.Memory)
	write("memory.failcnt", "0\n")
	write("memory.limit_in_bytes", "%s\n", limit(g.MemoryLimit, "9223372036854771712"))
	write("memory.stat", "cache 0\ninactive_file 1\ntotal_rss 4096\ntotal_inactive_file %d\n", g.InactiveFile)
	write("memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill %d\n", g.OOMKills)
}

// Remove removes the cgroup from every mount.
func (g *Cgroup) Remove() {
	for _, name := range []string{"cpu.stat", "cpuacct.usage", "memory.stat", "cpu.pressure"} {
		g.host.must(os.RemoveAll(filepath.Dir(g.host.File(g.Path, name))))
	}
}

// Load is how a cgroup behaves, as shares: of the time that it is active, of those periods that are
// throttled, of its CPU time that goes to the last thread of its first process, and of the time that it waits for a CPU.
type Load struct{ Active, Throttled, GC, Waiting float64 }

// Run advances the counters by a length of time, at the whole quota (or 1 core) while active.
func (g *Cgroup) Run(d time.Duration, load Load) {
	active := time.Duration(float64(d) * load.Active)
	used := time.Duration(float64(active) * cmp.Or(g.Cores, 1))
	g.Usage += used
	g.Waiting += time.Duration(float64(d) * load.Waiting)
	if g.Cores > 0 {
		periods := int(active / (100 * time.Millisecond))
		g.Periods += periods
		g.ThrottledPeriods += int(float64(periods)*load.Throttled + 0.5)
		g.Throttled += time.Duration(float64(active) * load.Throttled / 2)
	}
	if load.GC > 0 {
		threads := g.Processes[0].Threads
		threads[len(threads)-1].Run(time.Duration(float64(used) * load.GC))
	}
	g.Save()
}
