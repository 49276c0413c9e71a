package gcthreads

import (
	"strconv"
	"strings"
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
	process, err := p.fs.Proc(pid)
	if err != nil {
		return Program{}
	}
	if status, err := process.NewStatus(); err == nil {
		program.Resident = status.RssAnon + status.RssShmem
	}
	if args, err := process.CmdLine(); err == nil {
		program.Heap = ParseHeap(args)
	}
	program.Go = p.caughtSignals(pid)&goSignals == goSignals
	return program
}

// caughtSignals reads SigCgt, which procfs leaves out of a status. It is 0 if it can't be read.
func (p *Proc) caughtSignals(pid int) uint64 {
	status, _ := p.files.Read(p.root + "/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := strings.Cut("\n"+string(status), "\nSigCgt:")
	mask, _, _ := strings.Cut(rest, "\n")
	caught, _ := strconv.ParseUint(strings.TrimSpace(mask), 16, 64)
	return caught
}

// MachineMemory is in bytes. It is 0 if it can't be read.
func (p *Proc) MachineMemory() uint64 {
	info, err := p.fs.Meminfo()
	if err != nil || info.MemTotalBytes == nil {
		return 0
	}
	return *info.MemTotalBytes
}
