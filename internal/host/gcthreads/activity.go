package gcthreads

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// maxListed is how many of a container's threads Activity reads.
const maxListed = 2000

// ThreadID names a thread.
type ThreadID struct{ PID, TID int }

// Spent is how long a thread has run, and has waited for a CPU. The wait includes the time that it was throttled.
type Spent struct{ Run, Wait time.Duration }

// Activity is the times of threads of any kind, and not only a collector's.
type Activity map[ThreadID]Spent

// Activity reads the threads of the processes. It leaves out those that it can't read.
func (p *Proc) Activity(pids []int) Activity {
	activity := Activity{}
	for _, pid := range pids {
		threads, _ := p.fs.AllThreads(pid)
		for _, thread := range threads[:min(len(threads), maxListed-len(activity))] {
			activity.read(pid, thread)
		}
	}
	return activity
}

// Again reads the same threads once more.
func (p *Proc) Again(before Activity) Activity {
	activity := make(Activity, len(before))
	for id := range before {
		if thread, err := p.fs.Thread(id.PID, id.TID); err == nil {
			activity.read(id.PID, thread)
		}
	}
	return activity
}

func (a Activity) read(pid int, thread procfs.Proc) {
	if spent, kept, _ := readSchedstat(thread); kept {
		a[ThreadID{pid, thread.PID}] = Spent{time.Duration(spent.run), time.Duration(spent.wait)}
	}
}

// Since returns what each thread has added to an earlier reading. A thread that is not in both is left out.
func (a Activity) Since(before Activity) Activity {
	added := Activity{}
	for id, now := range a {
		if then, found := before[id]; found && now.Run >= then.Run && now.Wait >= then.Wait {
			added[id] = Spent{now.Run - then.Run, now.Wait - then.Wait}
		}
	}
	return added
}

// Busiest returns at most n threads, those that have run the longest first.
func (a Activity) Busiest(n int) []ThreadID {
	ids := slices.SortedFunc(maps.Keys(a), func(x, y ThreadID) int {
		return cmp.Or(cmp.Compare(a[y].Run, a[x].Run), cmp.Compare(x.TID, y.TID))
	})
	return ids[:min(n, len(ids))]
}
