package gcthreads

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// Proc reads a procfs mount. It is not safe for concurrent use.
type Proc struct {
	root  string
	fs    procfs.FS
	files kernfile.Reader
}

// Open checks that root is a directory.
func Open(root string) (*Proc, error) {
	fs, err := procfs.NewFS(root)
	if err != nil {
		return nil, fmt.Errorf("open procfs: %w", err)
	}
	return &Proc{root: root, fs: fs}, nil
}

func readKind(thread procfs.Proc) (kind, error) {
	name, err := thread.Comm()
	return classify(name), err
}

// times is how long a thread has run, and has waited to run, in nanoseconds.
type times struct {
	run, wait uint64
	// coarse is set when run is in clock ticks and wait is not known.
	coarse bool
}

// readSchedstat reports false for a kernel that keeps no scheduler statistics, which writes "0 0 0".
func readSchedstat(thread procfs.Proc) (spent times, kept bool, err error) {
	stat, err := thread.Schedstat()
	if err != nil {
		return times{}, false, fmt.Errorf("thread %d: %w", thread.PID, err)
	}
	return times{run: stat.RunningNanoseconds, wait: stat.WaitingNanoseconds}, stat.RunningNanoseconds > 0 || stat.RunTimeslices > 0, nil
}

// readTimes falls back on the thread's clock ticks.
func readTimes(thread procfs.Proc) (times, error) {
	spent, kept, err := readSchedstat(thread)
	if kept || (err != nil && !kernfile.Absent(err)) {
		return spent, err
	}
	stat, err := thread.Stat()
	return times{run: uint64(stat.CPUTime() * float64(time.Second)), coarse: true}, err
}

// started returns when a process began, or now if that can't be read.
func (p *Proc) started(pid int, now time.Time) time.Time {
	process, err := p.fs.Proc(pid)
	if err != nil {
		return now
	}
	stat, err := process.Stat()
	if err != nil {
		return now
	}
	seconds, err := stat.StartTime()
	if err != nil || seconds > float64(now.Unix()) {
		return now
	}
	return time.Unix(int64(seconds), 0)
}
