package cgroup

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/test/lab/hostfake"
)

const (
	interval = 10 * time.Second
	podUID   = "0a1b2c3d-1111-2222-3333-444455556666"
	podPath  = "/kubepods/burstable/pod" + podUID
)

var (
	longAgo   = time.Unix(1000, 0)
	calm      = hostfake.Load{Active: 1, GC: 0.1}
	busy      = hostfake.Load{Active: 1, Throttled: 1, GC: 0.1}
	thrashing = hostfake.Load{Active: 1, Throttled: 0.7, GC: 0.8}
)

// scene is a host with one pod, whose first container is "app".
type scene struct {
	*hostfake.Host
	t        *testing.T
	sampler  *Sampler
	now      time.Time
	spec     Pod
	pod, app *hostfake.Cgroup
	report   *Report
}

func newScene(t *testing.T, version hostfake.Version) *scene {
	host := hostfake.New(t, version)
	s := &scene{
		Host: host, t: t, now: time.Unix(1e9, 0), spec: Pod{Namespace: "shop", Name: "cart", UID: podUID},
		sampler: NewSampler(host.CgroupRoot, host.ProcRoot, DefaultThresholds()), pod: host.Cgroup(podPath, 0),
	}
	s.sampler.cpus = 16
	s.app = s.add("app", 0.5)
	return s
}

// newJVMScene has a JVM in its container, and has been sampled once.
func newJVMScene(t *testing.T, workers int) *scene {
	s := newScene(t, hostfake.V2)
	s.app.Start(longAgo, hostfake.JVM(workers)...)
	s.sample()
	return s
}

func (s *scene) add(name string, cores float64) *hostfake.Cgroup {
	s.spec.Containers = append(s.spec.Containers, Container{Name: name, ID: "containerd://" + hostfake.ID(name)})
	return s.Cgroup(podPath+"/"+hostfake.ID(name), cores)
}

func (s *scene) restartApp(seed string) {
	s.app.Remove()
	s.spec.Containers[0].ID = "containerd://" + hostfake.ID(seed)
	s.app = s.Cgroup(podPath+"/"+hostfake.ID(seed), 0.5)
}

// sample lets one interval pass, and returns the first container, if it runs.
func (s *scene) sample() (app ContainerReport) {
	s.t.Helper()
	s.now = s.now.Add(interval)
	var err error
	s.report, err = s.sampler.Sample(s.now, []Pod{s.spec})
	must(s.t, err)
	_, err = json.Marshal(s.report) // refuses NaN and infinity
	must(s.t, err)
	if containers := s.report.Pods[0].Containers; len(containers) > 0 {
		return containers[0]
	}
	return app
}

func (s *scene) run(d time.Duration, load hostfake.Load) (app ContainerReport) {
	s.t.Helper()
	for range d / interval {
		s.app.Run(interval, load)
		app = s.sample()
	}
	return app
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want(t *testing.T, what string, got *float64, want float64) {
	t.Helper()
	if got == nil {
		t.Errorf("%s is unknown, want %v", what, want)
	} else if math.Abs(*got-want) > 1e-6 {
		t.Errorf("%s is %v, want %v", what, *got, want)
	}
}

func wantUnknown(t *testing.T, what string, got *float64) {
	t.Helper()
	if got != nil {
		t.Errorf("%s is %v, want it left out", what, *got)
	}
}

func gcSeconds(c ContainerReport) *float64 {
	if c.GC == nil || len(c.GC.Roles) == 0 {
		return nil
	}
	var sum float64
	for _, role := range c.GC.Roles {
		sum += role.CPUSeconds
	}
	return &sum
}
