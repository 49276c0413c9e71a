// Package gcthreads finds a container's garbage collection threads by name and adds up their CPU time.
package gcthreads

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// MaxThreads is how many threads one container may have before its GC figures are left out.
const MaxThreads = 10_000

var (
	// ErrTooMany means that the container has more threads than were allowed.
	ErrTooMany = errors.New("too many threads")
	// ErrHidden means that none of the container's processes can be seen.
	ErrHidden = errors.New("no process is visible")
)

// Reading describes a container's collectors. It is zero if there are none.
type Reading struct {
	// Identity, PID and Started are those of the process with the largest pool, or else the oldest.
	Identity
	PID     int
	Started time.Time
	// Pool is that process's number of workers.
	Pool    int
	Threads [Roles]int
	// CPU and Wait are nanoseconds, and never fall. Wait is not known if Coarse is set.
	CPU    [Roles]uint64
	Wait   uint64
	Coarse bool
}

// Tracker follows one container. The zero value is ready.
type Tracker struct {
	processes map[int]*process
	cpu       [Roles]uint64
	wait      uint64
	measured  bool // the last reading had times
}

type process struct {
	Identity
	started time.Time
	threads map[int]thread // nil for a program with no collector, once that is known
	scans   int
}

type thread struct {
	kind
	last times
	// hasBaseline is set when last is a valid baseline: an earlier reading, or zero for a new thread.
	hasBaseline bool
	// nameConfirmed is set once the name has been read twice, because a new thread briefly has its creator's name.
	nameConfirmed bool
}

// Restart forgets the processes, and keeps the totals.
func (t *Tracker) Restart() { t.processes, t.measured = nil, false }

// Threads returns how many threads the tracker remembers.
func (t *Tracker) Threads() (n int) {
	for _, p := range t.processes {
		n += len(p.threads)
	}
	return n
}

// Read scans the processes, which may have limit threads in all. Unless fullScan is set, it reads
// only the names of new threads, and skips programs with no collector.
func (t *Tracker) Read(proc *Proc, pids []int, limit int, fullScan bool, now time.Time) (Reading, error) {
	if t.processes == nil {
		t.processes = map[int]*process{}
	}
	maps.DeleteFunc(t.processes, func(pid int, _ *process) bool { return !slices.Contains(pids, pid) })
	var reading Reading
	for _, pid := range pids {
		p := t.processes[pid]
		if p == nil {
			p = &process{}
			t.processes[pid] = p
		}
		if p.Runtime == "" && p.scans >= 2 && !fullScan {
			continue
		}
		threads, err := proc.fs.AllThreads(pid)
		if len(threads) > limit {
			return Reading{}, ErrTooMany
		}
		if err == nil {
			err = p.name(threads, fullScan)
		}
		if err == nil && p.Runtime != "" {
			if p.started.IsZero() {
				p.started = proc.started(pid, now)
			}
			err = t.add(&reading, pid, p, threads)
		}
		if kernfile.Absent(err) {
			delete(t.processes, pid)
		} else if err != nil {
			return Reading{}, err
		}
		limit -= len(threads)
	}
	if len(t.processes) == 0 {
		return Reading{}, ErrHidden
	}
	t.measured = reading.Measured
	reading.CPU, reading.Wait = t.cpu, t.wait
	return reading, nil
}

// name brings the process's threads and identity up to date.
func (p *process) name(listed procfs.Procs, fullScan bool) error {
	var hints hint
	var launchers int
	threads := make(map[int]thread, len(listed))
	for _, entry := range listed {
		th, seen := p.threads[entry.PID]
		if !seen {
			th.hasBaseline = p.Measured // started since the last scan, so all of its CPU time is new
		}
		// GC threads' names are checked whenever they have run.
		if !th.nameConfirmed || (fullScan && th.role == Roles) {
			kind, err := readKind(entry)
			if kernfile.Absent(err) {
				continue
			} else if err != nil {
				return err
			}
			th.kind = kind
			th.hasBaseline = th.hasBaseline && !th.nameConfirmed
			th.nameConfirmed = seen
		}
		threads[entry.PID] = th
		hints |= th.hint
		if th.hint == launcher {
			launchers++
		}
	}
	p.threads, p.Identity = threads, identify(hints, launchers)
	p.scans++
	if p.Runtime == "" {
		p.threads = nil
	}
	return nil
}

// add puts one process into the reading, and its GC threads' new time into the totals.
// Adding differences, and not summing live threads, keeps the totals from falling when a thread exits.
func (t *Tracker) add(reading *Reading, pid int, p *process, listed procfs.Procs) error {
	var threads [Roles]int
	for _, entry := range listed {
		th, found := p.threads[entry.PID]
		if !found || th.role == Roles || !p.Measured {
			continue
		}
		spent, err := readTimes(entry)
		role := th.role
		if err == nil && th.nameConfirmed && spent != th.last {
			th.kind, err = readKind(entry) // the ID may now be another thread's
		}
		if kernfile.Absent(err) {
			continue
		} else if err != nil {
			return err
		}
		if th.role == role {
			threads[role]++
			reading.Coarse = reading.Coarse || spent.coarse
			t.count(th, spent)
		}
		th.last, th.hasBaseline = spent, true
		p.threads[entry.PID] = th
	}
	identity := p.Identity
	identity.Measured = threads != [Roles]int{}
	reading.merge(identity, pid, p.started, threads)
	return nil
}

func (t *Tracker) count(th thread, spent times) {
	// A container's first reading counts all the CPU time that its threads have used, as the kernel's counters do.
	// Later, a thread with no baseline is skipped once, or its earlier time would show as a false burst.
	if (th.hasBaseline || !t.measured) && spent.run >= th.last.run {
		t.cpu[th.role] += spent.run - th.last.run
		t.wait += spent.wait - min(th.last.wait, spent.wait)
	}
}

func (r *Reading) merge(identity Identity, pid int, started time.Time, threads [Roles]int) {
	for role, n := range threads {
		r.Threads[role] += n
	}
	isPrimary := threads[Worker] > r.Pool || (threads[Worker] == r.Pool && started.Before(r.Started))
	if identity.Measured != r.Measured {
		isPrimary = identity.Measured
	}
	if isPrimary || r.Runtime == "" {
		r.Identity, r.PID, r.Started, r.Pool = identity, pid, started, threads[Worker]
	}
}
