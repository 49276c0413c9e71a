package gcthreads

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// Proc reads a procfs mount. It is not safe for concurrent use.
//
// The two files that are read for every thread, comm and schedstat, bypass prometheus/procfs,
// which takes over twice as long for each and can't stop listing threads at a cap.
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

func (p *Proc) taskDir(pid int) string { return p.root + "/" + strconv.Itoa(pid) + "/task" }

func threadFile(taskDir string, tid int, name string) kernfile.Path {
	return kernfile.Path{Root: taskDir, Dir: "/" + strconv.Itoa(tid), Name: name}
}

func (p *Proc) kind(taskDir string, tid int) (kind, error) {
	data, err := p.files.Read(threadFile(taskDir, tid, "comm"))
	return classify(string(bytes.TrimSuffix(data, []byte("\n")))), err
}

// times is how long a thread has run, and has waited to run, in nanoseconds.
type times struct {
	run, wait uint64
	// coarse is set when run is in clock ticks and wait is not known.
	coarse bool
}

var errNoSchedstat = errors.New("the kernel keeps no scheduler statistics")

// parseSchedstat reads "<run> <wait> <timeslices>". Kernels that keep none write "0 0 0".
func parseSchedstat(data []byte) (times, error) {
	first, rest, _ := bytes.Cut(data, []byte(" "))
	second, third, _ := bytes.Cut(rest, []byte(" "))
	run, runErr := kernfile.Number(first)
	wait, waitErr := kernfile.Number(second)
	slices, slicesErr := kernfile.Number(third)
	if err := errors.Join(runErr, waitErr, slicesErr); err != nil {
		return times{}, fmt.Errorf("%.64q is not three counts", data)
	}
	if run == 0 && slices == 0 {
		return times{}, errNoSchedstat
	}
	return times{run: run, wait: wait}, nil
}

func (p *Proc) times(taskDir string, pid, tid int) (times, error) {
	spent, err := kernfile.Parse(&p.files, threadFile(taskDir, tid, "schedstat"), parseSchedstat)
	if !kernfile.Absent(err) && !errors.Is(err, errNoSchedstat) {
		return spent, err
	}
	thread, err := p.fs.Thread(pid, tid)
	if err != nil {
		return times{}, err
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
