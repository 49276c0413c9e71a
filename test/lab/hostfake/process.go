package hostfake

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// Process is a process in a cgroup.
type Process struct {
	PID     int
	Threads []*Thread

	cgroup *Cgroup
}

// Thread is a thread of a process.
type Thread struct {
	Name string
	CPU  time.Duration
	// Wait is how long it has waited for a CPU. If it is 0, the files show half of CPU.
	Wait time.Duration
	// Dir is /proc/PID/task/TID.
	Dir string

	host *Host
}

// Start adds a process with threads of these names.
func (g *Cgroup) Start(started time.Time, names ...string) *Process {
	h := g.host
	p := &Process{PID: h.lastID + 1, cgroup: g}
	h.Write(fmt.Sprintf("%s/%d/stat", h.ProcRoot, p.PID), statLine(p.PID, names[0], 0, started.UnixMilli()/10))
	for _, name := range names {
		p.Spawn(name)
	}
	g.Processes = append(g.Processes, p)
	g.Save()
	return p
}

// JVM returns the names of a HotSpot process with G1. The last is a GC worker.
func JVM(workers int) []string {
	names := []string{"java", "java", "VM Thread", "Common-Cleaner", "C2 CompilerThre", "G1 Main Marker", "G1 Conc#0"}
	for i := range workers {
		names = append(names, fmt.Sprintf("GC Thread#%d", i))
	}
	return names
}

// Spawn adds a thread.
func (p *Process) Spawn(name string) *Thread {
	h := p.cgroup.host
	h.lastID++
	thread := &Thread{Name: name, Dir: fmt.Sprintf("%s/%d/task/%d", h.ProcRoot, p.PID, h.lastID), host: h}
	p.Threads = append(p.Threads, thread)
	thread.Run(0)
	return thread
}

// Exit removes the process.
func (p *Process) Exit() {
	g := p.cgroup
	g.Processes = slices.DeleteFunc(g.Processes, func(other *Process) bool { return other == p })
	g.host.must(os.RemoveAll(fmt.Sprintf("%s/%d", g.host.ProcRoot, p.PID)))
	g.Save()
}

// Run adds CPU time, and writes the thread's files.
func (t *Thread) Run(d time.Duration) {
	t.CPU += d
	t.host.Write(t.Dir+"/comm", t.Name+"\n")
	t.host.Write(t.Dir+"/schedstat", fmt.Sprintf("%d %d 1\n", t.CPU, cmp.Or(t.Wait, t.CPU/2)))
	t.host.Write(t.Dir+"/stat", statLine(1, t.Name, t.CPU.Milliseconds()/10, 0))
}

// statLine is /proc/PID/stat. Its times are in ticks of 10 ms.
func statLine(pid int, name string, userTime, startTime int64) string {
	return fmt.Sprintf("%d (%s) S 1 1 1 0 -1 0 0 0 0 0 %d 0 0 0 20 0 1 0 %d%s\n", pid, name, userTime, startTime, strings.Repeat(" 0", 30))
}
