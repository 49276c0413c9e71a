package cgroup

import (
	"maps"
	"path"
	"slices"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/cgroupfs"
)

type podState struct {
	meter meter
	kills counter
	// containerKills is the containers' OOM kills on cgroup v1, which does not count them in the pod's cgroup.
	containerKills uint64
	// lastGCDominated is when a container was last GC-dominated over a whole window.
	lastGCDominated time.Time
	containers      map[string]*containerState
}

func (r *sampleRun) pod(pod Pod, state *podState) PodReport {
	report := PodReport{Namespace: pod.Namespace, Name: pod.Name, Containers: make([]ContainerReport, 0, len(pod.Containers))}
	cgroup := r.podCgroup(pod, state)
	if cgroup != "" {
		if cpu, err := r.tree.CPU(cgroup); r.ok(err) {
			if state.meter.replaced(cgroup, cpu) {
				state.meter.restart(cgroup)
			}
			report.CPU = state.meter.update(r.report.Time, r.thresholds.Window, cpu, cgroupfs.Count{})
		}
	}

	maps.DeleteFunc(state.containers, func(name string, _ *containerState) bool {
		return !slices.ContainsFunc(pod.Containers, func(c Container) bool { return c.Name == name })
	})
	for _, c := range pod.Containers {
		container := state.containers[c.Name]
		if container == nil {
			container = &containerState{samples: len(r.report.Pods)}
			state.containers[c.Name] = container
		}
		memory := r.memory(c)
		if !r.tree.HierarchicalOOMKills() {
			state.containerKills += container.kills.update(c, memory.OOMKills)
		}
		if c.ID == "" {
			container.verdict = verdictState{}
			continue
		}
		report.Containers = append(report.Containers, r.container(c, container, memory, quota{cgroup, report.CPU}))
		// A share taken over a few seconds is too noisy to turn traffic away on.
		if container.verdict.current.atLeast(GCDominated) && container.meter.span() >= r.thresholds.Window*3/4 {
			state.lastGCDominated = r.report.Time
		}
	}

	if cgroup != "" {
		// The pod's cgroup outlives a container's, which is removed with the process that was killed.
		if kills, err := r.tree.OOMKills(cgroup); r.ok(err) && kills.Known {
			report.OOMKills = new(*state.kills.update(kills, 1) + float64(state.containerKills))
		}
	}
	report.SidecarImbalance = imbalanced(report.Containers)
	report.BackPressure = !state.lastGCDominated.IsZero() && r.report.Time.Sub(state.lastGCDominated) <= r.thresholds.Release
	return report
}

// podCgroup returns the cgroup that holds the pod's containers, or "" if none does.
func (r *sampleRun) podCgroup(pod Pod, state *podState) string {
	for _, c := range pod.Containers {
		if location := r.location(c.ID); location.OutsidePod {
			return ""
		} else if location.Cgroup != "" {
			return path.Dir(location.Cgroup)
		}
	}
	if cgroup, found := r.layout.Pods[pod.UID]; found {
		return cgroup
	}
	return state.meter.cgroup
}

// memory reads a container's memory figures, which are unknown if it has no cgroup.
func (r *sampleRun) memory(c Container) cgroupfs.Memory {
	cgroup := r.location(c.ID).Cgroup
	if cgroup == "" {
		return cgroupfs.Memory{}
	}
	memory, err := r.tree.Memory(cgroup)
	r.ok(err)
	return memory
}

// killCount is the OOM kills counted so far for one container ID.
type killCount struct {
	id    string
	count uint64
}

// update returns a container's OOM kills since the last sample, on v1. A fatal kill removes the cgroup before
// it can be read, so a container that the runtime reports as OOM-killed counts as one kill if none was seen.
func (k *killCount) update(c Container, reading cgroupfs.Count) (kills uint64) {
	if k.id != "" && k.id == c.OOMKilledID && k.count == 0 {
		k.count, kills = 1, 1
	}
	if !reading.Known {
		return kills
	}
	if k.id != c.ID {
		*k = killCount{id: c.ID}
	}
	if reading.Value > k.count {
		kills += reading.Value - k.count
		k.count = reading.Value
	}
	return kills
}
