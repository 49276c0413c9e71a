// Package cgroup says which containers are throttled by their CPU limit, and whether garbage
// collection is the cause. It reads the host's cgroup tree and procfs, and needs no capability.
package cgroup

import (
	"cmp"
	"errors"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/cgroupfs"
	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

const (
	// fullScanEvery is the number of samples between searches for missing cgroups, and between full scans of threads.
	fullScanEvery = 6
	// maxNodeThreads is how many threads of managed runtimes are followed on one node.
	maxNodeThreads = 100_000
)

// Pod names a pod and the containers to sample.
type Pod struct {
	Namespace, Name string
	// UID is the one in the cgroup's name. For a static pod, that is its kubernetes.io/config.hash.
	UID        string
	Containers []Container
}

// Container is one of a pod's containers.
type Container struct {
	Name string
	// ID is the running container's ID, with or without "containerd://", or else the path of a
	// cgroup such as "/system.slice/app.service". It is empty while the container is not running.
	ID string
	// OOMKilledID is the ID of its latest run that the runtime reports as killed for memory.
	OOMKilledID string
	// RequestCores is its CPU request, or 0. No lower request is suggested.
	RequestCores float64
}

// Sampler compares each sample with those before it. It is not safe for concurrent use.
type Sampler struct {
	cgroupRoot, procRoot string
	thresholds           Thresholds

	tree    *cgroupfs.Tree
	proc    *gcthreads.Proc
	layout  cgroupfs.Layout
	missing map[string]bool // container IDs that the last search did not find
	pods    map[podKey]*podState
	samples int
	sampled time.Time // of the last sample
	// cpus is how many CPUs the machine has.
	cpus float64
	// toObserve holds the containers that the last sample found worth a closer look.
	toObserve []candidate
	looked    time.Time // the sample before the last look
}

type podKey struct{ namespace, name, uid string }

// NewSampler returns a sampler of the tree at cgroupRoot, such as /sys/fs/cgroup.
// GC threads are read from procRoot, such as /proc, unless that is empty.
func NewSampler(cgroupRoot, procRoot string, thresholds Thresholds) *Sampler {
	return &Sampler{cgroupRoot: cgroupRoot, procRoot: procRoot, thresholds: thresholds, cpus: float64(runtime.NumCPU())}
}

// Sample reads the pods' cgroups. A container that can't be read is reported as such;
// the error is for a tree that can't be. A pod that is left out is forgotten.
func (s *Sampler) Sample(now time.Time, pods []Pod) (*Report, error) {
	if err := s.locate(pods); err != nil {
		return nil, err
	}
	r := &sampleRun{Sampler: s, report: &Report{Time: now, Pods: make([]PodReport, 0, len(pods))}, threadsLeft: maxNodeThreads}
	s.toObserve = s.toObserve[:0]
	r.noteCap("cgroups", s.layout.Capped)
	if s.proc == nil && s.procRoot != "" {
		proc, err := gcthreads.Open(s.procRoot)
		if err != nil {
			r.report.GCUnavailable = err.Error()
		}
		s.proc = proc
	}

	states := make(map[podKey]*podState, len(pods))
	for _, pod := range pods {
		key := podKey{pod.Namespace, pod.Name, pod.UID}
		if states[key] != nil {
			continue
		}
		states[key] = s.pods[key]
		if states[key] == nil {
			states[key] = &podState{containers: map[string]*containerState{}}
		}
		r.report.Pods = append(r.report.Pods, r.pod(pod, states[key]))
	}
	s.pods = states
	s.samples, s.sampled = s.samples+1, now

	slices.SortStableFunc(r.report.Pods, func(a, b PodReport) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	// Without the host's PID namespace the agent still sees one container: its own.
	if r.hidden > 0 && r.visible <= 1 {
		r.report.GCUnavailable = "the containers' processes are not in " + s.procRoot + ": GC sampling needs hostPID"
	}
	return r.report, nil
}

// Discover lists the pods in the tree, for a caller with no API server to name them: each is named by its UID,
// and its containers by their short IDs. With all, each other cgroup that has a quota is a pod with no name.
func (s *Sampler) Discover(all bool) ([]Pod, error) {
	if err := s.search(all); err != nil {
		return nil, err
	}
	containers := map[string][]Container{}
	for _, id := range slices.Sorted(maps.Keys(s.layout.Containers)) {
		uid := s.layout.Containers[id].PodUID
		containers[uid] = append(containers[uid], Container{Name: id[:12], ID: id})
	}
	var pods []Pod
	for _, uid := range slices.Sorted(maps.Keys(containers)) {
		pods = append(pods, Pod{Name: uid, UID: uid, Containers: containers[uid]})
	}
	for _, path := range s.layout.Limited {
		pods = append(pods, Pod{UID: path, Containers: []Container{{Name: path, ID: path}}})
	}
	return pods, nil
}

// locate searches the tree only when it has to: for a new container, and now and then for a missing one.
func (s *Sampler) locate(pods []Pod) error {
	missing := s.unlocated(pods)
	due := s.tree == nil || (len(missing) > 0 && s.samples%fullScanEvery == 0)
	for id := range missing {
		due = due || !s.missing[id]
	}
	if !due {
		return nil
	}
	err := s.search(false)
	s.missing = s.unlocated(pods)
	return err
}

func (s *Sampler) unlocated(pods []Pod) map[string]bool {
	missing := map[string]bool{}
	for _, pod := range pods {
		for _, c := range pod.Containers {
			if c.ID != "" && s.location(c.ID).Cgroup == "" {
				missing[c.ID] = true
			}
		}
	}
	return missing
}

func (s *Sampler) location(id string) cgroupfs.Location {
	if strings.HasPrefix(id, "/") {
		return cgroupfs.Location{Cgroup: id, OutsidePod: true}
	}
	return s.layout.Containers[bareID(id)]
}

func bareID(id string) string { return id[strings.LastIndexByte(id, '/')+1:] }

func (s *Sampler) search(limited bool) (err error) {
	s.tree, err = cgroupfs.Open(s.cgroupRoot)
	if err != nil {
		return err
	}
	s.layout, err = s.tree.Search(limited)
	if err != nil {
		s.tree = nil
	}
	return err
}

// sampleRun is the state of one call of Sample.
type sampleRun struct {
	*Sampler
	report          *Report
	threadsLeft     int
	hidden, visible int // containers, by whether their processes can be seen
}

func (r *sampleRun) noteCap(name string, hit bool) {
	if hit && !slices.Contains(r.report.CapsHit, name) {
		r.report.CapsHit = append(r.report.CapsHit, name)
	}
}

// ok reports whether err is nil. It counts a read error, unless the cause is an exited container, a hidden process or a cap.
func (r *sampleRun) ok(err error) bool {
	if err != nil && !kernfile.Absent(err) && !errors.Is(err, gcthreads.ErrHidden) && !errors.Is(err, gcthreads.ErrTooMany) {
		r.report.ReadErrors++
		r.report.FirstError = cmp.Or(r.report.FirstError, err.Error())
	}
	return err == nil
}
