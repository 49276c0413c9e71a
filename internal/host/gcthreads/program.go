package gcthreads

import (
	"strconv"
	"strings"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// Program is what a process shows of itself to a reader with no capability. Zero means not known.
type Program struct {
	// Go is set if it handles signals as Go's runtime does.
	Go bool
	// Resident is its anonymous and shared memory, in bytes. ZGC's heap is shared memory.
	Resident uint64
	// Heap is what its command line sets. Its variables can't be read without ptrace rights.
	Heap Heap
}

// goSignals is SIGURG, by which Go preempts, and the real-time signals from 35, which its runtime all catches.
const goSignals = 1<<(23-1) | (1<<30-1)<<(35-1)

// Program describes a process. Nothing else is kept of its command line, which may hold secrets.
func (p *Proc) Program(pid int) (program Program) {
	dir := "/" + strconv.Itoa(pid)
	status, _ := p.files.Read(kernfile.Path{Root: p.root, Dir: dir, Name: "status"})
	for line := range strings.Lines(string(status)) {
		key, value, _ := strings.Cut(line, ":")
		switch value = strings.TrimSpace(value); key {
		case "RssAnon", "RssShmem":
			program.Resident += parseSize(strings.Replace(value, " kB", "k", 1))
		case "SigCgt":
			caught, _ := strconv.ParseUint(value, 16, 64)
			program.Go = caught&goSignals == goSignals
		}
	}
	args, _ := p.files.Read(kernfile.Path{Root: p.root, Dir: dir, Name: "cmdline"})
	program.Heap = ParseHeap(strings.Split(string(args), "\x00"))
	return program
}
